// The options beside the photo in Mask.

import { checkbox, segments, slider } from "../../controls.js";
import { byId, element, fill } from "../../dom.js";
import { addShortcuts } from "../../keys.js";
import { state, update, watch } from "../../state.js";

const WAYS = [
  ["object", "Object"],
  ["depth", "Depth"],
];
const LOOKS = [
  ["veil", "Overlay"],
  ["mask", "Mask"],
  ["cutout", "Cut-out"],
];

const change = (changes) => update({ masking: { ...state.masking, ...changes } });
const setter = (name) => (value) => change({ [name]: value });

/** As the server takes them. */
export function finishOf({ feather, invert, hair }) {
  return { feather, invert, edges: hair ? "hair" : "smooth" };
}

export const rangeOf = ({ near, far }) => `${near / 100},${far / 100}`;

export function showCandidates({ scores = [], chosen } = {}, isSettled, onChoose) {
  const host = byId("candidates");
  if (host.scores !== scores.join()) {
    const choices = scores.map((score, index) => [index, `${"ABC"[index]} · ${Math.round(100 * score)}%`]);
    const chooser = segments("Candidates", choices, onChoose);
    fill(host, scores.length > 1 && [element("p", { className: "hint" }, "Other readings of your clicks"), chooser]);
    host.scores = scores.join();
  }
  if (isSettled) host.lastChild?.show(chosen);
}

export function startPanel() {
  // Each end of the range pushes the other along.
  const setNear = (near) =>
    change({ near: Math.min(near, 99), far: Math.max(state.masking.far, Math.min(near + 1, 100)) });
  const setFar = (far) => change({ far: Math.max(far, 1), near: Math.min(state.masking.near, Math.max(far - 1, 0)) });
  const controls = {
    by: segments("Select by", WAYS, setter("by")),
    near: slider("From", { onMove: setNear }),
    far: slider("To", { onMove: setFar }),
    map: checkbox("Show the depth map", setter("map")),
    look: segments("Show", LOOKS, setter("look")),
    feather: slider("Feather", { unit: " px", onMove: setter("feather") }),
    hair: checkbox("Hair and fur at the edge", setter("hair")),
    invert: checkbox("Invert", setter("invert")),
    unrotated: checkbox("Mask in darktable's orientation", setter("unrotated")),
  };
  byId("mask-way").append(controls.by);
  byId("mask-distances").append(controls.near, controls.far, controls.map);
  byId("mask-look").append(controls.look);
  byId("mask-finish").append(controls.feather, controls.hair, controls.invert, controls.unrotated);

  function show() {
    const { masking } = state;
    for (const [name, control] of Object.entries(controls)) control.show(masking[name]);
    for (const part of document.querySelectorAll("#mask [data-by]")) part.hidden = part.dataset.by !== masking.by;
  }

  const nextLook = () => LOOKS[(LOOKS.findIndex(([name]) => name === state.masking.look) + 1) % LOOKS.length][0];
  addShortcuts(
    "Mask",
    ["mask"],
    [
      [["D"], "By object or by depth", () => change({ by: state.masking.by === "depth" ? "object" : "depth" })],
      [["H"], "Hair and fur at the edge", () => change({ hair: !state.masking.hair })],
      [["I"], "Invert", () => change({ invert: !state.masking.invert })],
      [["O"], "Overlay, mask or cut-out", () => change({ look: nextLook() })],
    ],
  );
  watch(["masking"], show);
  show();
}
