// The options of a restoration. Restore and Queue each show them, and both change the same recipe.

import { chooser, segments, slider } from "../controls.js";
import { element, fill } from "../dom.js";
import { modelFor } from "../setup.js";
import { state, updateRecipe, watch } from "../state.js";

const FORMATS = [
  ["tiff", "TIFF"],
  ["png", "PNG"],
  ["jpeg", "JPEG"],
  ["webp", "WebP"],
];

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

/** `kinds()` says whether the options are for raws, developed photos, or both. Returns a function that redraws. */
export function recipePanel(host, kinds) {
  const task = segments(
    "Task",
    [
      ["denoise", "Denoise"],
      ["upscale", "Upscale"],
    ],
    (task) => updateRecipe({ task }),
  );
  const models = {
    denoise: modelChooser("Model", "denoise"),
    rawdenoise: modelChooser("Raw model", "rawdenoise"),
    upscale: modelChooser("Model", "upscale"),
  };
  const scale = segments(
    "Scale",
    [
      [2, "2×"],
      [4, "4×"],
    ],
    (scale) => updateRecipe({ scale }),
  );
  const strength = slider("Strength", { onMove: (strength) => updateRecipe({ strength }) });
  const detail = slider("Keep detail", { onSettle: (detail) => updateRecipe({ detail }) });
  const format = chooser("Format", (format) => updateRecipe({ format }));
  const rawFormat = element("p", { className: "hint" }, "A raw stays a raw: it is saved as a DNG.");
  const subfolder = element("input", { type: "text", placeholder: "Beside the source", spellcheck: false });
  subfolder.oninput = () => updateRecipe({ subfolder: subfolder.value.trim() });
  const destination = element("label", { className: "field" }, "Subfolder", subfolder);
  const group = (title, ...controls) => element("div", { className: "group" }, element("h2", {}, title), controls);
  fill(host, group("Task", task, ...Object.values(models), scale, strength, detail));
  host.append(group("Output", format, destination, rawFormat));

  function show() {
    const [{ recipe }, { raw, developed }] = [state, kinds()];
    const denoises = recipe.task === "denoise";
    task.show(recipe.task);
    scale.show(recipe.scale);
    strength.show(recipe.strength);
    detail.show(recipe.detail);
    format.show(recipe.format, FORMATS);
    if (subfolder.value.trim() !== recipe.subfolder) subfolder.value = recipe.subfolder;
    for (const model of Object.values(models)) model.refresh();
    models.denoise.hidden = detail.hidden = !(denoises && developed);
    models.rawdenoise.hidden = rawFormat.hidden = !(denoises && raw);
    models.upscale.hidden = scale.hidden = denoises;
    strength.hidden = !denoises;
    format.hidden = denoises && !developed;
  }

  watch(["recipe", "listing"], show);
  show();
  return show;
}
