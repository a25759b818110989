// Running the selection as a batch, and watching it.

import { post } from "../api.js";
import { checkbox, chooser, numberField } from "../controls.js";
import { button, byId, counted, element, fill, showNotice, tag, telling } from "../dom.js";
import { cancelJob, isActive, pollJobs, resumeBatch, startBatch } from "../jobs.js";
import { addShortcuts } from "../keys.js";
import { describe, presetOf } from "../orders.js";
import { batchInputs, hasBeenThrough, selectedShots } from "../shots.js";
import { state, update, updateRecipe, watch } from "../state.js";
import { stepsOf, titleOf } from "../tasks.js";
import { RATINGS } from "./filterbar.js";
import { recipePanel } from "./recipe.js";

const STATES = {
  waiting: ["Waiting", ""],
  running: ["Running", "lively"],
  done: ["Finished", "good"],
  cancelled: ["Cancelled", ""],
  failed: ["Failed", "bad"],
};
/** By job. Cards are changed in place, so that focus and scrolling survive each poll. */
const cards = new Map();

function timeLeft(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 55) return `${Math.max(1, Math.round(seconds))} s left`;
  return minutes < 60 ? `${minutes} min left` : `${Math.floor(minutes / 60)} h ${minutes % 60} min left`;
}

function summary(job) {
  const { done = 0, skipped, failed } = job.counts ?? {};
  const parts = [`${done} of ${job.total} saved`, skipped && `${skipped} skipped`, failed && `${failed} failed`];
  if (job.state === "running" && job.compiling) {
    parts.push("Compiling the model for this machine, once. It can take many minutes");
  } else if (job.state === "running") {
    parts.push(typeof job.seconds_left === "number" ? timeLeft(job.seconds_left) : "Estimating the time…", job.current);
  }
  return parts.filter(Boolean).join(" · ");
}

function outcomeLines({ error, problems = [], results = [], counts = {} }) {
  const line = (label, tone, text) => element("li", {}, tag(label, tone), element("span", {}, text));
  const reasons = (wanted) => problems.filter(({ status }) => status === wanted).map(({ reason }) => reason);
  return [
    error && line("Error", "bad", error),
    ...reasons("failed").map((reason) => line("Failed", "bad", reason)),
    ...reasons("warning").map((reason) => line("Warning", "lively", reason)),
    ...results.toReversed().map((name) => line("Saved", "good", name)),
    counts.done > results.length && line("Saved", "good", `and ${counts.done - results.length} more`),
    ...reasons("skipped").map((reason) => line("Skipped", "", reason)),
  ];
}

function makeCard({ id, recipe, model_names: models, total, first }) {
  const verbs = stepsOf(recipe).map(({ title }, index) => (index ? title.toLowerCase() : title));
  const title = `${verbs.join(" and ")} ${total === 1 ? first : counted(total, "photo")}`;
  const settings = element("p", { className: "hint" }, [...models, ...describe(recipe)].join(" · "));
  const parts = {
    state: element("span"),
    cancel: button("Cancel", () => cancelJob(id)),
    resume: button("Resume", () => resumeBatch(id)),
    progress: element("progress", { value: 0, "aria-label": title }),
    summary: element("p", { className: "muted" }),
    outcomes: element("ul", { "aria-label": "Outcomes" }),
  };
  const header = element(
    "header",
    {},
    element("b", { className: "name" }, title),
    element("span", { className: "gap" }),
    parts.state,
    parts.cancel,
    parts.resume,
  );
  const body = [header, settings, parts.progress, parts.summary, parts.outcomes];
  const root = element("li", { className: "card batch" }, body);
  byId("batches").prepend(root);
  return { root, ...parts };
}

function stateTag(job) {
  if (job.stopping && isActive(job)) return tag("Stopping…");
  if (job.state === "done" && job.counts?.failed) return tag("Finished with failures", "bad");
  return tag(...STATES[job.state]);
}

function showCard(job) {
  if (!cards.has(job.id)) cards.set(job.id, makeCard(job));
  const card = cards.get(job.id);
  fill(card.state, stateTag(job));
  card.cancel.hidden = card.progress.hidden = !isActive(job);
  card.cancel.disabled = job.stopping;
  card.resume.hidden = job.state !== "cancelled";
  card.progress.value = job.share ?? 0;
  card.summary.textContent = summary(job);
  const outcomes = JSON.stringify([job.counts, job.error]);
  if (outcomes !== card.shownOutcomes) fill(card.outcomes, outcomeLines(job));
  card.shownOutcomes = outcomes;
  card.outcomes.hidden = !card.outcomes.firstChild;
}

/** A result whose source is gone has a card of its own, but is not put through its task again. */
function inputs() {
  return selectedShots()
    .flatMap(batchInputs)
    .filter((file) => !hasBeenThrough(file, state.recipe.task));
}

function showRun() {
  if (state.view !== "queue") return;
  const [count, shots] = [inputs().length, selectedShots().length];
  const files = count > shots ? ` (${count.toLocaleString("en")} files)` : "";
  const label = `${titleOf(state.recipe.task)} ${counted(Math.min(count, shots), "photo")}${files}`;
  byId("run").textContent = count ? label : shots ? "These are results already" : "No photos selected";
  byId("run").disabled = !count || !state.settings?.enabled;
  const text = shots ? "Check the options, and start the batch." : "Select some photos, and run them all here.";
  const action = !shots && button("Go to Photos", () => update({ view: "photos" }), { className: "primary" });
  showNotice(byId("queue-notice"), state.batches.length ? null : { title: "Nothing in the queue", text, action });
}

function show() {
  const { batches } = state;
  for (const [id, card] of cards) {
    if (batches.some((job) => job.id === id)) continue;
    card.root.remove();
    cards.delete(id);
  }
  batches.forEach(showCard);
  const running = batches.find(isActive);
  byId("queue-badge").hidden = !running;
  byId("queue-badge").textContent = running ? `${Math.round(100 * (running.share ?? 0))}%` : "";
  byId("clear-batches").disabled = batches.every(isActive);
}

function startFilters() {
  const pairs = checkbox("The raw of a RAW+JPEG pair", (checked) => updateRecipe({ prefer_raw: checked }));
  const isoRange = { min: 0, max: 1e7, step: 100, placeholder: "Any" };
  const iso = numberField("From ISO", isoRange, (least) => updateRecipe({ min_iso: least }));
  const rating = chooser("Rated", (least) => updateRecipe({ min_rating: least === "" ? null : Number(least) }));
  const showFilters = () => {
    pairs.show(state.recipe.prefer_raw);
    iso.show(state.recipe.min_iso);
    rating.show(state.recipe.min_rating ?? "", [["", "Any"], ...RATINGS]);
  };
  byId("queue-filters").append(pairs, iso, rating);
  watch(["recipe"], showFilters);
  showFilters();
}

export function startQueue() {
  recipePanel(byId("queue-recipe"), () => ({ raw: true, developed: true }));
  startFilters();
  watch(["batches"], show);
  watch(["view", "batches", "photos", "selected", "recipe", "settings"], showRun);
  byId("run").onclick = () => startBatch(inputs(), { ...presetOf(state.recipe), subfolder: state.recipe.subfolder });
  byId("clear-batches").onclick = telling(async () => {
    await post("batches/clear");
    await pollJobs();
  });
  addShortcuts("Queue", ["queue"], [[["Ctrl+Enter"], "Start the batch", () => byId("run").click()]]);
  show();
}
