// The settings, models and presets, as the server last told them.

import { get } from "./api.js";
import { state, update } from "./state.js";
import { DEFAULT_RECIPE, TASKS } from "./tasks.js";

let latestReading = 0;
let awaitsLastRecipe = false;

async function readSettings() {
  const reading = ++latestReading;
  const [settings, listing, presets] = await Promise.all([get("settings"), get("models"), get("presets")]);
  if (reading !== latestReading) return;
  const resumes = awaitsLastRecipe && state.recipe === DEFAULT_RECIPE && TASKS[presets.last_recipe?.task]?.runs;
  const recipe = resumes ? { ...DEFAULT_RECIPE, ...presets.last_recipe } : state.recipe;
  awaitsLastRecipe = false;
  const models = settings.enabled ? installedAmong(recipe.models, listing) : recipe.models;
  const known = { settings, listing, presets: presets.presets, presetsProblem: presets.problem };
  update({ ...known, recipe: { ...recipe, models }, settingsProblem: null });
}

/** A new tab `resumes` with the options of the folder's last batch. */
export function reloadSettings({ resumes = false } = {}) {
  awaitsLastRecipe ||= resumes;
  return readSettings().catch((error) => update({ settingsProblem: error.message }));
}

export function installedAmong(models, listing = state.listing) {
  const installed = ([, id]) => listing.models.some((model) => model.id === id && model.place);
  return Object.fromEntries(Object.entries(models).filter(installed));
}

/** The model that serves a task: the one chosen on the page, or else the active one. */
export function modelFor(task) {
  const chosen = state.recipe.models[task];
  const serves = (name) => (model) => model.task === name && (chosen ? model.id === chosen : model.active);
  return [task, ...TASKS[task].other_models].map((name) => state.listing.models.find(serves(name))).find(Boolean);
}

/** Changes whenever results that are on screen would be computed differently. */
export function setupOf(task) {
  const model = modelFor(task);
  return [model?.id, model?.revision, state.settings?.enabled, state.settings?.provider];
}
