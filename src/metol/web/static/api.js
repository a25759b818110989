// Addresses are relative, so each request carries the token that is in the page's own path.

import { update } from "./state.js";

async function request(route, query, options) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  let response;
  try {
    response = await fetch(`api/${route}?${new URLSearchParams(given)}`, options);
  } catch (error) {
    if (error.name === "AbortError") throw error;
    update({ connection: "lost" });
    throw new Error("Metol does not answer.");
  }
  const unexplained = () => ({ error: "Something went wrong. The terminal has the details." });
  const refusal = response.ok ? null : await response.json().catch(unexplained);
  update({ connection: refusal?.is_shut_out ? "refused" : "open" });
  if (refusal) throw new Error(refusal.error);
  return response;
}

function posting(body, signal) {
  return { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), signal };
}

async function pictureIn(response) {
  return { bitmap: await createImageBitmap(await response.blob()), headers: response.headers };
}

export const get = async (route, query = {}, signal) => (await request(route, query, { signal })).json();
export const post = async (route, body = {}, signal) => (await request(route, {}, posting(body, signal))).json();
export const put = async (route, query, body, signal) =>
  (await request(route, query, { method: "PUT", body, signal })).json();

export const getPicture = async (route, query, signal) => pictureIn(await request(route, query, { signal }));
export const postForPicture = async (route, body, signal) => pictureIn(await request(route, {}, posting(body, signal)));
