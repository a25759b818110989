// Follows batches and downloads for as long as any is under way, and keeps settings and models fresh.

import { get, post } from "./api.js";
import { counted, telling, toast } from "./dom.js";
import { openFolder } from "./folder.js";
import { state, update, updateRecipe } from "./state.js";

const POLL_MILLISECONDS = 350;
const RETRY_MILLISECONDS = 2000;
let timer;
let latestReading = 0;
let polling = Promise.resolve();
let announced = null;

export const isActive = (job) => job.state === "waiting" || job.state === "running";
const isAnyActive = () => [...state.batches, ...state.downloads].some(isActive);

async function readSettings() {
  const reading = ++latestReading;
  const [settings, listing] = await Promise.all([get("settings"), get("models")]);
  if (reading !== latestReading) return;
  update({ settings, listing, settingsProblem: null });
  const installed = ([, id]) => listing.models.some((model) => model.id === id && model.place);
  updateRecipe({ models: Object.fromEntries(Object.entries(state.recipe.models).filter(installed)) });
}

export const reloadSettings = () => readSettings().catch((error) => update({ settingsProblem: error.message }));

/** Polls take turns, so that an old answer never replaces a newer one. */
export function pollJobs() {
  polling = polling.then(pollOnce).catch(() => {
    // A batch outlasts a lost answer, as when a laptop sleeps.
    if (isAnyActive()) timer = setTimeout(pollJobs, RETRY_MILLISECONDS);
  });
  return polling;
}

async function pollOnce() {
  clearTimeout(timer);
  const { batches, downloads } = await get("jobs");
  const over = (jobs) => jobs.filter((job) => !isActive(job));
  announced ??= new Set(over([...batches, ...downloads]).map(({ id }) => id));
  const justEnded = (jobs) => over(jobs).filter(({ id }) => !announced.has(id) && announced.add(id));
  const [endedBatches, endedDownloads] = [justEnded(batches), justEnded(downloads)];
  if (endedDownloads.length) await reloadSettings();
  if (endedBatches.length) await openFolder();
  update({ batches, downloads });
  endedBatches.forEach(announceBatch);
  endedDownloads.forEach(announceDownload);
  if (isAnyActive()) timer = setTimeout(pollJobs, POLL_MILLISECONDS);
}

function announceBatch({ state: end, error, total, counts = {}, results = [], problems = [] }) {
  if (end === "cancelled" || state.view === "queue") return;
  if (error) toast(error, "bad");
  else if (total === 1 && problems.length) toast(problems[0].reason, counts.failed ? "bad" : "");
  else if (total === 1) toast(`Saved ${results[0]}`);
  else if (counts.failed) toast(`${counted(counts.failed, "photo")} failed. The queue says why.`, "bad");
  else toast(`Saved ${counted(counts.done ?? 0, "photo")}`);
}

function announceDownload({ state: end, name, action }) {
  if (end === "done") toast(`${action === "update" ? "Updated" : "Installed"} ${name}`);
}

export const startBatch = telling(async (photos, filters = {}) => {
  await post("batches", { ...state.recipe, ...filters, photos });
  await pollJobs();
});

export const cancelJob = telling(async (id) => {
  await post(`jobs/${id}/cancel`);
  await pollJobs();
});

export const actOnModel = telling(async (id, action) => {
  await post("models", { id, action });
  await (action === "install" || action === "update" ? pollJobs() : reloadSettings());
});

/** The model that serves a task: the one chosen on the page, or else the active one. */
export function modelFor(task) {
  const chosen = state.recipe.models[task];
  return state.listing.models.find((model) => model.task === task && (chosen ? model.id === chosen : model.active));
}

/** Changes whenever results that are on screen would be computed differently. */
export function setupOf(task) {
  const model = modelFor(task);
  return [model?.id, model?.version, model?.path, state.settings?.enabled, state.settings?.provider];
}
