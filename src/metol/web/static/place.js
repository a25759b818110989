// Keeps the user's place. The address holds where they are, and the tab's storage what they have chosen.

import { openFolder } from "./folder.js";
import { NEWEST, state, update, watch } from "./state.js";

export const VIEWS = { P: "photos", R: "restore", M: "mask", Q: "queue", ",": "settings" };
const KEPT = ["recipe", "filters", "selected", "masking", "maskSteps"];
/** How many moves through the history are under way. The address is ahead of the page meanwhile. */
let moving = 0;

// The path holds the token, so another launch on the same port starts afresh.
const storageKey = (name) => `${location.pathname}${name}`;
const addressed = () => new URLSearchParams(location.hash.slice(1));

/** Returns the names of what was found. */
export function restoreChoices() {
  const found = KEPT.filter((name) => sessionStorage.getItem(storageKey(name)));
  for (const name of found) {
    const value = JSON.parse(sessionStorage.getItem(storageKey(name)));
    state[name] = name === "selected" ? new Set(value) : value;
  }
  for (const name of KEPT) {
    const stored = () => JSON.stringify(name === "selected" ? [...state.selected] : state[name]);
    watch([name], () => sessionStorage.setItem(storageKey(name), stored()));
  }
  return found;
}

/** Another view or folder is a step for Back. Another photo is not, or a shoot would be hundreds of them. */
function writeAddress() {
  if (moving || !state.folder) return;
  const { view, folder, current, input, result } = state;
  const place = { view, folder: folder.id, photo: current?.id ?? "", input: input ?? "", result: result ?? "" };
  const last = addressed();
  const isStep = last.has("folder") && (last.get("view") !== view || last.get("folder") !== folder.id);
  const address = `#${new URLSearchParams(place)}`;
  if (address !== location.hash) history[isStep ? "pushState" : "replaceState"](null, "", address);
  document.title = `${folder.trail.at(-1)?.name ?? "Photos"} – Metol`;
}

export async function goToAddress() {
  const place = addressed();
  const view = Object.values(VIEWS).find((each) => each === place.get("view")) ?? "photos";
  moving++;
  update({
    view,
    input: place.get("input") || null,
    result: place.has("result") ? place.get("result") || null : NEWEST,
  });
  await openFolder(place.get("folder") ?? "", place.get("photo"));
  moving--;
  writeAddress();
}

watch(["view", "folder", "current", "input", "result"], writeAddress);
addEventListener("popstate", goToAddress);
