// Turns a recipe into what the server is asked for.

import { modelFor } from "./setup.js";
import { TASKS, modelTaskOf, stepsOf } from "./tasks.js";

export const hasQuality = (format) => ["jpeg", "webp", "same"].includes(format);

/** The values of an option that its task's model can do. */
export const choicesOf = (task, control) => modelFor(task.name)?.choices?.[control.name] ?? control.choices;

/** Whether an option has an effect. A size takes the place of the scale. */
export function applies(recipe, task, control, raw) {
  return (control.for_raws || !(raw && task.raw)) && !(control.name === "scale" && recipe.size);
}

/** The task and the options that shape the picture. */
export function optionsOf(recipe, raw = false) {
  const [options, steps] = [{ task: recipe.task }, stepsOf(recipe)];
  if (steps.length > 1) options[steps[0].name] = true;
  for (const task of steps) {
    for (const control of task.controls.filter((each) => applies(recipe, task, each, raw))) {
      const [value, choices] = [recipe[control.name], choicesOf(task, control)];
      options[control.name] = choices.length && !choices.includes(value) ? choices[0] : value;
    }
  }
  return options;
}

/** For a preview of one file. As in a batch, what has been through the first step does not go through it again. */
export function queryOf(recipe, file, raw) {
  const { follows } = TASKS[recipe.task];
  const own = follows && [file.kind, file.first].includes(follows) ? { ...recipe, [follows]: false } : recipe;
  const models = stepsOf(own).map((task) => modelTaskOf(task, raw));
  return { ...optionsOf(own, raw), ...Object.fromEntries(models.map((task) => [`model.${task}`, modelFor(task)?.id])) };
}

/** All of a recipe that a preset holds. */
export function presetOf(recipe) {
  const { format, quality, prefer_raw, min_iso, min_rating } = recipe;
  const tasks = stepsOf(recipe).flatMap((task) => [task.name, task.raw]);
  const models = Object.fromEntries(
    tasks.filter((task) => recipe.models[task]).map((task) => [task, recipe.models[task]]),
  );
  return {
    ...optionsOf(recipe),
    models,
    format,
    quality: hasQuality(format) ? quality : null,
    prefer_raw,
    min_iso,
    min_rating,
  };
}

/** A few words for each option that differs from its default. */
export function describe(recipe) {
  const words = stepsOf(recipe).flatMap((task) =>
    task.controls
      .filter((control) => (recipe[control.name] ?? control.default) !== control.default)
      .map(({ name, label, unit, most, choices }) => `${label} ${recipe[name]}${most || choices.length ? unit : ""}`),
  );
  return [...words, recipe.subfolder && `Into ${recipe.subfolder}`].filter(Boolean);
}
