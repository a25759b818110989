// Saves masks, cut-outs and depth maps. Those by depth are batches of one photo, as they are for the command.

import { post } from "../../api.js";
import { byId, telling, toast } from "../../dom.js";
import { openFolder } from "../../folder.js";
import { cancelJob, jobFor, startBatch } from "../../jobs.js";
import { addShortcuts } from "../../keys.js";
import { state } from "../../state.js";
import { finishOf, rangeOf } from "./panel.js";

/** The open `file`, its `steps`, and whether it `canSave`. */
let shown = {};
let isSaving = false;

export function showSaving(now = shown) {
  shown = now;
  const job = now.file && state.masking.by === "depth" && jobFor(now.file);
  for (const id of ["save-mask", "save-cutout", "save-depth"])
    byId(id).disabled = Boolean(!now.canSave || isSaving || job);
  byId("mask-note").textContent = job?.state === "waiting" ? "Waiting in the queue…" : job || isSaving ? "Saving…" : "";
  byId("cancel-depth").hidden = !job;
}

const saveSelection = telling(async (kind) => {
  const { masking } = state;
  const mask = { photo: shown.file.id, steps: shown.steps, ...finishOf(masking), for_darktable: masking.unrotated };
  isSaving = true;
  showSaving();
  try {
    const { name, is_new: isNew } = await post("mask/save", { kind, ...mask });
    toast(isNew ? `Saved ${name}` : `${name} is saved already`);
  } finally {
    isSaving = false;
    showSaving();
  }
  await openFolder();
});

const saveDepth = (range) => startBatch([shown.file], { task: "depth", range });

export function startSaving() {
  byId("save-mask").onclick = () =>
    state.masking.by === "depth" ? saveDepth(rangeOf(state.masking)) : saveSelection("mask");
  byId("save-cutout").onclick = () => saveSelection("cutout");
  byId("save-depth").onclick = () => saveDepth(null);
  byId("cancel-depth").onclick = () => cancelJob(jobFor(shown.file).id);
  addShortcuts("Mask", ["mask"], [[["S", "Ctrl+S"], "Save the mask", () => byId("save-mask").click()]]);
}
