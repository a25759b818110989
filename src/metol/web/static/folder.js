// Which folder is in view, in which order, and photos being added to it.

import { get, put } from "./api.js";
import { byId, counted, toast } from "./dom.js";
import { state, update } from "./state.js";

let latestRequest = 0;

/** List a folder, keeping the selection and the current photo where they are still there. */
export async function openFolder(id = state.folder?.id ?? "", currentId = state.current?.id) {
  const request = ++latestRequest;
  const folder = await get("folder", { folder: id }).catch((error) => ({
    trail: state.folder?.trail.slice(0, 1) ?? [],
    folders: [],
    photos: [],
    problem: error.message,
  }));
  if (request === latestRequest) arrange({ ...folder, id }, currentId);
}

export function arrange(folder = state.folder, currentId = state.current?.id) {
  const wanted = byId("filter").value.trim().toLowerCase();
  const photos = folder.photos.filter(({ name }) => name.toLowerCase().includes(wanted));
  if (byId("order").value === "newest") photos.sort((one, other) => other.modified - one.modified);
  const selected = new Set(photos.map(({ id }) => id).filter((id) => state.selected.has(id)));
  update({ folder, photos, selected, current: photos.find(({ id }) => id === currentId) ?? photos[0] ?? null });
}

export const uploadLimit = () => `${state.folder.upload_limit / 2 ** 20} MiB`;

export async function addPhotos(files) {
  const { id: folder, upload_limit: limit } = state.folder;
  const added = [];
  if (files.length > 1) toast(`Copying ${counted(files.length, "file")}…`);
  for (const file of files) {
    try {
      if (file.size > limit) throw new Error(`${file.name}: is larger than the limit of ${uploadLimit()}`);
      added.push(await put("upload", { folder, name: file.name }, file));
    } catch (error) {
      toast(error.message, "bad");
    }
  }
  if (!added.length) return;
  toast(`Added ${added.length === 1 ? added[0].name : counted(added.length, "photo")}`);
  byId("filter").value = "";
  update({ selected: new Set(added.map(({ id }) => id)) });
  await openFolder(folder, added[0].id);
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
    addPhotos([...event.dataTransfer.files]);
  });
}
