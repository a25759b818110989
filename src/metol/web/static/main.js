// Starts the views, and switches between them.

import { loadMore } from "./cards.js";
import { byId, fill } from "./dom.js";
import { acceptDrops } from "./drops.js";
import { openFolder } from "./folder.js";
import { isActive, pollJobs } from "./jobs.js";
import { addShortcuts, focusView, showShortcuts } from "./keys.js";
import { VIEWS, goToAddress, restoreChoices } from "./place.js";
import { reloadSettings } from "./setup.js";
import { NEWEST, state, update, watch } from "./state.js";
import { startMask } from "./views/mask/mask.js";
import { startPhotos } from "./views/photos.js";
import { startQueue } from "./views/queue.js";
import { startRestore } from "./views/restore/restore.js";
import { startSettings } from "./views/settings.js";
import { addViewerShortcuts } from "./views/viewer.js";

const CONNECTIONS = {
  lost: "Metol has stopped. Run “metol ui” again, and open the new address.",
  refused: "Metol has been started again. Open the new address that “metol ui” printed.",
};

function showView() {
  for (const view of Object.values(VIEWS)) byId(view).hidden = view !== state.view;
  for (const tab of document.querySelectorAll(".top [data-view]")) {
    tab.setAttribute("aria-current", tab.dataset.view === state.view ? "page" : "false");
  }
  if (!document.activeElement.closest(".top")) focusView();
  loadMore();
  // From the grid or the queue, a photo opens with what has been saved of it.
  if (["photos", "queue"].includes(state.view)) update({ result: NEWEST });
  if (["photos", "restore"].includes(state.view) && state.batches.some(isActive)) openFolder();
}

function showBanner() {
  const message =
    CONNECTIONS[state.connection] ||
    state.settingsProblem ||
    (state.settings?.enabled === false && "Metol is switched off. Switch it on under Settings.");
  byId("banner").hidden = !message;
  fill(byId("banner"), message);
}

function screenClick(event) {
  const { detail, target } = event;
  // Keys go back to the view. A button that was reached with the keyboard keeps its focus.
  if (detail) target.closest("button, [type=radio]")?.blur();
  // The second half of a double click must not start anything again, or press what has come to lie under the pointer.
  if (detail > 1 && target.closest("button:not(.repeats)")) event.stopPropagation();
}

const restored = restoreChoices();
watch(["view"], showView);
watch(["connection", "settings", "settingsProblem"], showBanner);
addShortcuts("Everywhere", null, [
  ...Object.entries(VIEWS).map(([key, view]) => [[key], view[0].toUpperCase() + view.slice(1), () => update({ view })]),
  [["?"], "This list", showShortcuts],
]);
for (const link of document.querySelectorAll("[data-view]")) link.onclick = () => update({ view: link.dataset.view });
byId("show-keys").onclick = showShortcuts;
byId("close-keys").onclick = () => byId("keys").close();
addEventListener("click", screenClick, { capture: true });
// The command line may have changed something meanwhile.
addEventListener("focus", () => reloadSettings());

startPhotos();
addViewerShortcuts();
startRestore();
startMask();
startQueue();
startSettings();
acceptDrops();
await Promise.all([goToAddress(), reloadSettings({ resumes: !restored.includes("recipe") }), pollJobs()]);
