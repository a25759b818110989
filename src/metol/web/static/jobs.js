// Follows batches and downloads for as long as any is under way.

import { get, post } from "./api.js";
import { counted, telling, toast } from "./dom.js";
import { openFolder } from "./folder.js";
import { reloadSettings } from "./setup.js";
import { state, update } from "./state.js";

const POLL_MILLISECONDS = 350;
const RETRY_MILLISECONDS = 2000;
let timer;
let polling = Promise.resolve();
let announced = null;

export const isActive = (job) => job.state === "waiting" || job.state === "running";
const isAnyActive = () => [...state.batches, ...state.downloads].some(isActive);

/** Polls take turns, so that an old answer never replaces a newer one. */
export function pollJobs() {
  polling = polling.then(pollOnce).catch(() => {
    // A batch outlasts a lost answer, as when a laptop sleeps.
    if (isAnyActive() && state.connection !== "refused") timer = setTimeout(pollJobs, RETRY_MILLISECONDS);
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
  const warnings = problems.filter(({ status }) => status === "warning").map(({ reason }) => reason);
  if (error) toast(error, "bad");
  else if (total === 1 && !counts.done && problems.length) toast(problems[0].reason, counts.failed ? "bad" : "");
  else if (total === 1) toast([`Saved ${results[0]}`, ...warnings].join(". "), warnings.length ? "lively" : "");
  else if (counts.failed) toast(`${counted(counts.failed, "photo")} failed. The queue says why.`, "bad");
  else toast(`Saved ${counted(counts.done ?? 0, "photo")}${warnings.length ? ". The queue shows warnings." : ""}`);
}

function announceDownload({ state: end, name, action }) {
  if (end === "done") toast(`${action === "update" ? "Updated" : "Installed"} ${name}`);
}

/** The batch that is saving just this file, if one is under way. */
export const jobFor = (file) =>
  state.batches.find((job) => isActive(job) && job.total === 1 && job.first_id === file.id);

const ordersOnTheirWay = new Set();

/** The same order again, before the first is in the queue, is a slip of the finger. */
const order = telling(async (route, body) => {
  const key = JSON.stringify([route, body]);
  if (ordersOnTheirWay.has(key)) return;
  ordersOnTheirWay.add(key);
  await post(route, body)
    .then(pollJobs)
    .finally(() => ordersOnTheirWay.delete(key));
});

export const startBatch = (files, recipe) => order("batches", { ...recipe, photos: files.map(({ id }) => id) });
export const resumeBatch = (id) => order(`batches/${id}/resume`);

export const cancelJob = telling(async (id) => {
  await post(`jobs/${id}/cancel`);
  await pollJobs();
});

export const actOnModel = telling(async (id, action) => {
  await post("models", { id, action });
  await (action === "install" || action === "update" ? pollJobs() : reloadSettings());
});
