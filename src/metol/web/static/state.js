// What the views share. Values are replaced, never changed in place.

import { DEFAULT_RECIPE } from "./tasks.js";

export const NO_FILTERS = { name: "", iso: "", noise: "", rating: "", kind: "", progress: "" };
/** In place of a result's id: the latest that the recipe's task has made, if there is one. */
export const NEWEST = "newest";

export const state = {
  view: null,
  /** The listing of the folder in view, what is known of its files by id, and its shots as filtered and ordered. */
  folder: null,
  facts: new Map(),
  photos: [],
  filters: { ...NO_FILTERS, order: "name", deep: false },
  /** How many files the server has yet to read, and to measure. */
  survey: { unread: 0, unmeasured: 0 },
  /** The shot that Restore and Mask show, and the ids of those that a batch would take. */
  current: null,
  selected: new Set(),
  /** The ids of the current shot's file that is previewed, and of the saved result that is shown instead. */
  input: null,
  result: NEWEST,
  recipe: DEFAULT_RECIPE,
  presets: [],
  presetsProblem: null,
  /** The options of Mask, and the steps taken on each of the latest photos. */
  masking: {
    ...{ by: "object", look: "veil", feather: 0, invert: false, hair: false, unrotated: false },
    ...{ near: 0, far: 50, map: false },
  },
  maskSteps: [],
  settings: null,
  settingsProblem: null,
  listing: { models: [], problems: [], failed_checks: [] },
  batches: [],
  downloads: [],
  /** "open", "lost", or "refused" by a later launch on the same port. */
  connection: "open",
};

const watchers = [];

export function update(changes) {
  const changed = Object.keys(changes).filter((key) => state[key] !== changes[key]);
  Object.assign(state, changes);
  for (const { keys, callback } of watchers) {
    if (keys.some((key) => changed.includes(key))) callback();
  }
}

export function watch(keys, callback) {
  watchers.push({ keys, callback });
}

/** Whoever changes an option wants to see its effect, and not a saved result. */
export function updateRecipe(changes) {
  update({ recipe: { ...state.recipe, ...changes }, result: state.view === "restore" ? null : state.result });
}

export function stepPhoto(steps) {
  const next = state.photos[state.photos.findIndex((photo) => photo.id === state.current?.id) + steps];
  if (next) update({ current: next });
}
