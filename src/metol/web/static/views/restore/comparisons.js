// What Restore compares: a file with the preview of its result, or a saved result with its source.
//
// A comparison has a `layout`, which is what `Patches` is made from, and the `result` that it is then given.

import { get } from "../../api.js";
import { keyOf } from "../../cards.js";
import { queryOf } from "../../orders.js";
import { setupOf } from "../../setup.js";
import { hasBeenThrough, isPhoto, labelOf } from "../../shots.js";
import { state } from "../../state.js";
import { TASKS } from "../../tasks.js";

/** Why the recipe's task is not for this file, if that is so. */
export function whyNotAgain(file, facts) {
  const task = TASKS[state.recipe.task];
  if (!isPhoto(file)) return `${file.name} is a ${labelOf(file).toLowerCase()}, and not a photo to restore`;
  const isDone = hasBeenThrough(file, task.name) || (task.raw && facts?.denoised);
  return isDone ? `${file.name} has been ${task.done.toLowerCase()} already` : null;
}

/** `key` changes when the `layout` does. Only a delivery size or a saved result needs the server for that. */
export function previewOf(file, facts) {
  const { strength = 100, ...query } = queryOf(state.recipe, file, facts.raw);
  const { task, scale = 1, size, dpi } = query;
  const models = Object.keys(query).filter((key) => key.startsWith("model."));
  const setup = models.map((key) => setupOf(key.slice("model.".length)));
  const layout = async () => {
    const sized = size && (await get("delivery-size", { photo: file.id, task, size, dpi }));
    const [width, height] = sized || [facts.width * scale, facts.height * scale];
    return { size: facts, resultSize: { width, height }, before: { photo: file.id, developed: !TASKS[task].raw } };
  };
  // The server blends a developed photo's kept result. Anything else it computes again for each strength.
  const blends = !facts.raw && models.length === 1;
  const result = whyNotAgain(file, facts)
    ? null
    : { route: "after", query: { ...query, photo: file.id }, blends, setup };
  return { key: JSON.stringify([task, scale, size, size && dpi]), layout, result, strength };
}

export function savedComparison(saved, source, facts) {
  const layout = async () => {
    const resultSize = await get("photo", { photo: saved.id, saved: true });
    const [x, y, width, height] = saved.record.Crop?.split(",").map(Number) ?? [0, 0, facts.width, facts.height];
    if (Math.abs(resultSize.height - (height * resultSize.width) / width) > 2 + height / width) {
      const sizes = `${resultSize.width} × ${resultSize.height}, and ${source.name} has ${width} × ${height}`;
      throw new Error(`${saved.name} has been turned or cropped: it has ${sizes}`);
    }
    const before = { photo: source.id, developed: !resultSize.raw };
    return { size: { width, height }, origin: { x, y }, resultSize, before };
  };
  const key = `${keyOf(saved)} ${saved.record.Crop}`;
  return { key, layout, result: { route: "saved", query: { photo: saved.id } }, strength: 100 };
}
