// Switches, models and providers.

import { get, post } from "../api.js";
import { showOptions } from "../controls.js";
import { byId, counted, element, fill, spinner, tag, telling, toast } from "../dom.js";
import { pollJobs } from "../jobs.js";
import { reloadSettings } from "../setup.js";
import { state, update, watch } from "../state.js";
import { downloadsKey, showModels } from "./models.js";

const STATES = { works: ["Works", "good"], fails: ["Fails", "bad"], "not installed": ["Not installed", ""] };
let providers = null;
/** The probe and the check for updates, while they are under way. Their buttons then cancel them. */
let probing = null;
let checking = null;
/** How many changes are on their way. The controls keep the user's values meanwhile. */
let changing = 0;
let shownModels;

const row = (...children) => element("div", { className: "setting" }, element("div", {}, ...children));

function providerRow({ name, title, state: outcome, detail, install }) {
  const commands = install.map((line) => element("code", {}, line));
  const advice = install.length > 0 && element("details", {}, element("summary", {}, "How to get it"), commands);
  const made = row(element("b", {}, title), element("small", {}, `${name} · ${detail}`), advice);
  made.append(tag(...STATES[outcome]));
  return made;
}

async function probe(refresh = false) {
  const host = byId("providers");
  const { signal } = (probing = new AbortController());
  show();
  fill(host, row(spinner(), "Trying each provider on a small network…"));
  try {
    providers = await get("providers", { refresh }, signal);
    const elsewhere = providers.filter((provider) => !STATES[provider.state]).map(({ title }) => title);
    const rest = elsewhere.length > 0 && row(element("small", {}, `For other systems: ${elsewhere.join(", ")}`));
    fill(host, providers.filter((provider) => STATES[provider.state]).map(providerRow), rest);
  } catch (error) {
    providers = [];
    fill(host, row(signal.aborted ? "Cancelled" : element("span", { className: "bad" }, error.message)));
  }
  probing = null;
  show();
}

function providerChoices(chosen) {
  const usable = (providers ?? []).filter(({ name, state: outcome }) => outcome === "works" || name === chosen);
  const choices = [["auto", "Automatic"], ...usable.map(({ name, title }) => [name, title])];
  return choices.some(([name]) => name === chosen) ? choices : [...choices, [chosen, chosen]];
}

function showControls({ enabled, downloads, threads, provider }) {
  byId("enabled").checked = enabled;
  byId("downloads").checked = downloads;
  if (document.activeElement !== byId("threads")) byId("threads").value = threads ?? "";
  showOptions(byId("provider"), provider, providerChoices(provider));
}

function show() {
  const { settings } = state;
  if (state.view !== "settings" || !settings) return;
  if (!changing) showControls(settings);
  byId("check-updates").disabled = !(settings.enabled && settings.downloads);
  byId("check-updates").textContent = checking ? "Stop checking" : "Check for updates";
  byId("probe").disabled = !settings.enabled;
  byId("probe").textContent = probing ? "Stop probing" : "Probe again";
  const models = JSON.stringify([settings, state.listing, downloadsKey()]);
  if (models !== shownModels) showModels(byId("models"));
  shownModels = models;
  if (providers || probing) return;
  if (settings.enabled) probe();
  else fill(byId("providers"), row(element("small", {}, "Nothing is probed while Metol is off.")));
}

async function change(key, value) {
  changing++;
  await telling(post)("settings", { key, value });
  await Promise.all([reloadSettings(), pollJobs()]);
  changing--;
  show();
}

const checkForUpdates = telling(async () => {
  const { signal } = (checking = new AbortController());
  show();
  try {
    update({ listing: await get("models", { check: true }, signal) });
  } catch (error) {
    if (signal.aborted) return;
    throw error;
  } finally {
    checking = null;
    show();
  }
  const count = state.listing.models.filter((model) => model.state.startsWith("update")).length;
  if (!state.listing.failed_checks.length) toast(count ? `Found ${counted(count, "update")}` : "No updates");
});

export function startSettings() {
  watch(["view", "settings", "listing", "downloads"], show);
  watch(["view"], () => state.view === "settings" && reloadSettings());
  for (const key of ["enabled", "downloads"]) byId(key).onchange = ({ target }) => change(key, target.checked);
  byId("provider").onchange = ({ target }) => change("provider", target.value);
  byId("threads").onchange = ({ target }) => change("threads", Number(target.value));
  byId("check-updates").onclick = () => (checking ? checking.abort() : checkForUpdates());
  byId("probe").onclick = () => (probing ? probing.abort() : probe(true));
}
