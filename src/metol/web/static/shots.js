// A shot is a photo, with the other file of its RAW+JPEG `pair` and its `results`, the newest first.

import { NEWEST, state } from "./state.js";
import { RUNNABLE, TASKS } from "./tasks.js";

const OTHER_KINDS = { cutout: "Cut-out", trial: "Trial", comparison: "Comparison" };

export const filesOf = (shot) => [shot, ...shot.pair];
export const labelOf = ({ kind }) => TASKS[kind]?.done ?? OTHER_KINDS[kind];

/** Masks, cut-outs and trials are no photos to work on. */
export const isPhoto = (file) => !file.kind || RUNNABLE.some(({ name }) => name === file.kind);
export const hasBeenThrough = (file, task) => file.kind === task || file.first === task;
export const isDone = (shot, task) => [shot, ...shot.results].some((file) => !file.stale && hasBeenThrough(file, task));

export const selectedShots = () => state.photos.filter((shot) => state.selected.has(shot.id) && isPhoto(shot));

/** The results that the recipe's task may start from. */
export function earlierResults(shot) {
  const { follows } = TASKS[state.recipe.task];
  return shot.results.filter(({ kind, stale }) => kind === follows && !stale);
}

/** As in the command, a denoised result stands in for its source in an enlargement, unless that denoises too. */
function standIn(shot, file) {
  if (state.recipe[TASKS[state.recipe.task].follows]) return file;
  return earlierResults(shot).find(({ source }) => source === file.id) ?? file;
}

/** The files of a shot that a batch takes. */
export function batchInputs(shot) {
  return (state.recipe.prefer_raw ? [shot] : filesOf(shot)).map((file) => standIn(shot, file));
}

/** The file of a shot that Restore previews. */
export function inputOf(shot) {
  return [...filesOf(shot), ...earlierResults(shot)].find(({ id }) => id === state.input) ?? standIn(shot, shot);
}

/** The saved result that Restore shows in place of a preview, if any. */
export function savedOf(shot) {
  if (!state.result) return undefined;
  const chosen = state.result !== NEWEST && shot.results.find(({ id }) => id === state.result);
  return chosen || shot.results.find(({ kind, stale }) => kind === state.recipe.task && !stale);
}

export const sourceOf = (shot, result) => [...filesOf(shot), ...shot.results].find(({ id }) => id === result.source);

/** ISO, rating and noise, as far as they are known. The first file of a pair that has one decides. */
export function factsOf(shot) {
  const own = state.facts.get(shot.id) ?? {};
  const other = shot.pair.length ? state.facts.get(shot.pair[0].id) : null;
  return other ? { iso: own.iso ?? other.iso, rating: own.rating || other.rating, noise: own.noise } : own;
}
