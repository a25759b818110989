// Keyboard shortcuts. The list that the user sees is made from the same entries.

import { byId, element, fill } from "./dom.js";
import { state } from "./state.js";

const shortcuts = [];
// Any other key acts once, however long it is held: S would save one file after another.
const REPEATING = /^(Arrow|Page|[-+=[\]])/;
const TYPED_FIELDS = "input:is([type=text], [type=search], [type=number])";
const SYMBOLS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", " ": "Space", Escape: "Esc" };

/** `entries` are [keys, description, action]. A null `views` means everywhere. */
export function addShortcuts(title, views, entries) {
  for (const [keys, description, action] of entries) shortcuts.push({ title, views, keys, description, action });
}

function nameOf(event) {
  const key = event.key.length === 1 ? event.key.toUpperCase() : event.key;
  const shifted = event.shiftKey && event.key.length > 1;
  return (event.ctrlKey || event.metaKey ? "Ctrl+" : "") + (shifted ? "Shift+" : "") + key;
}

/** Whether the focused control has its own use for this key. */
function belongsToControl({ target, key, ctrlKey, metaKey }) {
  // A dialog that has just closed may hold the focus until the next frame.
  if (target.matches("dialog:not([open]) *")) return false;
  if ((ctrlKey || metaKey) && /^(Enter|s)$/i.test(key)) return target.matches("dialog *");
  if (target.matches(`${TYPED_FIELDS}, dialog *`)) return true;
  if (/^(Arrow|Home|End|Page)/.test(key)) return target.matches("select, [type=range], [type=radio], [role=slider]");
  return (key === "Enter" || key === " ") && target.matches("button, select, input, summary");
}

/** Give the keys to the view itself. */
export function focusView() {
  byId(state.view === "photos" ? "grid" : state.view).focus({ preventScroll: true });
}

addEventListener("keydown", (event) => {
  // A control that keeps keys for itself is left first.
  if (event.key === "Escape" && event.target.matches("main :is(input, select, [role=slider])")) {
    event.preventDefault();
    return focusView();
  }
  if (!event.key || event.defaultPrevented || belongsToControl(event)) return;
  // AltGr, which some layouts need for brackets, is reported as Ctrl with Alt.
  const name = event.altKey ? "[]".includes(event.key) && event.key : nameOf(event);
  const found = shortcuts.find(({ views, keys }) => keys.includes(name) && (!views || views.includes(state.view)));
  if (found) {
    event.preventDefault();
    if (event.target.matches(TYPED_FIELDS)) focusView(); // What was typed counts once its field is left.
    if (!event.repeat || REPEATING.test(event.key)) found.action(event);
  }
});

function keyCaps(keys) {
  if (keys.length === 4) return element("kbd", {}, keys[0].replace(/Arrow\w+/, "Arrows"));
  return keys.flatMap((key) => [element("kbd", {}, SYMBOLS[key] ?? key), " "]);
}

export function showShortcuts() {
  const sections = [...new Set(shortcuts.map(({ title }) => title))].map((heading) => {
    const rows = shortcuts
      .filter(({ title }) => title === heading)
      .flatMap(({ keys, description }) => [element("dt", {}, keyCaps(keys)), element("dd", {}, description)]);
    return element("section", {}, element("h3", {}, heading), element("dl", {}, rows));
  });
  fill(byId("key-list"), sections);
  byId("keys").showModal();
}

export const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
export const SHIFT_ARROWS = Object.keys(ARROWS).map((key) => `Shift+${key}`);
