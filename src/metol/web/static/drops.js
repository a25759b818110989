// Copies dropped or picked photos into the folder, each with its sidecars.

import { put } from "./api.js";
import { button, byId, counted, element, toast } from "./dom.js";
import { openFolder } from "./folder.js";
import { NO_FILTERS, state, update } from "./state.js";

export const uploadLimit = () => `${state.folder.upload_limit / 2 ** 20} MiB`;

function split(name) {
  const dot = name.lastIndexOf(".");
  return dot < 0 ? [name, ""] : [name.slice(0, dot), name.slice(dot)];
}

/** What follows the photo's stem in the name of its sidecar: `.xmp`, `.nef.xmp` or `_01.nef.xmp`. Otherwise null. */
function sidecarEnding(sidecar, photo) {
  const [[stem, suffix], [named]] = [split(photo.name), split(sidecar.name)];
  if (!named.startsWith(stem)) return null;
  const rest = named.slice(stem.length);
  const isOwn = rest === "" || rest.replace(/^_\d{2,4}/, "").toLowerCase() === suffix.toLowerCase();
  return isOwn ? sidecar.name.slice(stem.length) : null;
}

async function copyAll(files, signal) {
  const { id: folder, upload_limit: limit, sidecar_suffixes: suffixes } = state.folder;
  const copy = async (file, name) => {
    try {
      if (file.size > limit) throw new Error(`${file.name}: is larger than the limit of ${uploadLimit()}`);
      return await put("upload", { folder, name }, file, signal);
    } catch (error) {
      if (!signal.aborted) toast(error.message, "bad");
    }
  };
  const sidecars = files.filter(({ name }) => suffixes.includes(split(name)[1].toLowerCase()));
  const photos = files.filter((file) => !sidecars.includes(file));
  const [added, copied, matched] = [[], new Set(), new Set()];
  for (const photo of photos) {
    const own = sidecars.filter((sidecar) => sidecarEnding(sidecar, photo) !== null);
    for (const sidecar of own) matched.add(sidecar);
    const stored = await copy(photo, photo.name);
    if (!stored) continue;
    added.push(stored);
    for (const sidecar of own) {
      // The photo may have been numbered, and a pair may share a sidecar.
      const name = split(stored.name)[0] + sidecarEnding(sidecar, photo);
      if (!copied.has(name)) await copy(sidecar, name);
      copied.add(name);
    }
  }
  for (const { name } of sidecars.filter((each) => !matched.has(each))) {
    toast(`${name}: is a sidecar, so drop it together with its photo`, "bad");
  }
  return added;
}

export async function addPhotos(files) {
  const [folder, request] = [state.folder.id, new AbortController()];
  const cancel = button("Cancel", () => request.abort());
  const notice = element("p", { className: "toast" }, `Copying ${counted(files.length, "file")}…`, cancel);
  byId("toasts").append(notice);
  const added = await copyAll(files, request.signal);
  notice.remove();
  if (!added.length) return;
  toast(`Added ${added.length === 1 ? added[0].name : counted(added.length, "photo")}`);
  update({ filters: { ...state.filters, ...NO_FILTERS }, selected: new Set(added.map(({ id }) => id)) });
  await openFolder(folder, added[0].id);
}

function drop({ items }) {
  const dropped = [...items].filter(({ kind }) => kind === "file");
  const folders = dropped.filter((item) => item.webkitGetAsEntry()?.isDirectory);
  const files = dropped.filter((item) => !folders.includes(item)).map((item) => item.getAsFile());
  // A browser does not tell where a folder lies, and copying a whole shoot is seldom what was meant.
  for (const { name } of folders.map((item) => item.getAsFile())) {
    toast(`${name} is a folder. To open it, run “metol ui” with its path. To copy its photos here, drop those.`, "bad");
  }
  if (files.length) addPhotos(files);
}

export function acceptDrops() {
  const cover = byId("drop");
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files") || !state.folder?.upload_limit) return;
    event.preventDefault();
    cover.firstChild.textContent = `Drop to copy into ${state.folder.trail.at(-1).name}, up to ${uploadLimit()} each`;
    cover.hidden = false;
  });
  addEventListener("dragleave", (event) => (cover.hidden = !event.relatedTarget || cover.hidden));
  addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    cover.hidden = true;
    drop(event.dataTransfer);
  });
}
