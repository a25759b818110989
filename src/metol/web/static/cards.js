// Thumbnails with ISO and rating. A photo is read only while something on screen still waits for it.

import { get } from "./api.js";

const AT_ONCE = 3;
const KEPT = 3000;
const cards = new Map();
const waiting = [];
let running = 0;

/** Changes when the file does. */
export const keyOf = (photo) => `${photo.id}\n${photo.modified}`;

/** Call `show(card)` now if the card is known, or else when it comes, provided that `host` is still visible. */
export function withCard(photo, host, show) {
  const known = cards.get(keyOf(photo));
  if (known) return show(known);
  waiting.push({ photo, host, show });
  queueMicrotask(loadMore);
}

export function forgetCards() {
  cards.clear();
}

export function loadMore() {
  while (running < AT_ONCE) {
    waiting.splice(0, Infinity, ...waiting.filter(({ host }) => host.isConnected));
    const next = waiting.findIndex(({ host }) => host.offsetParent);
    if (next < 0) return;
    load(waiting.splice(next, 1)[0]);
  }
}

async function load({ photo, show }) {
  running++;
  try {
    const card = cards.get(keyOf(photo)) ?? (await get("card", { photo: photo.id }));
    cards.set(keyOf(photo), card);
    if (cards.size > KEPT) cards.delete(cards.keys().next().value);
    show(card);
  } catch (error) {
    show({ problem: error.message });
  } finally {
    running--;
    queueMicrotask(loadMore);
  }
}
