// The folder in view. Its names come at once, and the server's survey adds what it learns.

import { get } from "./api.js";
import { arranged, needsNoise } from "./filters.js";
import { filesOf } from "./shots.js";
import { state, update, watch } from "./state.js";

const POLL_MILLISECONDS = { first: 100, longest: 1000 };
let latestRequest = 0;
let pollTimer;
/** While a listing is on its way, the folder that was asked for. */
let awaited = null;

const surveyQuery = (folder) => ({ folder, deep: state.filters.deep, noise: needsNoise(state.filters) });

/** List a folder. The current photo becomes the one with the file `photoId`, or else stays if it is there. */
export async function openFolder(id = awaited ?? state.folder?.id ?? "", photoId = null) {
  const request = ++latestRequest;
  clearTimeout(pollTimer);
  awaited = id;
  const listing = await get("folder", surveyQuery(id)).catch((error) => {
    const trail = state.folder?.trail.slice(0, 1) ?? [];
    return { trail, folders: [], shots: [], facts: {}, problem: error.message };
  });
  if (request !== latestRequest) return;
  awaited = null;
  take({ ...listing, id }, listing, photoId);
  if (listing.busy) pollLater(listing, POLL_MILLISECONDS.first);
}

function pollLater({ clock, grouping }, delay) {
  const request = latestRequest;
  pollTimer = setTimeout(async () => {
    const report = await get("survey", { ...surveyQuery(state.folder.id), since: clock, grouping }).catch(() => null);
    if (request !== latestRequest || state.connection === "refused") return;
    if (report) take(state.folder, report);
    if (!report || report.busy)
      pollLater(report ?? { clock, grouping }, Math.min(2 * delay, POLL_MILLISECONDS.longest));
  }, delay);
}

function take(folder, { shots, facts, unread = 0, unmeasured = 0 }, photoId) {
  for (const shot of shots ?? []) shot.path = pathOf(shot, folder.id);
  state.facts = new Map([...state.facts, ...Object.entries(facts)]);
  arrange(shots ? { ...folder, shots } : folder, photoId);
  update({ survey: { unread, unmeasured } });
}

/** With the subfolders that lead to it from the folder in view. */
function pathOf({ id, name }, folderId) {
  const prefix = folderId && `${folderId}/`;
  const folders = id.startsWith(prefix) ? id.slice(prefix.length, id.lastIndexOf("/") + 1) : "";
  return (folders.includes("%") ? new URLSearchParams(`=${folders}`).get("") : folders) + name;
}

function arrange(folder = state.folder, photoId = null) {
  if (!folder) return;
  const id = photoId || state.current?.id;
  const isIt = (file) => file.id === id;
  const shot = folder.shots.find((each) => filesOf(each).some(isIt) || each.results.some(isIt));
  // A photo that is being worked on must not vanish because it is now done.
  const listed = arranged(folder.shots, ["restore", "mask"].includes(state.view) && shot);
  const isSame = listed.length === state.photos.length && listed.every((each, index) => each === state.photos[index]);
  const within = shot?.results.some(isIt) ? { result: id } : shot?.pair.some(isIt) ? { input: id } : {};
  const current = listed.includes(shot) ? shot : (listed[0] ?? null);
  update({ folder, photos: isSame ? state.photos : listed, current, ...within });
}

export function setFilters(changes) {
  const earlier = surveyQuery();
  update({ filters: { ...state.filters, ...changes } });
  arrange();
  if (JSON.stringify(surveyQuery()) !== JSON.stringify(earlier)) openFolder();
}

watch(["view"], () => state.view === "photos" && arrange());
