// A canvas that pans and zooms over a photo. Places are in the photo's pixels, and drawing is in the screen's own.

import { clamp } from "../dom.js";

const MOST_ZOOM = 16;
const MARGIN = 16;

export class Stage {
  size = { width: 1, height: 1 };
  centre = { x: 0, y: 0 };
  /** Screen pixels for each pixel of the photo. */
  zoom = 1;
  /** The zoom that is called 100%: one screen pixel for each pixel of the result. */
  actualZoom = 1;
  fitted = false;
  #frame = null;

  /** `onMove` is called when another part of the photo comes into view. */
  constructor(canvas, { onDraw, onMove }) {
    Object.assign(this, { canvas, onDraw, onMove, pen: canvas.getContext("2d") });
    new ResizeObserver(() => this.settle()).observe(canvas);
    canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  get fittingZoom() {
    const room = (side) => Math.max(1, side - 2 * MARGIN * devicePixelRatio);
    const zoom = Math.min(room(this.canvas.width) / this.size.width, room(this.canvas.height) / this.size.height);
    return Math.min(zoom, MOST_ZOOM * this.actualZoom);
  }

  /** The part of the photo that is in view. */
  get visible() {
    const [origin, { width, height }] = [this.toScreen({ x: 0, y: 0 }), this.canvas];
    const across = (screen) => clamp((screen - origin.x) / this.zoom, 0, this.size.width);
    const down = (screen) => clamp((screen - origin.y) / this.zoom, 0, this.size.height);
    return { x: across(0), y: down(0), width: across(width) - across(0), height: down(height) - down(0) };
  }

  /** A photo of the same size as the last keeps its place, so that a series can be compared. */
  load({ width, height }) {
    if (width !== this.size.width || height !== this.size.height) this.centre = { x: width / 2, y: height / 2 };
    this.size = { width, height };
    this.settle();
  }

  fit() {
    this.fitted = true;
    this.settle();
  }

  /** The place `about` stays where it is on screen. */
  zoomTo(wanted, about = this.centre) {
    const zoom = clamp(wanted, Math.min(this.fittingZoom, this.actualZoom), MOST_ZOOM * this.actualZoom);
    const kept = (axis) => about[axis] + ((this.centre[axis] - about[axis]) * this.zoom) / zoom;
    Object.assign(this, { centre: { x: kept("x"), y: kept("y") }, zoom, fitted: false });
    this.settle();
  }

  /** To the next power of two of 100%, at which pixels are all of one size. */
  zoomStep(direction) {
    const stops = Math.log2(this.zoom / this.actualZoom);
    this.zoomTo(this.actualZoom * 2 ** (direction > 0 ? Math.floor(stops + 1.01) : Math.ceil(stops - 1.01)));
  }

  toggleZoom(about) {
    if (this.fitted) this.zoomTo(this.actualZoom, about);
    else this.fit();
  }

  moveTo(centre) {
    this.centre = centre;
    this.settle();
  }

  /** Move the photo by a distance in CSS pixels. */
  panBy(right, down) {
    const step = devicePixelRatio / this.zoom;
    this.moveTo({ x: this.centre.x - right * step, y: this.centre.y - down * step });
  }

  placeOf({ clientX, clientY }) {
    const [bounds, origin] = [this.canvas.getBoundingClientRect(), this.toScreen({ x: 0, y: 0 })];
    return {
      x: ((clientX - bounds.left) * devicePixelRatio - origin.x) / this.zoom,
      y: ((clientY - bounds.top) * devicePixelRatio - origin.y) / this.zoom,
    };
  }

  /** Whole pixels, so that patches meet without a gap and 100% is not resampled. */
  toScreen({ x, y }) {
    return {
      x: Math.round(this.canvas.width / 2 - this.centre.x * this.zoom) + Math.round(x * this.zoom),
      y: Math.round(this.canvas.height / 2 - this.centre.y * this.zoom) + Math.round(y * this.zoom),
    };
  }

  /** Left, top, width and height on the canvas. */
  frameOf({ x, y, width, height } = { x: 0, y: 0, ...this.size }) {
    const [start, end] = [this.toScreen({ x, y }), this.toScreen({ x: x + width, y: y + height })];
    return [start.x, start.y, end.x - start.x, end.y - start.y];
  }

  /** Draw over a region, by default the whole photo. A `crisp` picture shows its pixels when enlarged. */
  paint(picture, region, crisp = false) {
    const frame = this.frameOf(region);
    this.pen.save();
    this.pen.imageSmoothingEnabled = !(crisp && frame[2] >= picture.width);
    this.pen.imageSmoothingQuality = "high";
    this.pen.drawImage(picture, ...frame);
    this.pen.restore();
  }

  redraw() {
    this.#frame ??= requestAnimationFrame(() => this.drawNow());
  }

  drawNow() {
    cancelAnimationFrame(this.#frame);
    this.#frame = null;
    this.pen.clearRect(0, 0, this.canvas.width, this.canvas.height);
    this.onDraw(this.pen);
  }

  /** Follow the canvas's size, and keep the photo in view. */
  settle() {
    const { canvas } = this;
    const bounds = canvas.getBoundingClientRect();
    if (!bounds.width) return;
    const [width, height] = [bounds.width, bounds.height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    if (this.fitted) this.zoom = this.fittingZoom;
    const inside = (place, side, screen) => {
      const half = Math.min(side, screen / this.zoom) / 2;
      return clamp(place, half, side - half);
    };
    const { x, y } = this.centre;
    this.centre = { x: inside(x, this.size.width, width), y: inside(y, this.size.height, height) };
    this.onMove();
    this.redraw();
  }

  #wheel(event) {
    event.preventDefault();
    // A pinch on a touchpad comes as small steps with Ctrl.
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 4 : 1);
    this.zoomTo(this.zoom * 2 ** (-clamp(pixels, -150, 150) / 300), this.placeOf(event));
  }
}
