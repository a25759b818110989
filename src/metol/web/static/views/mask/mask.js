// Selecting an object, or a range of distances, in the current photo.

import { get, getPicture, post, postForPicture } from "../../api.js";
import { keyOf } from "../../cards.js";
import { byId, megabytes, showNotice, showPill, toast } from "../../dom.js";
import { addShortcuts } from "../../keys.js";
import { modelFor, setupOf } from "../../setup.js";
import { filesOf } from "../../shots.js";
import { state, watch } from "../../state.js";
import { downloadControl, downloadProblem } from "../models.js";
import { Stage } from "../stage.js";
import { Viewer, failureNotice, idleNotice } from "../viewer.js";
import { Closeup } from "./closeup.js";
import { Gestures } from "./gestures.js";
import { coverFor, drawBox, drawCrosshair, drawMark } from "./overlay.js";
import { finishOf, rangeOf, showCandidates, startPanel } from "./panel.js";
import { showSaving, startSaving } from "./saving.js";
import { historyOf, setHistory, stepsIn } from "./steps.js";

const REDUCED_SIDE = 1600;
const stage = new Stage(byId("mask-canvas"), { onDraw: draw, onMove: moved });
const closeup = new Closeup(stage, REDUCED_SIDE);
const viewer = new Viewer("mask", stage);

/**
 * The open photo: its `key` and `file`, and then its `facts` and `picture`, or a `problem`. While the server works there
 * is a `request`. The `prompts` and the `mask` are its answer to the `answered` history and the `asked` mask.
 */
let opened = {};
let gestures;

const isByDepth = () => state.masking.by === "depth";
const modelTask = () => (isByDepth() ? "depth" : "mask");
const history = () => (opened.file ? historyOf(keyOf(opened.file)) : []);
const look = () => (isByDepth() && state.masking.map ? "mask" : state.masking.look);

/** The mask that the user's choices describe: where to ask for it, and with what. */
function wantedMask() {
  const [{ masking }, photo] = [state, opened.file.id];
  if (isByDepth()) return { route: "mask/depth", body: { photo, range: masking.map ? null : rangeOf(masking) } };
  return { route: "mask", body: { photo, steps: stepsIn(history()), ...finishOf(masking) } };
}

function draw() {
  const { picture, mask, prompts, answered = [] } = opened;
  if (!picture) return;
  stage.paint(picture);
  if (mask && opened.look !== look()) Object.assign(opened, { look: look(), cover: coverFor(mask, look()) });
  if (mask) stage.paint(opened.cover);
  closeup.draw(look());
  if (isByDepth()) return;
  const all = [{ ...prompts, exclude: prompts?.excluded }, ...history().slice(answered.length), { box: gestures.box }];
  const box = all.findLast((prompt) => prompt.box)?.box;
  if (box) drawBox(stage, box);
  for (const { points = [], exclude = [] } of all) {
    for (const point of points) drawMark(stage, point, true);
    for (const point of exclude) drawMark(stage, point, false);
  }
  if (gestures.crosshair) drawCrosshair(stage, gestures.crosshair);
}

function moved() {
  viewer.showZoom();
  if (opened.picture && !opened.request) closeup.refresh(opened.file.id, opened.mask && opened.asked);
}

async function fetchPicture(mine, signal) {
  const photo = mine.file.id;
  const facts = await get("photo", { photo }, signal);
  const { bitmap } = await getPicture("mask/photo", { photo, longest: REDUCED_SIDE }, signal);
  signal.throwIfAborted();
  Object.assign(mine, { facts, picture: bitmap });
  gestures.clear();
  stage.load(facts);
  stage.fit();
  show();
}

async function fetchMask(mine, signal) {
  const [answered, asked] = [history(), wantedMask()];
  const { route, body } = asked;
  const prompts = body.steps && (await post("mask/prompts", body, signal));
  const isEmpty = prompts?.chosen === null;
  const overlay = !isEmpty && (await postForPicture(`${route}/overlay`, { ...body, longest: REDUCED_SIDE }, signal));
  signal.throwIfAborted();
  Object.assign(mine, { answered, asked, prompts, mask: overlay?.bitmap, look: null });
  closeup.forget();
}

/** Ask until the mask on screen is the wanted one. Clicks that come meanwhile join the next request. */
async function catchUp() {
  const mine = opened;
  const isBehind = () => opened === mine && JSON.stringify(wantedMask()) !== JSON.stringify(mine.asked);
  if (!mine.file || mine.request || mine.problem || !isBehind()) return;
  const { signal } = (mine.request = new AbortController());
  try {
    if (!mine.picture) await fetchPicture(mine, signal);
    while (isBehind()) await fetchMask(mine, signal);
  } catch (error) {
    if (opened === mine) takeBack(signal.aborted ? new Error("You have stopped it.") : error, signal.aborted);
  }
  mine.request = null;
  moved();
  show();
}

/** Steps that failed or were cancelled are dropped. If that does not lead back to the mask on screen, there is none. */
function takeBack(error, wasCancelled) {
  if (!isByDepth() && opened.picture && (opened.answered || !wasCancelled)) {
    setHistory(keyOf(opened.file), opened.answered ?? []);
  }
  if (JSON.stringify(wantedMask()) !== JSON.stringify(opened.asked)) opened.problem = error;
  else if (!wasCancelled) toast(error.message, "bad");
}

function step(action, prompt) {
  if (isByDepth()) return prompt && toast("By depth, the two sliders choose the distances");
  if (!opened.picture || opened.problem) return;
  if (prompt?.exclude && !stepsIn(history()).length)
    return toast("Click on the object first, and then take parts away");
  setHistory(keyOf(opened.file), [...history(), { action, ...prompt }]);
}

function installNotice() {
  if (modelFor(modelTask())?.place) return null;
  const offers = state.listing.models.filter(({ task }) => task === modelTask());
  const model = modelFor(modelTask()) ?? offers.find(({ origin }) => origin === "built") ?? offers[0];
  const title = `${isByDepth() ? "Depth" : "Masking"} needs a model`;
  if (!model) {
    const text =
      "Metol comes with none. Install one with “metol models install”, as the manual's page on depth describes.";
    return { title, text };
  }
  const size = model.size ? `${megabytes(model.size)}, ` : "";
  const text = `${model.name} (${size}${model.licence}) is downloaded once, and then runs on this machine.`;
  return { title, text: downloadProblem(model) ?? text, action: downloadControl(model) };
}

function notice() {
  if (opened.problem)
    return failureNotice("This photo has not been masked", opened.problem, () => follow({ afresh: true }));
  return opened.picture ? null : { busy: true, title: `Opening ${opened.file.name}…` };
}

function status() {
  const { request, asked, mask, prompts } = opened;
  if (request) return [asked ? "Selecting…" : "Studying the photo…", true, () => opened.request?.abort()];
  if (prompts?.is_guess) return ["This photo has no clear subject, so this is a guess"];
  return [mask ? null : "Click on what you want to select"];
}

function show() {
  if (state.view !== "mask") return;
  const [covering, steps] = [idleNotice() ?? installNotice() ?? notice(), stepsIn(history())];
  showNotice(byId("mask-notice"), covering);
  showPill(byId("mask-status"), ...(covering ? [null] : status()));
  viewer.showPhoto(opened.file, opened.facts);
  showCandidates(opened.prompts, !opened.request, (candidate) => step("choose", { candidate }));
  byId("drag-gesture").textContent = opened.prompts?.takes_boxes === false ? "Pan" : "Draw a box";
  byId("find-subject").disabled = Boolean(covering) || history().at(-1)?.action === "find_subject";
  byId("undo").disabled = !history().length;
  byId("reset").disabled = !steps.length;
  showSaving({ file: opened.file, steps, canSave: !covering && (isByDepth() || steps.length > 0) });
  stage.drawNow();
  stage.canvas.setAttribute("aria-busy", Boolean(opened.request || covering?.busy));
}

/** Bring the view in line with the current photo, the user's choices and the settings. */
function follow({ afresh = false } = {}) {
  if (state.view !== "mask") return;
  const shot = idleNotice() || installNotice() ? null : state.current;
  const file = shot && (filesOf(shot).find(({ id }) => id === state.input) ?? shot);
  const key = file && JSON.stringify([keyOf(file), setupOf(modelTask()), state.settings.threads]);
  if (afresh || key !== opened.key) {
    opened.request?.abort();
    closeup.forget();
    opened = { key, file };
  }
  catchUp();
  show();
}

export function startMask() {
  gestures = new Gestures(stage, {
    onPrompt: (prompt) => step("add", prompt),
    takesBoxes: () => !isByDepth() && (opened.prompts?.takes_boxes ?? true),
  });
  byId("mask-notice").onclick = () => {
    if (opened.request && !opened.picture) toast("The photo is still opening. Click again once you see it.");
  };
  byId("find-subject").onclick = () => step("find_subject");
  byId("undo").onclick = () => isByDepth() || setHistory(keyOf(opened.file), history().slice(0, -1));
  byId("reset").onclick = () => step("reset");
  addShortcuts(
    "Mask",
    ["mask"],
    [
      [["A"], "Select the subject", () => byId("find-subject").click()],
      [["U", "Ctrl+Z"], "Undo", () => byId("undo").click()],
      [["Delete"], "Reset", () => byId("reset").click()],
    ],
  );
  startPanel();
  startSaving();
  const causes = ["view", "folder", "current", "masking", "maskSteps", "settings", "settingsProblem", "listing"];
  watch([...causes, "downloads", "batches"], follow);
}
