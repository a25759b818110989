// The controls that filter and order the grid.

import { checkbox, showOptions } from "../controls.js";
import { button, byId, element } from "../dom.js";
import { setFilters } from "../folder.js";
import { focusView } from "../keys.js";
import { NO_FILTERS, state, watch } from "../state.js";
import { RUNNABLE } from "../tasks.js";

const from = (steps, text) => steps.map((step) => [String(step), text(step)]);
export const RATINGS = [
  ["0", "Not rejected"],
  ...from([1, 2, 3, 4, 5], (stars) => "★".repeat(stars) + (stars < 5 ? " and up" : "")),
];
const LISTS = {
  iso: ["ISO", ["", "Any ISO"], ...from([400, 800, 1600, 3200, 6400, 12800, 25600], (iso) => `ISO ${iso} and up`)],
  noise: ["Noise", ["", "Any noise"], ...from([1, 2, 4, 8, 16], (level) => `Noise ${level} and up`)],
  rating: ["Rating", ["", "Any rating"], ...RATINGS],
  kind: ["Kind", ["", "Any kind"], ["raw", "Raws"], ["developed", "Without a raw"], ["pair", "RAW+JPEG pairs"]],
  progress: [
    "Progress",
    ["", "Done or not"],
    ...RUNNABLE.map(({ name, done }) => [name, `Not ${done.toLowerCase()} yet`]),
    ["done", "With results"],
  ],
  order: [
    "Order",
    ["name", "By name"],
    ["newest", "Newest first"],
    ["iso", "Highest ISO first"],
    ["noise", "Noisiest first"],
    ["rating", "Best rated first"],
    ["kind", "Raws first"],
    ["progress", "Not done first"],
  ],
};

export const isFiltered = () => Object.keys(NO_FILTERS).some((key) => state.filters[key] !== "");
export const clearFilters = () => setFilters(NO_FILTERS);

export function startFilterBar() {
  const name = byId("filter");
  const selects = Object.entries(LISTS).map(([key, [label]]) =>
    element("select", {
      name: key,
      "aria-label": label,
      onchange: ({ target }) => setFilters({ [key]: target.value }),
    }),
  );
  const deep = checkbox("Subfolders", (checked) => setFilters({ deep: checked }));
  const clear = button("Clear filters", clearFilters, { className: "quiet" });
  name.oninput = () => setFilters({ name: name.value });
  name.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    focusView();
  };
  name.after(...selects, deep, clear);

  function show() {
    const { filters } = state;
    if (name.value !== filters.name) name.value = filters.name;
    for (const select of selects) {
      showOptions(select, filters[select.name], LISTS[select.name].slice(1));
      select.classList.toggle("in-use", select.name !== "order" && select.value !== "");
    }
    deep.show(filters.deep);
    clear.hidden = !isFiltered();
  }

  watch(["filters"], show);
  show();
}
