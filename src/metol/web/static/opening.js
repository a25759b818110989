// Opens photos on the server. The one on which the user rests is likely to be next, so it is read ahead.

import { get } from "./api.js";
import { keyOf } from "./cards.js";
import { queryOf } from "./orders.js";
import { inputOf, savedOf, sourceOf } from "./shots.js";
import { state } from "./state.js";

const REST_MILLISECONDS = 400;
let restTimer;
let reading = false;
let ahead = {};

export function readAhead() {
  clearTimeout(restTimer);
  if (state.view !== "photos" || !state.current) return;
  restTimer = setTimeout(async () => {
    if (reading) return readAhead();
    const [shot, saved] = [state.current, savedOf(state.current)];
    const file = saved ? sourceOf(shot, saved) : inputOf(shot);
    const query = { photo: file.id, ...queryOf(state.recipe, file, file.raw) };
    reading = true;
    ahead = { key: keyOf(file), facts: await get("prepare", query).catch(() => null) };
    reading = false;
  }, REST_MILLISECONDS);
}

/** A photo's size and kind. With those from reading ahead, a preview starts before its view has been painted. */
export async function openPhoto(photo) {
  const known = ahead.key === keyOf(photo) && ahead.facts;
  ahead = {};
  return known || get("photo", { photo: photo.id });
}
