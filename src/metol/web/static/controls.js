// Labelled controls. Each has `show(value)`, which sets it without calling back.

import { element, fill } from "./dom.js";

let radioGroups = 0;

/** `choices` are pairs of value and label. */
export function segments(label, choices, onChoose) {
  const name = `segments-${radioGroups++}`;
  const inputs = choices.map(([value]) => element("input", { type: "radio", name, onchange: () => onChoose(value) }));
  const labels = choices.map(([, text], index) => element("label", {}, inputs[index], text));
  const control = element("div", { className: "segments", role: "radiogroup", "aria-label": label }, labels);
  control.show = (chosen) => choices.forEach(([value], index) => (inputs[index].checked = value === chosen));
  return control;
}

/** `onMove` follows the thumb, and `onSettle` comes when it is let go. */
export function slider(label, { max = 100, unit = "%", onMove, onSettle }) {
  const readout = element("span", { "aria-hidden": true });
  const input = element("input", { type: "range", min: 0, max, "aria-label": label });
  const control = element("label", { className: "slider" }, label, readout, input);
  control.show = (value) => {
    input.value = value;
    readout.textContent = value + unit;
  };
  input.oninput = () => {
    control.show(input.valueAsNumber);
    onMove?.(input.valueAsNumber);
  };
  input.onchange = () => onSettle?.(input.valueAsNumber);
  return control;
}

export function chooser(label, onChoose) {
  const select = element("select", { "aria-label": label, onchange: () => onChoose(select.value) });
  const control = element("label", { className: "field" }, label, select);
  control.show = (chosen, choices) => showOptions(select, chosen, choices);
  return control;
}

export function showOptions(select, chosen, choices) {
  const listed = JSON.stringify(choices);
  // Replacing the options would close a list that is open.
  if (select.listed !== listed)
    fill(
      select,
      choices.map(([value, text]) => element("option", { value }, text)),
    );
  select.listed = listed;
  select.value = chosen;
}

/** Call `onMove` for a press on `target` and for each move until it ends. */
export function followPointer(target, onMove) {
  target.addEventListener("pointerdown", (event) => {
    target.setPointerCapture(event.pointerId);
    onMove(event);
  });
  target.addEventListener("pointermove", (event) => target.hasPointerCapture(event.pointerId) && onMove(event));
}
