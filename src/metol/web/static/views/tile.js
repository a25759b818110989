// One shot's card in the grid.

import { keyOf, withCard } from "../cards.js";
import { element, fill, tag } from "../dom.js";
import { factsOf, labelOf } from "../shots.js";

export class Tile {
  #picture = element("div", { className: "picture" });
  #name = element("div", { className: "name" });
  #facts = element("div", { className: "facts" });
  #made = element("div", { className: "made" });
  #card = {};
  #shown = {};
  #shot = null;

  constructor() {
    const tick = element("span", { className: "tick" });
    const parts = [this.#picture, this.#name, this.#facts, this.#made, tick];
    this.root = element("div", { className: "tile", role: "option" }, parts);
  }

  /** Changes only what is new, so that a survey's news neither flickers nor breaks a double click. */
  show(shot) {
    this.#shot = shot;
    const key = keyOf(shot);
    if (this.#isNew("picture", key))
      withCard(shot, this.root, (card) => key === this.#shown.picture && this.#take(card));
    if (this.#isNew("name", shot.path)) this.root.title = this.#name.textContent = shot.path;
    const { iso = this.#card.iso, rating = this.#card.rating, noise } = factsOf(shot);
    const kind = shot.kind ? labelOf(shot) : shot.pair.length ? pairName(shot) : shot.raw && "Raw";
    if (this.#isNew("facts", JSON.stringify([kind, iso, rating, noise]))) {
      const measured = typeof noise === "number" && `Noise ${noise.toFixed(1)}`;
      const figures = element(
        "span",
        { className: "name" },
        [iso && `ISO ${iso}`, measured].filter(Boolean).join(" · "),
      );
      fill(this.#facts, figures, stars(rating));
      this.#shown.made = null;
    }
    const labels = shot.results.map((result) => (result.stale ? "Outdated" : labelOf(result)));
    if (this.#isNew("made", labels.join())) {
      const counted = (label) => labels.filter((each) => each === label).length;
      const tagged = (label) =>
        tag(counted(label) > 1 ? `${label} ×${counted(label)}` : label, label === "Outdated" ? "" : "good");
      fill(this.#made, kind && tag(kind), [...new Set(labels)].map(tagged));
    }
  }

  #isNew(part, value) {
    const isNew = this.#shown[part] !== value;
    this.#shown[part] = value;
    return isNew;
  }

  #take(card) {
    this.#card = card;
    const reason = card.problem?.split(`${this.#shot.name}: `).at(-1);
    const problem = element("p", {}, element("b", {}, "Cannot be shown"), reason);
    fill(this.#picture, card.thumbnail ? element("img", { src: card.thumbnail, alt: "", draggable: false }) : problem);
    this.show(this.#shot);
  }
}

function pairName({ pair }) {
  const extensions = pair.map(({ name }) => name.split(".").at(-1).toUpperCase().replace("JPG", "JPEG"));
  return ["RAW", ...extensions].join("+");
}

function stars(rating) {
  if (!rating) return null;
  if (rating < 0) return element("span", { className: "stars" }, tag("Rejected", "bad"));
  const count = Math.min(rating, 5);
  return element("span", { className: "stars", role: "img", "aria-label": `Rated ${count} of 5` }, "★".repeat(count));
}
