// Before and after, for the current photo.

import { get } from "../../api.js";
import { keyOf, withCard } from "../../cards.js";
import { followPointer } from "../../controls.js";
import { byId, clamp, element, showNotice, showPill } from "../../dom.js";
import { ARROWS, SHIFT_ARROWS, addShortcuts } from "../../keys.js";
import { openPhoto } from "../../opening.js";
import { inputOf, savedOf, sourceOf } from "../../shots.js";
import { state, updateRecipe, watch } from "../../state.js";
import { TASKS } from "../../tasks.js";
import { recipePanel } from "../recipe.js";
import { Stage } from "../stage.js";
import { Viewer, failureNotice, idleNotice } from "../viewer.js";
import { previewOf, savedComparison, whyNotAgain } from "./comparisons.js";
import { Navigator } from "./navigator.js";
import { Patches } from "./patches.js";
import { showSaving, startSaving } from "./saving.js";
import { chooseNextVersion, madeWith, versionChooser } from "./versions.js";

const [canvas, divider] = ["restore-canvas", "divider"].map(byId);
const stage = new Stage(canvas, { onDraw: draw, onMove: moved });
const versions = versionChooser();
const viewer = new Viewer("restore", stage, versions);
const map = new Navigator(byId("navigator"), stage);

/** The source: its `key` and `file`, and then its `facts`, `overview` and `noise`, or a `problem`. */
let opened = {};
/** What it is compared with: a `key` and any `saved` result, and then the `patches` or a `problem`. */
let compared = {};
let split = 50;
let showsOnlyBefore = false;
let showRecipe;

function draw(pen) {
  const { patches, saved } = compared;
  const overview = patches && !saved?.record.Crop && opened.overview;
  map.draw(overview);
  if (!patches) return;
  if (overview && !patches.isOpaque) pen.drawImage(overview, ...stage.frameOf());
  patches.drawBefore();
  if (showsOnlyBefore || !patches.showsResult) return;
  pen.save();
  pen.beginPath();
  pen.rect(Math.round((canvas.width * split) / 100), 0, canvas.width, canvas.height);
  pen.clip();
  patches.drawAfter();
  pen.restore();
}

function moved() {
  viewer.showZoom();
  compared.patches?.refresh();
}

function setSplit(share) {
  split = clamp(share, 0, 100);
  divider.style.left = `${split}%`;
  divider.setAttribute("aria-valuenow", Math.round(split));
  stage.redraw();
}

function notice() {
  const retry = () => follow({ afresh: true });
  if (opened.problem) return failureNotice("This photo cannot be opened", opened.problem, retry);
  const problem = compared.problem ?? compared.patches?.problem;
  if (problem)
    return failureNotice(compared.saved ? "This result cannot be shown" : "The preview failed", problem, retry);
  return compared.patches ? null : { busy: true, title: `Opening ${(compared.saved ?? opened.file).name}…` };
}

function status() {
  const { patches, saved } = compared;
  if (!patches) return [null];
  if (!patches.result) return [whyNotAgain(opened.file, opened.facts)];
  if (showsOnlyBefore) return ["Before"];
  if (!patches.showsResult) return ["Zoom in to see the enlargement"];
  const { done, count } = patches.progress;
  if (done === count) return [null];
  const verb = saved ? "Reading" : TASKS[state.recipe.task].doing;
  return [count > 2 ? `${verb}… ${Math.round((100 * done) / count)}%` : `${verb}…`, true];
}

function note() {
  const { patches, saved } = compared;
  if (saved) return madeWith(saved);
  if (!patches?.provider) return "";
  const caveat = patches.exact
    ? ""
    : " This model weighs the whole photo, so the file can differ a little from the preview.";
  return `${patches.resultSize.width} × ${patches.resultSize.height}, computed with ${patches.provider}.${caveat}`;
}

function show() {
  if (state.view !== "restore") return;
  const [covering, { patches, saved }] = [idleNotice() ?? notice(), compared];
  showNotice(byId("restore-notice"), covering);
  showPill(byId("restore-status"), ...status());
  viewer.showPhoto(opened.file, opened.facts, opened.noise);
  versions.show(opened.file && state.current);
  divider.hidden = Boolean(covering) || showsOnlyBefore || !patches?.showsResult;
  divider.querySelector(".after").textContent = saved ? "Saved" : "After";
  byId("restore-note").textContent = note();
  showSaving(covering ? {} : { ...opened, saved });
  const busy = Boolean(covering ? covering.busy : patches.busy);
  if (busy) stage.redraw();
  else stage.drawNow();
  canvas.setAttribute("aria-busy", busy);
  // Measured last, so that it does not slow the first picture.
  if (!busy && opened.facts && !opened.measuring) opened.measuring = measure(opened);
}

async function measure(mine) {
  mine.noise = await get("noise", { photo: mine.file.id }).catch(() => null);
  show();
}

async function open(key, file) {
  compared.patches?.close();
  compared = {};
  const mine = (opened = { key, file });
  if (!file) return;
  withCard(file, canvas, ({ thumbnail }) => {
    const onload = ({ target }) => {
      mine.overview = target;
      stage.redraw();
    };
    if (thumbnail) element("img", { src: thumbnail, onload });
  });
  try {
    mine.facts = await openPhoto(file);
  } catch (error) {
    mine.problem = error;
  }
  if (opened !== mine) return;
  showRecipe();
  follow();
}

async function layOut(key, saved, layout) {
  compared.patches?.close();
  const mine = (compared = { key, saved });
  const made = await layout().catch((error) => void (mine.problem = error));
  if (compared !== mine) return;
  if (made) {
    const scale = made.resultSize.width / made.size.width;
    // The percentage stays: 100% goes on meaning one pixel of the result for each on screen.
    stage.zoom = stage.zoom === stage.actualZoom ? scale : (stage.zoom * scale) / stage.actualZoom;
    stage.actualZoom = scale;
    stage.load(made.size);
    mine.patches = new Patches(stage, made, show);
  }
  follow();
}

function compare(saved) {
  const { file, facts } = opened;
  const { key, layout, result, strength } = saved ? savedComparison(saved, file, facts) : previewOf(file, facts);
  if (key !== compared.key) layOut(key, saved, layout);
  compared.saved = saved;
  compared.patches?.show(result, strength);
}

/** Bring the view in line with the current photo, the recipe and the settings. */
function follow({ afresh = false } = {}) {
  if (state.view !== "restore") return compared.patches?.stop();
  const shot = idleNotice() ? null : state.current;
  const saved = shot && savedOf(shot);
  const file = shot && (saved ? sourceOf(shot, saved) : inputOf(shot));
  const key = file && keyOf(file);
  if (afresh || key !== opened.key) open(key, file);
  opened.file = file;
  if (opened.facts) compare(saved);
  show();
}

function showOnlyBefore(wanted) {
  showsOnlyBefore = wanted;
  show();
}

function listenToPointer() {
  let last;
  followPointer(canvas, (event) => {
    if (event.type === "pointermove") stage.panBy(event.clientX - last.clientX, event.clientY - last.clientY);
    last = event;
  });
  canvas.ondblclick = (event) => stage.toggleZoom(stage.placeOf(event));
  followPointer(divider, ({ clientX }) => {
    const bounds = canvas.getBoundingClientRect();
    setSplit((100 * (clientX - bounds.left)) / bounds.width);
  });
}

function listenToKeys() {
  divider.onkeydown = (event) => {
    const step = { ArrowLeft: -2, ArrowRight: 2, Home: -100, End: 100 }[event.key];
    if (!step) return;
    event.preventDefault();
    setSplit(split + step * (event.shiftKey ? 5 : 1));
  };
  const nudge = ({ key }) => updateRecipe({ strength: clamp(state.recipe.strength + (key === "[" ? -5 : 5), 0, 100) });
  addShortcuts(
    "Restore",
    ["restore"],
    [
      [["B"], "Hold to see only the source", () => showOnlyBefore(true)],
      [["C"], "Next preview or saved result", chooseNextVersion],
      [["[", "]"], "Less or more strength", nudge],
      [["D", "U"], "Denoise or upscale", ({ key }) => updateRecipe({ task: /d/i.test(key) ? "denoise" : "upscale" })],
      [SHIFT_ARROWS, "Pan", ({ key }) => stage.panBy(...ARROWS[key].map((step) => -160 * step))],
    ],
  );
  addEventListener("keyup", ({ key }) => /^b$/i.test(key) && showOnlyBefore(false));
  addEventListener("blur", () => showOnlyBefore(false));
}

export function startRestore() {
  showRecipe = recipePanel(byId("restore-recipe"), () => ({ raw: opened.facts?.raw, developed: !opened.facts?.raw }));
  watch(["view", "folder", "current", "input", "result", "recipe", "settings", "settingsProblem", "listing"], follow);
  watch(["batches"], show);
  setSplit(split);
  listenToPointer();
  listenToKeys();
  startSaving();
}
