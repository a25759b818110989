// Chooses, saves and removes the named presets, which the command shares.

import { post } from "../api.js";
import { chooser } from "../controls.js";
import { button, byId, element, telling, toast } from "../dom.js";
import { presetOf } from "../orders.js";
import { installedAmong, reloadSettings } from "../setup.js";
import { state, updateRecipe, watch } from "../state.js";
import { DEFAULT_RECIPE } from "../tasks.js";

const [dialog, nameField] = [byId("preset-dialog"), byId("preset-name")];
/** The one that was chosen or saved last. It wins among presets that are alike. */
let latestName = "";

const recipeOf = (preset) => ({ ...DEFAULT_RECIPE, subfolder: state.recipe.subfolder, ...preset?.recipe });
const named = (name) => state.presets.find((preset) => preset.name.toLowerCase() === name.trim().toLowerCase());

function matchingName() {
  const wanted = JSON.stringify(presetOf(state.recipe));
  const matches = (preset) => preset?.recipe && JSON.stringify(presetOf(recipeOf(preset))) === wanted;
  return [named(latestName), ...state.presets].find(matches)?.name ?? "";
}

function apply(name) {
  const preset = named(name);
  latestName = name;
  if (preset?.problem) toast(preset.problem, "bad");
  const recipe = preset?.problem ? state.recipe : recipeOf(preset);
  const models = installedAmong(recipe.models);
  for (const id of Object.values(recipe.models).filter((each) => !Object.values(models).includes(each))) {
    toast(`${id} is not installed, so the active model takes its place`, "bad");
  }
  updateRecipe({ ...recipe, models });
}

function showDialog() {
  const exists = Boolean(named(nameField.value));
  byId("save-preset").textContent = exists ? "Replace" : "Save preset";
  byId("save-preset").disabled = !nameField.value.trim();
  byId("remove-preset").hidden = !exists;
}

function openDialog() {
  if (state.presetsProblem) return toast(state.presetsProblem, "bad");
  nameField.value = matchingName() || (named(latestName)?.name ?? "");
  showDialog();
  dialog.showModal();
  nameField.select();
}

const finish = (route, verb) =>
  telling(async () => {
    dialog.close();
    const typed = nameField.value;
    latestName = (await post(route, { name: typed, recipe: presetOf(state.recipe) })).name ?? "";
    await reloadSettings();
    toast(`${verb} the preset ${latestName || typed}`);
  });

export function presetControl() {
  const control = chooser("Preset", apply);
  const show = () => {
    const choices = state.presets.map(({ name }) => [name, name]);
    control.show(matchingName(), [["", "None"], ...choices]);
  };
  watch(["recipe", "presets", "listing"], show);
  show();
  return element(
    "div",
    { className: "presets" },
    control,
    button("Save…", openDialog, { "aria-label": "Save as a preset…" }),
  );
}

nameField.oninput = showDialog;
nameField.onkeydown = (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault(); // Or the key would go on to press the button that gets the focus back.
  byId("save-preset").click();
};
byId("save-preset").onclick = finish("presets/save", "Saved");
byId("remove-preset").onclick = finish("presets/remove", "Removed");
byId("close-preset").onclick = () => dialog.close();
