// Selecting an object in the current photo.

import { get, getPicture, post } from "../api.js";
import { keyOf } from "../cards.js";
import { segments, slider } from "../controls.js";
import { byId, element, fill, megabytes, showNotice, showPill, toast } from "../dom.js";
import { openFolder } from "../folder.js";
import { addShortcuts } from "../keys.js";
import { modelFor, setupOf } from "../setup.js";
import { state, watch } from "../state.js";
import { Closeup } from "./closeup.js";
import { Gestures } from "./gestures.js";
import { downloadControl, downloadProblem } from "./models.js";
import { coverFor, drawBox, drawCrosshair, drawMark } from "./overlay.js";
import { Stage } from "./stage.js";
import { Viewer, failureNotice, idleNotice } from "./viewer.js";

const REDUCED_SIDE = 1600;
const LOOKS = [
  ["veil", "Overlay"],
  ["mask", "Mask"],
  ["cutout", "Cut-out"],
];
const stage = new Stage(byId("mask-canvas"), { onDraw: draw, onMove: moved });
const closeup = new Closeup(stage, REDUCED_SIDE);
const viewer = new Viewer("mask", stage);
const lookChooser = segments("Show", LOOKS, setLook);
const finish = { feather: 0, invert: false };

/** The open photo: its `key` and `id`, and then its `facts`, `picture`, `prompts` and `mask`, or a `problem`. */
let opened = { tasks: [] };
let look = "veil";
let gestures;

const hasMask = () => (opened.prompts?.chosen ?? null) !== null;

function draw() {
  const { picture, cover, prompts, tasks } = opened;
  if (!picture) return;
  stage.paint(picture);
  if (cover) stage.paint(cover);
  closeup.draw(look);
  const unanswered = tasks.map(({ prompt }) => prompt ?? {});
  const all = [{ ...prompts, exclude: prompts?.excluded }, ...unanswered, { box: gestures.box }];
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
  if (opened.picture && !opened.tasks.length) closeup.refresh(opened.id, hasMask() ? finish : null);
}

function setLook(chosen) {
  look = chosen;
  lookChooser.show(look);
  opened.cover = opened.mask && coverFor(opened.mask, look);
  stage.redraw();
}

/** Requests run in the order of the user's actions, and clicks that come early wait their turn. */
async function enqueue(task) {
  const mine = opened;
  if (mine.tasks.push(task) > 1) return show();
  while (mine.tasks.length) {
    show();
    const [next] = mine.tasks;
    if (opened === mine || next.lasting) await next.run(mine).catch((error) => toast(error.message, "bad"));
    mine.tasks.shift();
  }
  moved();
  show();
}

async function fetchMask(mine) {
  const query = { photo: mine.id, longest: REDUCED_SIDE, ...finish };
  mine.mask = mine.prompts.chosen === null ? null : (await getPicture("mask/overlay", query)).bitmap;
  closeup.forget();
  mine.cover = mine.mask && coverFor(mine.mask, look);
}

function step(action, prompt) {
  if (!opened.picture || opened.problem) return;
  const hasStarted = hasMask() || opened.tasks.some((task) => task.prompt);
  if (prompt?.exclude && !hasStarted) return toast("Click on the object first, and then take parts away");
  const run = async (mine) => {
    mine.prompts = await post("mask/step", { photo: mine.id, action, ...prompt });
    await fetchMask(mine);
  };
  enqueue({ prompt, run });
}

function changeFinish(changes) {
  Object.assign(finish, changes);
  // One that has not started yet will use the newest values.
  if (hasMask() && !opened.tasks.slice(1).some(({ run }) => run === fetchMask)) enqueue({ run: fetchMask });
}

function save(kind) {
  const options = { kind, ...finish, for_darktable: byId("for-darktable").checked };
  const run = async (mine) => {
    toast(`Saved ${(await post("mask/save", { photo: mine.id, ...options })).name}`);
    await openFolder();
  };
  enqueue({ run, label: "Saving…", lasting: true });
}

async function open(mine) {
  try {
    const facts = await get("photo", { photo: mine.id });
    const { bitmap } = await getPicture("mask/photo", { photo: mine.id, longest: REDUCED_SIDE });
    if (opened !== mine) return;
    Object.assign(mine, { facts, picture: bitmap });
    gestures.crosshair = null;
    stage.load(facts);
    stage.fit();
    show();
    mine.prompts = await post("mask/step", { photo: mine.id, action: "open" });
    await fetchMask(mine);
  } catch (error) {
    mine.problem = error;
    mine.tasks.length = 1;
  }
}

function installNotice() {
  if (modelFor("mask")?.place) return null;
  const offers = state.listing.models.filter(({ task }) => task === "mask");
  const model = modelFor("mask") ?? offers.find(({ origin }) => origin === "built") ?? offers[0];
  if (!model) return null;
  const size = model.size ? `${megabytes(model.size)}, ` : "";
  const text = `${model.name} (${size}${model.licence}) is downloaded once, and then runs on this machine.`;
  return { title: "Masking needs a model", text: downloadProblem(model) ?? text, action: downloadControl(model) };
}

function notice() {
  if (opened.problem)
    return failureNotice("This photo cannot be masked", opened.problem, () => follow({ afresh: true }));
  return opened.picture ? null : { busy: true, title: `Opening ${state.current.name}…` };
}

function showCandidates() {
  const host = byId("candidates");
  const { scores = [], chosen } = opened.prompts ?? {};
  if (host.scores !== scores.join()) {
    const choices = scores.map((score, index) => [index, `${"ABC"[index]} · ${Math.round(100 * score)}%`]);
    const chooser = segments("Candidates", choices, (candidate) => step("choose", { candidate }));
    fill(host, scores.length > 1 && [element("p", { className: "hint" }, "Other readings of your clicks"), chooser]);
    host.scores = scores.join();
  }
  if (!opened.tasks.length) host.lastChild?.show(chosen);
}

function show() {
  if (state.view !== "mask") return;
  const covering = idleNotice() ?? installNotice() ?? notice();
  const [task] = opened.tasks;
  const advice = covering || hasMask() ? null : "Click on what you want to select";
  showNotice(byId("mask-notice"), covering);
  showPill(byId("mask-status"), task ? (task.label ?? "Selecting…") : advice, Boolean(task));
  viewer.showPhoto(state.current, opened.facts);
  showCandidates();
  byId("drag-gesture").textContent = opened.prompts?.takes_boxes === false ? "Pan" : "Draw a box";
  byId("undo").disabled = !opened.prompts?.can_undo;
  for (const id of ["reset", "save-mask", "save-cutout"]) byId(id).disabled = !hasMask();
  stage.drawNow();
  stage.canvas.setAttribute("aria-busy", Boolean(task || covering?.busy));
}

/** Bring the view in line with the current photo and the settings. */
function follow({ afresh = false } = {}) {
  if (state.view !== "mask") return;
  const photo = idleNotice() || !modelFor("mask")?.place ? null : state.current;
  const key = photo && JSON.stringify([keyOf(photo), setupOf("mask"), state.settings.threads]);
  if (afresh || key !== opened.key) {
    closeup.forget();
    opened = { key, id: photo?.id, tasks: [] };
    if (photo) enqueue({ run: open, label: "Studying the photo…" });
  }
  show();
}

export function startMask() {
  gestures = new Gestures(stage, {
    onPrompt: (prompt) => step("add", prompt),
    takesBoxes: () => opened.prompts?.takes_boxes ?? true,
  });
  const feather = slider("Feather", { unit: " px", onMove: (pixels) => changeFinish({ feather: pixels }) });
  const invert = element("input", { type: "checkbox", onchange: () => changeFinish({ invert: invert.checked }) });
  byId("mask-finish").append(lookChooser, feather, element("label", { className: "check" }, invert, "Invert"));
  feather.show(finish.feather);
  lookChooser.show(look);
  byId("undo").onclick = () => step("undo");
  byId("reset").onclick = () => step("reset");
  byId("save-mask").onclick = () => save("mask");
  byId("save-cutout").onclick = () => save("cutout");
  addShortcuts(
    "Mask",
    ["mask"],
    [
      [["U", "Ctrl+Z"], "Undo", () => byId("undo").click()],
      [["Delete"], "Reset", () => byId("reset").click()],
      [["I"], "Invert", () => invert.click()],
      [
        ["O"],
        "Overlay, mask or cut-out",
        () => setLook(LOOKS[(LOOKS.findIndex(([name]) => name === look) + 1) % 3][0]),
      ],
      [["S", "Ctrl+S"], "Save the mask", () => byId("save-mask").click()],
    ],
  );
  watch(["view", "folder", "current", "settings", "settingsProblem", "listing", "downloads"], follow);
}
