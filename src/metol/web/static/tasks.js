// The tasks and their options, as the server's registry describes them.

import TASKS from "./api/tasks.js";

/** By name, every task that a model may have. */
export { TASKS };

/** The tasks that Restore and Queue offer. */
export const RUNNABLE = Object.values(TASKS).filter((task) => task.runs);

/** A recipe has a preset's keys, and a subfolder. A task's name is the switch that runs it ahead of another. */
export const DEFAULT_RECIPE = {
  task: RUNNABLE[0].name,
  models: {},
  ...Object.fromEntries(RUNNABLE.flatMap((task) => task.controls).map((control) => [control.name, control.default])),
  ...Object.fromEntries(RUNNABLE.filter((task) => task.follows).map((task) => [task.follows, false])),
  format: "tiff",
  quality: null,
  prefer_raw: false,
  min_iso: null,
  min_rating: null,
  subfolder: "",
};

export const titleOf = (name) => (Object.hasOwn(TASKS, name) ? TASKS[name].title : name);

/** The tasks that a recipe runs, in their order. */
export function stepsOf(recipe) {
  const task = TASKS[recipe.task];
  return recipe[task.follows] ? [TASKS[task.follows], task] : [task];
}

/** The task whose model does this one's work on a raw, or on a developed photo. */
export const modelTaskOf = (task, raw) => (raw && task.raw) || task.name;
