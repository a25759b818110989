// Chooses between the previews of a shot's files and its saved results, and says what a result was made with.

import { showOptions } from "../../controls.js";
import { element } from "../../dom.js";
import { earlierResults, filesOf, inputOf, labelOf, savedOf } from "../../shots.js";
import { state, update } from "../../state.js";

const SETTINGS = { Strength: "%", Detail: "%", Grain: "%", NoiseFactor: "×", Size: "", Sharpen: "%", Range: "" };

function choices(shot) {
  const previews = [...filesOf(shot), ...earlierResults(shot)].map(({ id, name }) => [
    `input:${id}`,
    `Preview of ${name}`,
  ]);
  return [...previews, ...shot.results.map(({ id, name }) => [`result:${id}`, `Saved: ${name}`])];
}

function chosen(shot) {
  const saved = savedOf(shot);
  return saved ? `result:${saved.id}` : `input:${inputOf(shot).id}`;
}

function choose(value) {
  const [kind, id] = value.split(":");
  update(kind === "result" ? { result: id } : { input: id, result: null });
}

export function chooseNextVersion() {
  if (!state.current) return;
  const values = choices(state.current).map(([value]) => value);
  choose(values[(values.indexOf(chosen(state.current)) + 1) % values.length]);
}

export function versionChooser() {
  const select = element("select", { id: "versions", "aria-label": "Compare", onchange: () => choose(select.value) });
  select.show = (shot) => {
    const offered = shot ? choices(shot) : [];
    select.hidden = offered.length < 2;
    if (shot) showOptions(select, chosen(shot), offered);
  };
  return select;
}

export function madeWith(result) {
  const settings = (prefix) =>
    Object.entries(SETTINGS)
      .map(([name, unit]) => [name.replace(/\B[A-Z]/, " $&").toLowerCase(), result.record[prefix + name], unit])
      .filter(([, value]) => value && value !== "0")
      .map(([name, value, unit]) => `${name} ${value}${unit}`);
  const models = [result.record.FirstModel, result.record.Model].filter(Boolean).join(" and ");
  const words = [labelOf(result) + (models && ` with ${models}`), ...settings("First"), ...settings("")];
  return `${words.join(", ")}.${result.stale ? " Its source has changed since." : ""}`;
}
