// Browsing and selecting.

import { forgetCards } from "../cards.js";
import { button, byId, clamp, counted, fill, showNotice } from "../dom.js";
import { addPhotos, uploadLimit } from "../drops.js";
import { openFolder, setFilters } from "../folder.js";
import { ARROWS, SHIFT_ARROWS, addShortcuts } from "../keys.js";
import { readAhead } from "../opening.js";
import { isPhoto, selectedShots } from "../shots.js";
import { state, update, watch } from "../state.js";
import { clearFilters, startFilterBar } from "./filterbar.js";
import { Grid } from "./grid.js";

const grid = new Grid(byId("grid"));
/** The id of the photo at which a range starts. */
let anchor = null;
let shownFolder;

const currentIndex = () => state.photos.indexOf(state.current);
const selectAll = () => update({ selected: new Set(state.photos.filter(isPhoto).map(({ id }) => id)) });
const selectNone = () => update({ selected: new Set() });
const pickFiles = () => byId("file-picker").click();

function choose(index, { toggle = false, extend = false } = {}) {
  const photo = state.photos[index];
  if (!photo) return;
  const selected = new Set(toggle ? state.selected : []);
  if (extend) {
    const start = Math.max(
      0,
      state.photos.findIndex(({ id }) => id === anchor),
    );
    for (const { id } of state.photos.slice(Math.min(start, index), Math.max(start, index) + 1)) selected.add(id);
  } else {
    anchor = photo.id;
    if (!selected.delete(photo.id)) selected.add(photo.id);
  }
  update({ current: photo, selected });
}

/** Plain moves leave the selection alone, so that Space can pick photos that are far apart. */
function moveBy(steps, extend = false) {
  const index = clamp(currentIndex() + steps, 0, state.photos.length - 1);
  if (extend) {
    anchor ??= state.current?.id;
    choose(index, { extend });
  } else if (state.photos[index]) {
    anchor = state.photos[index].id;
    update({ current: state.photos[index] });
  }
  grid.host.focus({ focusVisible: true });
}

function moveWithArrow({ key, shiftKey }) {
  const [across, down] = ARROWS[key];
  moveBy(across + down * grid.columns, shiftKey);
}

function notice() {
  const { folder, photos } = state;
  if (!folder) return { busy: true, title: "Reading the folder…" };
  if (folder.problem) {
    const action = button("Go to the opened folder", () => {
      setFilters({ deep: false });
      openFolder("");
    });
    return { alarm: true, title: "This folder cannot be shown", text: folder.problem, action };
  }
  if (photos.length) return null;
  if (folder.shots.length) {
    const busy = Boolean(state.survey.unread || state.survey.unmeasured);
    return { busy, title: `No photo matches${busy ? " so far" : ""}`, action: button("Show all", clearFilters) };
  }
  if (folder.folders.length && !state.filters.deep) {
    const action = button("Include subfolders", () => setFilters({ deep: true }), { className: "primary" });
    return { title: "No photos here, only subfolders", action };
  }
  return {
    title: "No photos here yet",
    text: `Drop photos or raw files on this page to copy them into the folder, up to ${uploadLimit()} each.`,
    action: button("Choose photos…", pickFiles, { className: "primary" }),
  };
}

function showFolder() {
  const { trail, folders, suffixes = [], sidecar_suffixes: sidecars = [] } = state.folder;
  // Making the buttons again would take the focus from them.
  const listed = JSON.stringify([trail, folders]);
  if (listed === shownFolder) return;
  const hadFocus = document.activeElement.matches("#trail *, #subfolders *");
  shownFolder = listed;
  const link =
    (className) =>
    ({ id, name }) =>
      button(name, () => openFolder(id), { className });
  fill(
    byId("trail"),
    trail.map(link("quiet name")).flatMap((step, index) => (index ? ["/", step] : [step])),
  );
  fill(byId("subfolders"), folders.map(link("name")));
  byId("subfolders").hidden = !folders.length;
  byId("file-picker").accept = [...suffixes, ...sidecars].join(",");
  if (hadFocus) grid.host.focus();
}

function showCount() {
  const [{ unread, unmeasured }, count] = [state.survey, state.folder?.shots.length ?? 0];
  const some = state.photos.length < count ? `${state.photos.length.toLocaleString("en")} of ` : "";
  const [verb, left] = unread ? ["read", unread] : ["measure", unmeasured];
  byId("photo-count").textContent = state.folder ? some + counted(count, "photo") : "";
  byId("survey").textContent = left ? `${left.toLocaleString("en")} still to ${verb}` : "";
  showNotice(byId("photos-notice"), notice());
  grid.draw();
}

function showSelection() {
  const size = selectedShots().length;
  byId("selection-count").textContent = size ? `${size.toLocaleString("en")} selected` : "None selected";
  byId("select-none").disabled = byId("to-queue").disabled = !size;
  byId("select-all").disabled = size === state.photos.filter(isPhoto).length;
  for (const link of document.querySelectorAll("[data-needs-photo]")) link.disabled = !state.current;
  grid.draw();
}

function revealCurrent() {
  if (state.view === "photos" && state.current) grid.reveal(currentIndex());
}

export function startPhotos() {
  let revealed;
  watch(["view", "current"], readAhead);
  watch(["folder"], showFolder);
  watch(["folder", "photos", "survey"], showCount);
  watch(["filters"], () => (grid.host.scrollTop = 0));
  watch(["photos", "selected", "current"], showSelection);
  watch(["view", "current"], () => {
    // A listing that is only refreshed must not scroll.
    const place = `${state.view} ${state.current?.id}`;
    if (place !== revealed) revealCurrent();
    revealed = place;
  });
  const indexAt = ({ target }) => Number(target.closest(".tile")?.dataset.index ?? -1);
  grid.host.onclick = (event) => {
    const toggle = event.ctrlKey || event.metaKey || event.target.matches(".tick");
    choose(indexAt(event), { toggle, extend: event.shiftKey });
  };
  grid.host.ondblclick = (event) => {
    if (indexAt(event) >= 0 && !event.target.matches(".tick")) update({ view: "restore" });
  };
  byId("reload").onclick = () => {
    forgetCards();
    grid.rebuild();
    openFolder();
  };
  byId("add-photos").onclick = pickFiles;
  byId("file-picker").onchange = ({ target }) => {
    addPhotos([...target.files]);
    target.value = "";
  };
  byId("select-all").onclick = selectAll;
  byId("select-none").onclick = selectNone;
  const page = (key) => (key === "PageUp" ? -1 : 1) * grid.rowsInView * grid.columns;
  addShortcuts(
    "Photos",
    ["photos"],
    [
      [Object.keys(ARROWS), "Move", moveWithArrow],
      [["PageUp", "PageDown"], "Move by a screen", ({ key }) => moveBy(page(key))],
      [["Home", "End"], "First or last photo", ({ key }) => moveBy(key === "Home" ? -Infinity : Infinity)],
      [[" "], "Select or deselect", () => choose(currentIndex(), { toggle: true })],
      [SHIFT_ARROWS, "Select a range", moveWithArrow],
      [["Ctrl+A"], "Select all", selectAll],
      [["Escape"], "Select none", selectNone],
      [["Enter"], "Open in Restore", () => update({ view: "restore" })],
      [["/"], "Filter by name, and Tab for more", () => byId("filter").focus()],
    ],
  );
  startFilterBar();
  showCount();
  showSelection();
}
