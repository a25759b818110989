// Turns the pointer and the keyboard into a mask's prompts.

import { clamp } from "../../dom.js";
import { ARROWS, SHIFT_ARROWS, addShortcuts, focusView } from "../../keys.js";

// A press that moves less than this many CSS pixels is a click.
const LEAST_DRAG = 5;
const CROSSHAIR_STEP = 16;

const hasArea = (box) => box && box[2] - box[0] >= 1 && box[3] - box[1] >= 1;

function boxBetween(one, other) {
  return [Math.min(one.x, other.x), Math.min(one.y, other.y), Math.max(one.x, other.x), Math.max(one.y, other.y)];
}

export class Gestures {
  /** The box that is being dragged, and the place at which the keyboard clicks. Either may be null. */
  box = null;
  crosshair = null;
  #corner = null;
  #press = null;
  #panning = false;

  /** `onPrompt` gets `{points}`, `{exclude}` or `{box}`. */
  constructor(stage, { onPrompt, takesBoxes }) {
    Object.assign(this, { stage, onPrompt, takesBoxes });
    const { canvas } = stage;
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => this.#start(event);
    canvas.onpointermove = (event) => this.#press && this.#move(event);
    canvas.onpointerup = (event) => this.#press && this.#finish(event);
    canvas.onpointercancel = () => (this.#press = this.box = null);
    addEventListener("keyup", ({ key }) => key === " " && this.#setPanning(false));
    addEventListener("blur", () => this.#setPanning(false));
    addShortcuts(
      "Mask",
      ["mask"],
      [
        [[" "], "Hold and drag to pan", () => this.#setPanning(true)],
        [SHIFT_ARROWS, "Move a crosshair", ({ key }) => this.#moveCrosshair(...ARROWS[key])],
        [
          ["Enter", "X"],
          "Add, or take away, there",
          ({ key }) => this.crosshair && this.#click(this.crosshair, key !== "Enter"),
        ],
        [["B"], "Start, and then end, a box there", () => this.#placeCorner()],
      ],
    );
  }

  #setPanning(panning) {
    this.#panning = panning;
    this.stage.canvas.style.cursor = panning ? "grab" : "";
  }

  #start(event) {
    this.stage.canvas.setPointerCapture(event.pointerId);
    this.clear();
    const pans = this.#panning || event.button === 1;
    this.#press = { first: event, last: event, place: this.stage.placeOf(event), pans };
  }

  #move(event) {
    const press = this.#press;
    press.dragged ||=
      Math.hypot(event.clientX - press.first.clientX, event.clientY - press.first.clientY) >= LEAST_DRAG;
    if (press.pans || (press.dragged && !this.takesBoxes())) {
      this.stage.panBy(event.clientX - press.last.clientX, event.clientY - press.last.clientY);
    } else if (press.dragged && press.first.button === 0) {
      this.box = boxBetween(this.#inside(press.place), this.#inside(this.stage.placeOf(event)));
      this.stage.redraw();
    }
    press.last = event;
  }

  #finish(event) {
    const [{ place, dragged, pans }, box] = [this.#press, this.box];
    this.#press = this.box = null;
    if (hasArea(box)) this.onPrompt({ box });
    else if (!dragged && !pans) this.#click(place, event.shiftKey || event.button === 2);
    this.stage.redraw();
  }

  #click(place, excludes) {
    const { x, y } = this.#inside(place);
    if (Math.hypot(x - place.x, y - place.y) <= 1) this.onPrompt({ [excludes ? "exclude" : "points"]: [[x, y]] });
  }

  #moveCrosshair(across, down) {
    const { stage } = this;
    const [from, step] = [this.crosshair ?? stage.centre, (CROSSHAIR_STEP * devicePixelRatio) / stage.zoom];
    this.crosshair = this.#inside({ x: from.x + across * step, y: from.y + down * step });
    if (this.#corner) this.box = boxBetween(this.#corner, this.crosshair);
    stage.moveTo(this.crosshair);
    focusView(); // Or Enter would press the button that has the focus.
  }

  #placeCorner() {
    const { box } = this;
    if (!this.takesBoxes()) return;
    this.crosshair ??= this.#inside(this.stage.centre);
    this.#corner = this.#corner ? null : this.crosshair;
    this.box = null;
    if (hasArea(box)) this.onPrompt({ box });
    this.stage.redraw();
  }

  /** Forget the crosshair, and any box that is half made. */
  clear() {
    this.crosshair = this.#corner = this.box = null;
  }

  #inside({ x, y }) {
    return { x: clamp(x, 0, this.stage.size.width - 1), y: clamp(y, 0, this.stage.size.height - 1) };
  }
}
