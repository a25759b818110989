// The thumbnails. Only the rows in view exist, so a folder of any size costs one screen.

import { state } from "../state.js";
import { Tile } from "./tile.js";

const LEAST_WIDTH = { usual: 210, phone: 160 };
const GAP = 10;
const CAPTION_HEIGHT = 74;

export class Grid {
  columns = 1;
  /** By the id of their shots. */
  #tiles = new Map();
  #width = 0;
  #height = 1;

  constructor(host) {
    this.host = host;
    host.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(host);
  }

  get rowsInView() {
    return Math.max(1, Math.floor(this.host.clientHeight / (this.#height + GAP)));
  }

  rebuild() {
    this.#tiles.clear();
    this.host.firstChild.replaceChildren();
    this.draw();
  }

  draw() {
    const { host } = this;
    if (!host.clientWidth) return;
    const least = host.clientWidth < 600 ? LEAST_WIDTH.phone : LEAST_WIDTH.usual;
    this.columns = Math.max(1, Math.floor((host.clientWidth - GAP) / (least + GAP)));
    this.#width = (host.clientWidth - GAP) / this.columns - GAP;
    this.#height = Math.round(this.#width * 0.7 + CAPTION_HEIGHT);
    const pitch = this.#height + GAP;
    host.firstChild.style.height = `${Math.ceil(state.photos.length / this.columns) * pitch + GAP}px`;
    const first = Math.floor(Math.max(0, host.scrollTop) / pitch) * this.columns;
    const rowsAbove = Math.ceil((host.scrollTop + host.clientHeight) / pitch);
    const end = Math.min(state.photos.length, (rowsAbove + 1) * this.columns);
    const inView = new Set(state.photos.slice(first, end).map(({ id }) => id));
    for (const [id, tile] of this.#tiles) {
      if (inView.has(id)) continue;
      tile.root.remove();
      this.#tiles.delete(id);
    }
    host.removeAttribute("aria-activedescendant");
    for (let index = first; index < end; index++) this.#place(index, pitch);
  }

  reveal(index) {
    this.draw();
    const top = Math.floor(index / this.columns) * (this.#height + GAP);
    const least = top + this.#height + 2 * GAP - this.host.clientHeight;
    this.host.scrollTop = Math.min(Math.max(this.host.scrollTop, least), top);
  }

  #place(index, pitch) {
    const photo = state.photos[index];
    if (!this.#tiles.has(photo.id)) this.#tiles.set(photo.id, new Tile());
    const tile = this.#tiles.get(photo.id).root;
    if (!tile.isConnected) this.host.firstChild.append(tile);
    this.#tiles.get(photo.id).show(photo);
    Object.assign(tile, { id: `tile-${index}`, ariaPosInSet: index + 1, ariaSetSize: state.photos.length });
    tile.dataset.index = index;
    Object.assign(tile.style, {
      left: `${GAP + (index % this.columns) * (this.#width + GAP)}px`,
      top: `${GAP + Math.floor(index / this.columns) * pitch}px`,
      width: `${this.#width}px`,
      height: `${this.#height}px`,
    });
    tile.setAttribute("aria-selected", state.selected.has(photo.id));
    if (tile.classList.toggle("current", photo === state.current)) {
      this.host.setAttribute("aria-activedescendant", tile.id);
    }
  }
}
