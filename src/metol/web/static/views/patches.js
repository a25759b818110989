// The preview, as patches that are fetched when they come into view, from the middle outwards.
//
// A patch has up to three pictures: `before`, `full` (the result at full strength) and `blended`. A new strength is
// drawn at once by mixing the first two. The server then blends its kept result as a saved file would be, which for
// a raw is not the same thing, and that picture takes over.

import { getPicture } from "../api.js";

// In pixels of the result. It holds whole Bayer and X-Trans patterns at every reduction.
const CELL = 96;
const MOST_CELLS = { across: 20, down: 12 };
const KEPT_PIXELS = 60e6;
const REST_MILLISECONDS = 120;

const overlaps = (one, other) =>
  one.x < other.x + other.width &&
  other.x < one.x + one.width &&
  one.y < other.y + other.height &&
  other.y < one.y + one.height;

/** The largest power of two by which a picture may be reduced and still have a pixel for each on screen. */
const shrinkFor = (zoom) => Math.min(32, 2 ** Math.max(0, Math.floor(-Math.log2(zoom))));

const lacks = (picture, shrink) => !picture || picture.shrink > shrink;

function release(patch, ...kinds) {
  for (const kind of kinds) {
    patch[kind]?.bitmap.close();
    patch[kind] = null;
  }
}

export class Patches {
  /** The model's options, or null if there is no result to show. */
  options = null;
  strength = 100;
  problem = null;
  /** What the server said of the latest result. */
  provider = null;
  exact = true;
  #patches = [];
  #covered = new Set();
  #requests = new Map();
  #timer = null;

  constructor(stage, { photo, task, scale, onChange }) {
    Object.assign(this, { stage, photo, task, scale, onChange });
  }

  /** An enlargement that is shown smaller than its source would be all work and nothing to see. */
  get showsResult() {
    return Boolean(this.options) && !this.problem && (this.scale === 1 || this.stage.zoom >= 1);
  }

  get inView() {
    const { visible } = this.stage;
    const distance = ({ x, y, width, height }) =>
      Math.hypot(x + width / 2 - this.stage.centre.x, y + height / 2 - this.stage.centre.y);
    return this.#patches
      .filter(({ region }) => overlaps(region, visible))
      .sort((one, other) => distance(one.region) - distance(other.region));
  }

  /** Whether the source fills the view, so that nothing need be drawn beneath it. */
  get isOpaque() {
    return !this.#timer && this.inView.every(({ before }) => before);
  }

  get busy() {
    return Boolean(this.#requests.size || this.#timer);
  }

  setOptions(options) {
    this.stop();
    Object.assign(this, { options, problem: null, provider: null, exact: true });
    for (const patch of this.#patches) release(patch, "full", "blended");
    this.#fetchNext();
  }

  /** Fetch what is missing, once the view or the strength has come to rest. */
  refresh() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.#timer = null;
      this.#abort(this.inView);
      this.#fetchNext();
    }, REST_MILLISECONDS);
    this.onChange();
  }

  stop() {
    clearTimeout(this.#timer);
    this.#timer = null;
    this.#abort([]);
  }

  close() {
    this.stop();
    for (const patch of this.#patches) release(patch, "before", "full", "blended");
  }

  drawBefore() {
    for (const { before, region } of this.inView) {
      if (before) this.stage.paint(before.bitmap, region, before.shrink === 1 && this.scale === 1);
    }
  }

  /** Draws over `drawBefore`. What is not computed yet is dimmed, so that it cannot pass for a result. */
  drawAfter() {
    const { pen } = this.stage;
    for (const patch of this.inView) {
      const [{ full, blended, region }, settled] = [patch, this.#isSettled(patch)];
      const shown = settled ? blended : full;
      pen.globalAlpha = shown ? (settled ? 1 : this.strength / 100) : 0.35;
      if (shown) this.stage.paint(shown.bitmap, region, shown.shrink === 1);
      else pen.fillRect(...this.stage.frameOf(region));
    }
    pen.globalAlpha = 1;
  }

  /** Cover what is newly in view with few, large patches: each costs the network a margin. */
  #cover() {
    const [{ visible, size }, cell] = [this.stage, CELL / this.scale];
    const [left, top] = [visible.x, visible.y].map((start) => Math.floor(start / cell));
    const [right, bottom] = [visible.x + visible.width, visible.y + visible.height].map((end) => Math.ceil(end / cell));
    const cells = (column, row, count) => Array.from({ length: count }, (_, step) => `${column + step},${row}`);
    const free = (column, row, count) =>
      column + count <= right && row < bottom && !cells(column, row, count).some((name) => this.#covered.has(name));
    for (let row = top; row < bottom; row++) {
      for (let column = left; column < right; column++) {
        let [across, down] = [0, 0];
        while (across < MOST_CELLS.across && free(column, row, across + 1)) across++;
        if (!across) continue;
        while (down < MOST_CELLS.down && free(column, row + down, across)) {
          for (const name of cells(column, row + down, across)) this.#covered.add(name);
          down++;
        }
        const [x, y] = [column * cell, row * cell];
        const [width, height] = [Math.min(across * cell, size.width - x), Math.min(down * cell, size.height - y)];
        if (width > 0 && height > 0) this.#patches.push({ region: { x, y, width, height } });
      }
    }
  }

  #sourceNeed() {
    const shrink = shrinkFor(this.stage.zoom);
    const patch = this.inView.find(({ before }) => lacks(before, shrink));
    return patch && { patch, kind: "before", shrink, query: {} };
  }

  #resultNeed() {
    if (!this.showsResult) return null;
    const { inView, strength, scale } = this;
    const need = (patch, kind, shrink, share) => ({
      patch,
      kind,
      shrink,
      query: { ...this.options, scale, strength: share },
    });
    // Both sides get the same reduction, or the comparison would flatter one.
    const finest = ({ before }) => Math.min(shrinkFor(this.stage.zoom / scale), (before?.shrink ?? Infinity) * scale);
    const missing = inView.find((patch) => lacks(patch.full, finest(patch)));
    if (missing) return need(missing, "full", finest(missing), 100);
    const unsettled = strength < 100 && inView.find((patch) => !this.#isSettled(patch));
    return unsettled && need(unsettled, "blended", unsettled.full.shrink, strength);
  }

  #isSettled({ full, blended }) {
    return blended?.strength === this.strength && blended.shrink <= full.shrink;
  }

  /** The source and the result each have one request under way at a time. */
  #fetchNext() {
    this.#cover();
    for (const [route, need] of [
      ["after", this.#resultNeed()],
      ["before", this.#sourceNeed()],
    ]) {
      if (need && !this.problem && !this.#requests.has(route)) this.#fetch(route, need);
    }
    this.onChange();
  }

  async #fetch(route, { patch, kind, shrink, query }) {
    const request = Object.assign(new AbortController(), { patch });
    const [{ signal }, { photo, task }] = [request, this];
    this.#requests.set(route, request);
    try {
      const { bitmap, headers } = await getPicture(route, { photo, task, ...patch.region, shrink, ...query }, signal);
      if (signal.aborted) return bitmap.close();
      release(patch, kind);
      patch[kind] = { bitmap, shrink, strength: query.strength };
      if (kind === "full") {
        Object.assign(this, { provider: headers.get("Metol-Provider"), exact: headers.get("Metol-Exact") === "yes" });
      }
      this.#trim();
    } catch (error) {
      if (signal.aborted) return;
      this.problem = error;
    }
    this.#requests.delete(route);
    this.#fetchNext();
  }

  #abort(kept) {
    for (const [route, request] of this.#requests) {
      if (kept.includes(request.patch)) continue;
      request.abort();
      this.#requests.delete(route);
    }
  }

  #trim() {
    const pictures = this.#patches.flatMap(({ before, full, blended }) => [before, full, blended]).filter(Boolean);
    if (pictures.reduce((sum, { bitmap }) => sum + bitmap.width * bitmap.height, 0) <= KEPT_PIXELS) return;
    const { inView } = this;
    for (const patch of this.#patches) if (!inView.includes(patch)) release(patch, "before", "full", "blended");
  }
}
