// The photo and its mask at full size, for the part that is in view once the reduced pictures are too coarse.

import { getPicture, postForPicture } from "../../api.js";
import { coverFor } from "./overlay.js";

const LONGEST_SIDE = 4096;
const REST_MILLISECONDS = 200;

export class Closeup {
  #shown = null;
  #timer = null;
  #request = null;

  /** `coarseSide` is the longer side of the pictures that this improves on. */
  constructor(stage, coarseSide) {
    Object.assign(this, { stage, coarseSide });
  }

  forget() {
    this.#stop();
    this.#shown = null;
  }

  /** Fetch for the view, once that has come to rest. `asked` has the route and body of the mask, if there is one. */
  refresh(photo, asked) {
    this.#stop();
    const { size, zoom, visible, fitted } = this.stage;
    const [x, y] = [Math.floor(visible.x), Math.floor(visible.y)];
    const region = { x, y, width: Math.ceil(visible.width), height: Math.ceil(visible.height) };
    const isCoarse = Math.max(size.width, size.height) * Math.min(zoom, 1) > this.coarseSide;
    if (fitted || !isCoarse || Math.max(region.width, region.height) > LONGEST_SIDE) this.#shown = null;
    else this.#timer = setTimeout(() => this.#fetch(photo, region, asked), REST_MILLISECONDS);
  }

  draw(look) {
    const shown = this.#shown;
    if (!shown) return;
    if (shown.look !== look) Object.assign(shown, { look, cover: shown.mask && coverFor(shown.mask, look) });
    this.stage.paint(shown.picture, shown.region, true);
    if (shown.cover) this.stage.paint(shown.cover, shown.region, true);
  }

  #stop() {
    clearTimeout(this.#timer);
    this.#request?.abort();
  }

  async #fetch(photo, region, asked) {
    const { signal } = (this.#request = new AbortController());
    const [picture, mask] = await Promise.all([
      getPicture("mask/photo-region", { photo, ...region }, signal),
      asked && postForPicture(`${asked.route}/region`, { ...asked.body, ...region }, signal),
    ]).catch(() => []); // The reduced pictures stay, and the next click tells of any real trouble.
    if (signal.aborted || !picture) return;
    this.#shown = { region, picture: picture.bitmap, mask: mask?.bitmap };
    this.stage.redraw();
  }
}
