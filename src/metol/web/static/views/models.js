// The list of models, and the control that downloads one.

import { button, element, fill, megabytes, tag } from "../dom.js";
import { actOnModel, cancelJob, isActive } from "../jobs.js";
import { state } from "../state.js";
import { TASKS, titleOf } from "../tasks.js";

const PLACES = { "built-in": "Comes with Metol", darktable: "From darktable's folder", user: "From your folder" };
/** By job. A bar lives as long as its download, so that a press on its button is never lost to a redraw. */
const bars = new Map();

const latestDownload = (model) => state.downloads.findLast((job) => job.model === model.id);

export function downloadProblem(model) {
  return latestDownload(model)?.error;
}

function downloadBar(job) {
  if (!bars.has(job.id)) {
    const progress = element("progress", { value: 0, "aria-label": `Download of ${job.name}` });
    const cancel = button("Cancel", () => cancelJob(job.id));
    bars.set(job.id, element("div", { className: "download" }, element("span"), progress, cancel));
  }
  const [text, progress, cancel] = bars.get(job.id).children;
  const { done_bytes: done, total_bytes: total } = job;
  const waiting = job.state === "waiting" ? "Waiting…" : "Connecting…";
  text.textContent = !total ? waiting : done < total ? `${megabytes(done)} of ${megabytes(total)}` : "Preparing…";
  progress.value = total ? done / total : 0;
  cancel.disabled = job.stopping;
  return bars.get(job.id);
}

/** Changes when the rows have to be made again, and not while a download only advances. */
export function downloadsKey() {
  state.downloads.filter(isActive).forEach(downloadBar);
  return state.downloads.map((job) => `${job.id} ${isActive(job)}`).join();
}

function actionButton(label, model, action, properties = {}) {
  const named = { "aria-label": `${label} ${model.name}`, ...properties };
  return button(label, () => actOnModel(model.id, action), named);
}

/** A button to install or update a model, or the progress of doing so. Null if it is up to date. */
export function downloadControl(model, className = "primary") {
  const job = latestDownload(model);
  if (job && isActive(job)) return downloadBar(job);
  if (model.state === "installed") return null;
  const { downloads } = state.settings;
  const properties = { className, disabled: !downloads, title: downloads ? "" : "Downloads are off" };
  const action = model.state === "update available" ? "update" : "install";
  return actionButton(model.place ? "Update" : "Install", model, action, properties);
}

/** The first press only asks, since a model can take long to fetch again. */
function removeButton(model) {
  const asks = button("Remove", null, { "aria-label": `Remove ${model.name}` });
  asks.onclick = () => {
    const confirm = actionButton("Really remove", model, "remove", {
      className: "bad",
      onblur: () => setTimeout(() => confirm.replaceWith(asks), 5000),
    });
    asks.replaceWith(confirm);
    confirm.focus();
  };
  return asks;
}

function modelRow(model) {
  const { name, version, latest_version: latest, licence, size, place, active, description } = model;
  const facts = [(version ?? latest) && `Version ${version ?? latest}`, `Licence: ${licence || "not stated"}`];
  facts.push(size && megabytes(size), PLACES[place]);
  const problem = downloadProblem(model);
  const text = element(
    "div",
    {},
    element("b", {}, name),
    active && tag("Active", "good"),
    model.state === "update available" && tag(`${latest} is available`, "lively"),
    model.state === "update required" && tag("Update required", "bad"),
    description && element("small", {}, description),
    element("small", {}, facts.filter(Boolean).join(" · ")),
    problem && element("small", { className: "bad", role: "alert" }, problem),
  );
  const activate = place && !active && actionButton("Activate", model, "activate");
  const actions = [downloadControl(model, ""), activate, place === "own" && removeButton(model)];
  return element("div", { className: "setting", "data-model": model.id }, text, actions);
}

export function showModels(host) {
  if (!state.settings.enabled)
    return fill(host, element("p", { className: "muted" }, "Models are listed while Metol is on."));
  const { models, problems, failed_checks: failedChecks } = state.listing;
  const tasks = new Set([...Object.keys(TASKS), ...models.map(({ task }) => task)]);
  const groups = [...tasks]
    .filter((task) => models.some((model) => model.task === task))
    .flatMap((task) => [
      element("h3", {}, titleOf(task)),
      element("div", { className: "card" }, models.filter((model) => model.task === task).map(modelRow)),
    ]);
  fill(
    host,
    [...failedChecks, ...problems].map((line) => element("p", { className: "bad" }, line)),
    groups,
  );
}
