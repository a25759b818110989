// Labelled controls. Each has `show(value)`, which sets it without calling back.

import { clamp, element, fill } from "./dom.js";

let radioGroups = 0;

/** `choices` are pairs of value and label. */
export function segments(label, choices, onChoose) {
  const name = `segments-${radioGroups++}`;
  const inputs = choices.map(([value]) => element("input", { type: "radio", name, onchange: () => onChoose(value) }));
  const labels = choices.map(([, text], index) => element("label", {}, inputs[index], text));
  const control = element("div", { className: "segments", role: "radiogroup", "aria-label": label }, labels);
  control.show = (chosen, offered) =>
    choices.forEach(([value], index) => {
      inputs[index].checked = value === chosen;
      labels[index].hidden = Boolean(offered && !offered.includes(value));
    });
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

export function checkbox(label, onChange) {
  const input = element("input", { type: "checkbox", onchange: () => onChange(input.checked) });
  const control = element("label", { className: "check" }, input, label);
  control.show = (checked) => (input.checked = checked);
  return control;
}

/** `onChange` comes with Enter, or when the field is left. What is being typed meanwhile is not replaced. */
export function textField(label, properties, onChange) {
  const input = element("input", { type: "text", spellcheck: false, ...properties });
  const control = element("label", { className: "field" }, label, input);
  let isBeingTyped = false;
  input.oninput = () => (isBeingTyped = true);
  input.onblur = () => (isBeingTyped = false);
  input.onchange = () => {
    isBeingTyped = false;
    onChange(input.value.trim());
  };
  control.show = (value) => isBeingTyped || (input.value = value ?? "");
  return control;
}

/** An empty field gives null. A field with whole steps gives whole numbers. */
export function numberField(label, { min, max, step, placeholder }, onChange) {
  const within = (number) => clamp(Number.isInteger(step) ? Math.round(number) : number, min, max);
  const properties = { type: "number", min, max, step, placeholder };
  return textField(label, properties, (text) => onChange(text === "" ? null : within(Number(text))));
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
