// Addresses are relative, so each request carries the token that is in the page's own path.

import { update } from "./state.js";

async function request(route, query, options) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  let response;
  try {
    response = await fetch(`api/${route}?${new URLSearchParams(given)}`, options);
  } catch (error) {
    if (error.name === "AbortError") throw error;
    update({ connected: false });
    throw new Error("Metol does not answer.");
  }
  update({ connected: true });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({ error: "Something went wrong. The terminal has the details." }));
  throw new Error(refusal.error);
}

export async function get(route, query = {}) {
  return (await request(route, query)).json();
}

export async function post(route, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await request(route, {}, options)).json();
}

export async function put(route, query, file) {
  return (await request(route, query, { method: "PUT", body: file })).json();
}

export async function getPicture(route, query, signal) {
  const response = await request(route, query, { signal });
  return { bitmap: await createImageBitmap(await response.blob()), headers: response.headers };
}
