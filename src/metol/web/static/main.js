// Starts the views, and switches between them. The address keeps the view and the photo, so a reload loses neither.

import { loadMore } from "./cards.js";
import { byId, fill } from "./dom.js";
import { acceptDrops, openFolder } from "./folder.js";
import { pollJobs } from "./jobs.js";
import { addShortcuts, showShortcuts } from "./keys.js";
import { reloadSettings } from "./setup.js";
import { state, update, watch } from "./state.js";
import { startMask } from "./views/mask.js";
import { startPhotos } from "./views/photos.js";
import { startQueue } from "./views/queue.js";
import { startRestore } from "./views/restore.js";
import { startSettings } from "./views/settings.js";
import { addViewerShortcuts } from "./views/viewer.js";

const VIEWS = { P: "photos", R: "restore", M: "mask", Q: "queue", ",": "settings" };

function showView() {
  for (const view of Object.values(VIEWS)) byId(view).hidden = view !== state.view;
  for (const tab of document.querySelectorAll(".top [data-view]")) {
    tab.setAttribute("aria-current", tab.dataset.view === state.view ? "page" : "false");
  }
  loadMore();
}

function showBanner() {
  const message =
    (!state.connected && "Metol has stopped. Run “metol ui” again, and open the new address.") ||
    state.settingsProblem ||
    (state.settings?.enabled === false && "Metol is switched off. Switch it on under Settings.");
  byId("banner").hidden = !message;
  fill(byId("banner"), message);
}

function rememberPlace() {
  if (!state.folder) return;
  const place = { view: state.view, folder: state.folder.id, photo: state.current?.id ?? "" };
  const viewChanged = new URLSearchParams(location.hash.slice(1)).get("view") !== state.view;
  history[viewChanged && location.hash ? "pushState" : "replaceState"](null, "", `#${new URLSearchParams(place)}`);
  document.title = `${state.folder.trail.at(-1)?.name ?? "Photos"} – Metol`;
}

async function goToPlace() {
  const place = new URLSearchParams(location.hash.slice(1));
  update({ view: Object.values(VIEWS).find((view) => view === place.get("view")) ?? "photos" });
  await openFolder(place.get("folder") ?? "", place.get("photo"));
}

watch(["view"], showView);
watch(["connected", "settings", "settingsProblem"], showBanner);
watch(["view", "folder", "current"], rememberPlace);
addShortcuts("Everywhere", null, [
  ...Object.entries(VIEWS).map(([key, view]) => [[key], view[0].toUpperCase() + view.slice(1), () => update({ view })]),
  [["?"], "This list", showShortcuts],
]);
for (const link of document.querySelectorAll("[data-view]")) link.onclick = () => update({ view: link.dataset.view });
byId("show-keys").onclick = showShortcuts;
byId("close-keys").onclick = () => byId("keys").close();
// After a click, keys go back to the view. A button that was reached with the keyboard keeps its focus.
addEventListener("click", ({ detail, target }) => detail && target.closest("button, [type=radio]")?.blur());
addEventListener("popstate", goToPlace);
// The command line may have changed something meanwhile.
addEventListener("focus", reloadSettings);

startPhotos();
addViewerShortcuts();
startRestore();
startMask();
startQueue();
startSettings();
acceptDrops();
await Promise.all([goToPlace(), reloadSettings(), pollJobs()]);
