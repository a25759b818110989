// A source and its result, as patches that are fetched when they come into view, from the middle outwards.
//
// A patch has up to three pictures: `before`, `base` (the result at the first strength that was fetched) and `settled`.
// A new strength is drawn at once by mixing the first two, until the server has sent what a saved file would hold.

import { getPicture } from "../../api.js";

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
  /** The `route` and `query` that give the result, and whether the server `blends` it cheaply. Null if there is none. */
  result = null;
  strength = 100;
  problem = null;
  /** What the server said of the latest result. */
  provider = null;
  exact = true;
  #patches = [];
  #covered = new Set();
  #requests = new Map();
  #timer = null;
  #shownResult;
  #isStopped = false;

  /** `before` is the query for the source. The result covers a part of it that has this `size` and `origin`. */
  constructor(stage, { size, resultSize, before, origin = { x: 0, y: 0 } }, onChange) {
    Object.assign(this, { stage, size, resultSize, before, origin, onChange, scale: resultSize.width / size.width });
  }

  /** To compute an enlargement that is shown smaller than its source would be all work and nothing to see. */
  get showsResult() {
    const isWorthIt = this.scale <= 1 || this.stage.zoom >= 1 || this.result?.route === "saved";
    return Boolean(this.result) && !this.problem && isWorthIt;
  }

  /** How many of the patches in view are computed. */
  get progress() {
    const { inView } = this;
    return { count: inView.length, done: inView.filter((patch) => this.#shownIn(patch, this.result.blends)).length };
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

  show(result, strength) {
    const [isSame, isAsStrong] = [JSON.stringify(result) === this.#shownResult, strength === this.strength];
    this.strength = strength;
    if (isSame) return isAsStrong && !this.#isStopped ? undefined : this.refresh();
    this.stop();
    this.#shownResult = JSON.stringify(result);
    Object.assign(this, { result, problem: null, provider: null, exact: true });
    for (const patch of this.#patches) release(patch, "base", "settled");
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
    this.#isStopped = true;
    this.#abort([]);
  }

  close() {
    this.stop();
    for (const patch of this.#patches) release(patch, "before", "base", "settled");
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
      const shown = this.#shownIn(patch, true);
      const place = Object.fromEntries(Object.entries(patch.target).map(([side, value]) => [side, value / this.scale]));
      pen.globalAlpha = shown
        ? shown.strength === this.strength
          ? 1
          : Math.min(1, this.strength / shown.strength)
        : 0.35;
      if (shown) this.stage.paint(shown.bitmap, place, shown.shrink === 1);
      else pen.fillRect(...this.stage.frameOf(patch.region));
    }
    pen.globalAlpha = 1;
  }

  /** Cover what is newly in view with few, large patches: each costs the network a margin. */
  #cover() {
    const [{ visible, size }, cell] = [this.stage, Math.ceil(CELL / Math.max(1, this.scale))];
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
        if (width > 0 && height > 0) this.#add({ x, y, width, height });
      }
    }
  }

  /** A patch's `target` is its region in the result, rounded out to whole pixels as the server does. */
  #add(region) {
    const span = (start, length, side) => {
      const inResult = (place) => (place * this.resultSize[side]) / this.size[side];
      return [Math.floor(inResult(start)), Math.ceil(inResult(start + length)) - Math.floor(inResult(start))];
    };
    const [[x, width], [y, height]] = [span(region.x, region.width, "width"), span(region.y, region.height, "height")];
    this.#patches.push({ region, target: { x, y, width, height } });
  }

  #sourceNeed() {
    const shrink = shrinkFor(this.stage.zoom);
    const patch = this.inView.find(({ before }) => lacks(before, shrink));
    if (!patch) return null;
    const [{ region }, { x, y }] = [patch, this.origin];
    return { patch, kind: "before", shrink, query: { ...this.before, ...region, x: x + region.x, y: y + region.y } };
  }

  #resultNeed() {
    if (!this.showsResult) return null;
    const { inView, strength, scale, result } = this;
    const need = (patch, kind, shrink, share) => {
      const region = result.route === "saved" ? patch.target : patch.region;
      return { patch, kind, shrink, query: { ...result.query, ...region, strength: share } };
    };
    // Both sides get the same reduction, or the comparison would flatter one.
    const finest = ({ before }) =>
      Math.max(1, Math.floor(Math.min(shrinkFor(this.stage.zoom / scale), (before?.shrink ?? Infinity) * scale)));
    const missing = inView.find((patch) => lacks(patch.base, finest(patch)));
    if (missing) return need(missing, "base", finest(missing), result.blends ? 100 : strength || 100);
    const unsettled = inView.find((patch) => !this.#shownIn(patch, false));
    return unsettled && need(unsettled, "settled", unsettled.base.shrink, strength);
  }

  /** A patch's result at the present strength or, if that has not come and one `mayMix`, at another. */
  #shownIn({ base, settled }, mayMix) {
    if (settled?.strength === this.strength && settled.shrink <= base.shrink) return settled;
    return mayMix || base?.strength === this.strength ? base : null;
  }

  /** The source and the result each have one request under way at a time. */
  #fetchNext() {
    this.#isStopped = false;
    this.#cover();
    for (const [route, need] of [
      [this.result?.route, this.#resultNeed()],
      ["before", this.#sourceNeed()],
    ]) {
      if (need && !this.problem && !this.#requests.has(route)) this.#fetch(route, need);
    }
    this.onChange();
  }

  async #fetch(route, { patch, kind, shrink, query }) {
    const request = Object.assign(new AbortController(), { patch });
    const { signal } = request;
    this.#requests.set(route, request);
    try {
      const { bitmap, headers } = await getPicture(route, { shrink, ...query }, signal);
      if (signal.aborted) return bitmap.close();
      release(patch, kind);
      patch[kind] = { bitmap, shrink, strength: query.strength };
      if (kind === "base") {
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
    const pictures = this.#patches.flatMap(({ before, base, settled }) => [before, base, settled]).filter(Boolean);
    if (pictures.reduce((sum, { bitmap }) => sum + bitmap.width * bitmap.height, 0) <= KEPT_PIXELS) return;
    const { inView } = this;
    for (const patch of this.#patches) if (!inView.includes(patch)) release(patch, "before", "base", "settled");
  }
}
