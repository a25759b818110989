// A small picture of the whole photo, which shows and moves the part that is in view.

import { followPointer } from "../../controls.js";

export class Navigator {
  constructor(canvas, stage) {
    Object.assign(this, { canvas, stage });
    followPointer(canvas, ({ offsetX, offsetY }) => {
      const [{ scale, left, top }, density] = [this.#layout, canvas.width / canvas.clientWidth];
      stage.moveTo({ x: (offsetX * density - left) / scale, y: (offsetY * density - top) / scale });
    });
  }

  /** Where the photo lies on the canvas. */
  get #layout() {
    const [{ canvas }, { size }] = [this, this.stage];
    const scale = Math.min(canvas.width / size.width, canvas.height / size.height);
    const [width, height] = [size.width * scale, size.height * scale];
    return { scale, width, height, left: (canvas.width - width) / 2, top: (canvas.height - height) / 2 };
  }

  draw(overview) {
    const pen = this.canvas.getContext("2d");
    pen.clearRect(0, 0, this.canvas.width, this.canvas.height);
    if (!overview) return;
    const [{ scale, left, top, width, height }, { visible }] = [this.#layout, this.stage];
    const frame = [left + visible.x * scale, top + visible.y * scale, visible.width * scale, visible.height * scale];
    pen.drawImage(overview, left, top, width, height);
    if (frame[2] > width - 1 && frame[3] > height - 1) return;
    const outside = new Path2D();
    outside.rect(left, top, width, height);
    outside.rect(...frame);
    Object.assign(pen, { fillStyle: "#0008", strokeStyle: "#fff", lineWidth: 3 });
    pen.fill(outside, "evenodd");
    pen.strokeRect(...frame);
  }
}
