// Which shots the grid shows, and in which order.

import { factsOf, isDone, isPhoto } from "./shots.js";
import { state } from "./state.js";

const KINDS = {
  raw: (shot) => shot.raw,
  developed: (shot) => !shot.raw,
  pair: (shot) => shot.pair.length > 0,
};
/** The highest number comes first, and what is not known last. */
const ORDERS = {
  newest: (shot) => shot.modified,
  iso: (shot) => factsOf(shot).iso,
  noise: (shot) => factsOf(shot).noise,
  rating: (shot) => factsOf(shot).rating,
  kind: (shot) => (shot.pair.length ? 1 : shot.raw ? 2 : 0),
  progress: (shot) => (isPhoto(shot) && !isDone(shot, state.recipe.task) ? 1 : 0),
};

export const needsNoise = ({ noise, order }) => noise !== "" || order === "noise";

function passes(shot, { name, kind, progress, ...least }) {
  const facts = factsOf(shot);
  return (
    (!name || shot.path.toLowerCase().includes(name)) &&
    ["iso", "noise", "rating"].every((key) => least[key] === "" || (facts[key] ?? -Infinity) >= Number(least[key])) &&
    (!kind || KINDS[kind](shot)) &&
    (!progress || (progress === "done" ? shot.results.length > 0 : isPhoto(shot) && !isDone(shot, progress)))
  );
}

/** `kept` is shown whatever the filters say. */
export function arranged(shots, kept) {
  const filters = { ...state.filters, name: state.filters.name.trim().toLowerCase() };
  const shown = shots.filter((shot) => shot === kept || passes(shot, filters));
  const rankOf = ORDERS[filters.order];
  if (!rankOf) return shown;
  const ranked = shown.map((shot) => ({ shot, rank: rankOf(shot) ?? -Number.MAX_VALUE }));
  return ranked.sort((one, other) => other.rank - one.rank).map(({ shot }) => shot);
}
