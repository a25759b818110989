// The Save button of Restore. Saving is a batch of one photo.

import { byId, toast } from "../../dom.js";
import { cancelJob, jobFor, startBatch } from "../../jobs.js";
import { addShortcuts } from "../../keys.js";
import { presetOf } from "../../orders.js";
import { state, update } from "../../state.js";
import { whyNotAgain } from "./comparisons.js";

/** The open `file` with its `facts`, and the `saved` result if one is shown. Empty while the view is covered. */
let shown = {};

export function showSaving(now) {
  shown = now;
  const job = now.file && jobFor(now.file);
  const saving = job?.state === "waiting" ? "Waiting in the queue…" : `Saving… ${Math.round(100 * (job?.share ?? 0))}%`;
  byId("save").textContent = job ? saving : "Save";
  byId("save").disabled = Boolean(!now.file || job || whyNotAgain(now.file, now.facts));
  byId("save").hidden = Boolean(now.saved);
  byId("to-preview").hidden = !now.saved;
  byId("cancel-save").hidden = !job;
}

function save() {
  const { file, facts, saved } = shown;
  if (!file || jobFor(file)) return;
  const objection = saved ? `${saved.name} is saved already` : whyNotAgain(file, facts);
  if (objection) return toast(objection);
  const { recipe } = state;
  startBatch([file], { ...presetOf(recipe), min_iso: null, min_rating: null, subfolder: recipe.subfolder });
}

export function startSaving() {
  byId("save").onclick = save;
  byId("cancel-save").onclick = () => cancelJob(jobFor(shown.file).id);
  byId("to-preview").onclick = () => update({ result: null });
  addShortcuts("Restore", ["restore"], [[["S", "Ctrl+S"], "Save", save]]);
}
