// What Restore and Mask have in common: the bar above the photo, the strip below it, and their empty states.

import { withCard } from "../cards.js";
import { button, byId, clamp, element, fill } from "../dom.js";
import { addShortcuts } from "../keys.js";
import { state, stepPhoto, update, watch } from "../state.js";

const STRIP_PITCH = 90;
const stages = {};

export class Viewer {
  #name = element("b", { className: "name" });
  #facts = element("span", { className: "muted" });
  #zoom = element("span", { className: "zoom", role: "status", "aria-label": "Zoom" });

  /** `control` stands in the bar, after the name. */
  constructor(view, stage, control = null) {
    Object.assign(this, { view, stage, strip: byId(`${view}-strip`) });
    stages[view] = stage;
    const quiet = (label, action, more) => button(label, action, { className: "quiet", ...more });
    this.fit = quiet("Fit", () => stage.fit());
    this.actual = quiet("100%", () => stage.zoomTo(stage.actualZoom));
    this.zoomControls = [
      quiet("−", () => stage.zoomStep(-1), { "aria-label": "Zoom out", className: "quiet repeats" }),
      this.#zoom,
      quiet("+", () => stage.zoomStep(1), { "aria-label": "Zoom in", className: "quiet repeats" }),
      this.fit,
      this.actual,
    ];
    const zooming = element("span", { className: "zooming" }, this.zoomControls);
    fill(byId(`${view}-bar`), this.#name, this.#facts, control, zooming);
    watch(["photos", "current"], () => this.#showStrip());
    new ResizeObserver(() => this.#showStrip()).observe(byId(`${view}-bar`));
  }

  /** `facts` is null until the photo is open. */
  showPhoto(photo, facts, noise) {
    this.#name.textContent = photo?.name ?? "";
    const level = noise && `Noise ${noise.level.toFixed(1)}${noise.is_certain ? "" : ", uncertain"}`;
    const parts = facts ? [`${facts.width} × ${facts.height}`, facts.raw && "Raw", level] : [];
    this.#facts.textContent = parts.filter(Boolean).join(" · ");
    for (const control of this.zoomControls) control.hidden = !facts;
  }

  showZoom() {
    const { zoom, actualZoom, fitted } = this.stage;
    this.#zoom.textContent = `${Math.round((100 * zoom) / actualZoom)}%`;
    this.fit.setAttribute("aria-pressed", fitted);
    this.actual.setAttribute("aria-pressed", !fitted && zoom === actualZoom);
  }

  #showStrip() {
    if (state.view !== this.view) return;
    const hadFocus = this.strip.contains(document.activeElement);
    const count = Math.floor(byId(`${this.view}-bar`).clientWidth / STRIP_PITCH);
    const centred = state.photos.indexOf(state.current) - Math.floor(count / 2);
    const first = clamp(centred, 0, Math.max(0, state.photos.length - count));
    fill(this.strip, state.photos.slice(first, first + count).map(stripFrame));
    if (hadFocus) this.strip.querySelector("[aria-current=true]")?.focus();
  }
}

function stripFrame(photo) {
  const current = photo === state.current;
  const marks = { title: photo.name, "aria-label": photo.name, "aria-current": current, tabIndex: current ? 0 : -1 };
  const frame = button("", () => update({ current: photo }), marks);
  withCard(photo, frame, ({ thumbnail }) => {
    fill(frame, thumbnail ? element("img", { src: thumbnail, alt: "", draggable: false }) : "!");
  });
  return frame;
}

/** Why a view has nothing to work on, if that is so. */
export function idleNotice() {
  const goTo = (view, label) => button(label, () => update({ view }), { className: "primary" });
  if (state.settingsProblem) return { alarm: true, title: "The settings cannot be read", text: state.settingsProblem };
  if (!state.folder || !state.settings) return { busy: true, title: "Starting…" };
  if (!state.settings.enabled) {
    return { title: "Metol is switched off", text: "No model runs.", action: goTo("settings", "Open Settings") };
  }
  if (state.current) return null;
  return { title: "No photo is open", text: "Pick one, or drop one here.", action: goTo("photos", "Go to Photos") };
}

export function failureNotice(title, error, retry) {
  return { alarm: true, title, text: error.message, action: button("Try again", retry) };
}

export function addViewerShortcuts() {
  const stage = () => stages[state.view];
  addShortcuts(
    "Restore and Mask",
    ["restore", "mask"],
    [
      [["ArrowLeft", "ArrowRight"], "Previous or next photo", ({ key }) => stepPhoto(key === "ArrowLeft" ? -1 : 1)],
      [["Z"], "Fit, or 100%", () => stage().toggleZoom()],
      [["-", "+", "="], "Zoom out or in", ({ key }) => stage().zoomStep(key === "-" ? -1 : 1)],
      [["Escape"], "Back to Photos", () => update({ view: "photos" })],
    ],
  );
}
