// The steps that make a photo's mask. They stay with the tab, and the server is told them each time.

import { state, update } from "../../state.js";

const KEPT_PHOTOS = 50;

/** All that Undo can take back, with the resets. */
export const historyOf = (key) => state.maskSteps.find(([each]) => each === key)?.[1] ?? [];

export function setHistory(key, history) {
  const others = state.maskSteps.filter(([each]) => each !== key);
  update({ maskSteps: [...others, [key, history]].slice(-KEPT_PHOTOS) });
}

/** The steps that count. Finding the subject starts afresh, as a reset does. */
export function stepsIn(history) {
  const start = history.findLastIndex(({ action }) => action === "reset" || action === "find_subject");
  return history.slice(Math.max(0, start)).filter(({ action }) => action !== "reset");
}
