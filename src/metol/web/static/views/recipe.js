// The options of a restoration. Restore and Queue each show them, and both change the same recipe.

import { checkbox, chooser, numberField, segments, slider, textField } from "../controls.js";
import { element, fill } from "../dom.js";
import { applies, choicesOf, hasQuality, optionsOf } from "../orders.js";
import { modelFor } from "../setup.js";
import { state, updateRecipe, watch } from "../state.js";
import { RUNNABLE, TASKS, stepsOf } from "../tasks.js";
import { presetControl } from "./presets.js";

const FORMATS = [
  ["tiff", "TIFF"],
  ["png", "PNG"],
  ["jpeg", "JPEG"],
  ["webp", "WebP"],
  ["same", "Same as the source"],
];
const PLACEHOLDERS = { size: "4000, 3840x2160, 8x10in", dpi: "Automatic" };

const setter = (name) => (value) => updateRecipe({ [name]: value });
const group = (title, ...controls) =>
  element("div", { className: "group", role: "group", "aria-label": title }, element("h2", {}, title), ...controls);

function modelChooser(label, task) {
  const offered = () => state.listing.models.filter((model) => model.task === task && model.place);
  const control = chooser(label, (id) => {
    const { [task]: _, ...others } = state.recipe.models;
    const isActive = offered().some((model) => model.id === id && model.active);
    updateRecipe({ models: isActive ? others : { ...others, [task]: id } });
  });
  control.refresh = () =>
    control.show(
      modelFor(task)?.id ?? "",
      offered().map(({ id, name }) => [id, name]),
    );
  return control;
}

function optionControl({ name, label, least, most, choices, unit, metavar, default: usual }) {
  const [change, placeholder] = [setter(name), PLACEHOLDERS[name] ?? ""];
  const labelled = choices.map((choice) => [choice, choice + unit]);
  if (choices.length) return segments(label, labelled, change);
  if (!most) return textField(label, { placeholder }, (text) => change(text || null));
  if (metavar) {
    const step = most <= 10 ? 0.1 : 1;
    return numberField(label, { min: least, max: most, step, placeholder }, (value) => change(value ?? usual));
  }
  // Only the strength can be shown at once, by mixing the source back in.
  return slider(label, { max: most, unit, [name === "strength" ? "onMove" : "onSettle"]: change });
}

/** One task's models and options. Its `show` takes the kinds of file that it is for. */
function taskGroup(task) {
  const [model, rawModel] = [modelChooser("Model", task.name), task.raw && modelChooser("Raw model", task.raw)];
  const controls = task.controls.map(optionControl);
  const host = group(task.title, model, rawModel, ...controls);
  host.show = ({ raw, developed }) => {
    const { recipe } = state;
    host.hidden = !stepsOf(recipe).includes(task);
    for (const each of [model, rawModel]) each?.refresh();
    model.hidden = !developed && Boolean(rawModel);
    if (rawModel) rawModel.hidden = !raw;
    task.controls.forEach((option, index) => {
      controls[index].show(optionsOf(recipe)[option.name] ?? recipe[option.name], choicesOf(task, option));
      controls[index].hidden = !applies(recipe, task, option, !developed);
    });
  };
  return host;
}

/** `kinds()` says whether the options are for raws, developed photos, or both. Returns a function that redraws. */
export function recipePanel(host, kinds) {
  const titles = RUNNABLE.map(({ name, title }) => [name, title]);
  const task = segments("Task", titles, setter("task"));
  const earlier = [...new Set(RUNNABLE.map(({ follows }) => follows).filter(Boolean))];
  const switches = earlier.map((name) => checkbox(`${TASKS[name].title} first`, setter(name)));
  const groups = RUNNABLE.map(taskGroup);
  const format = chooser("Format", setter("format"));
  const quality = numberField("Quality", { min: 1, max: 100, step: 1, placeholder: "Automatic" }, setter("quality"));
  const subfolder = textField("Subfolder", { placeholder: "Beside the source" }, setter("subfolder"));
  const rawFormat = element("p", { className: "hint" }, "A raw stays a raw: it is saved as a DNG.");
  fill(
    host,
    element("div", { className: "group" }, presetControl(), task, ...switches),
    groups,
    group("Output", format, quality, subfolder, rawFormat),
  );

  function show() {
    const [{ recipe }, { raw, developed }] = [state, kinds()];
    const chosen = TASKS[recipe.task];
    task.show(recipe.task);
    earlier.forEach((name, index) => {
      switches[index].show(recipe[name]);
      switches[index].hidden = chosen.follows !== name;
    });
    for (const each of groups) each.show({ raw, developed });
    format.show(recipe.format, FORMATS);
    quality.show(recipe.quality);
    subfolder.show(recipe.subfolder);
    rawFormat.hidden = !(raw && chosen.raw);
    format.hidden = !developed && Boolean(chosen.raw);
    quality.hidden = format.hidden || !hasQuality(recipe.format);
  }

  watch(["recipe", "listing"], show);
  show();
  return show;
}
