// A session's files. They are fetched, not linked to, since a link cannot send a token.

import { explain, send } from "./api.js";
import { each, h } from "./dom.js";
import { bytes, visible } from "./format.js";
import { update } from "./state.js";

const PICTURE = /^image\/(png|jpeg|gif|webp)$/;
/** The data: URL of each picture on show, by the event's entry for its file. */
const pictures = new WeakMap();

const contentOf = async (session, file) => (await send(`sessions/${session}/files/${file.id}`)).blob();

function asUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(blob);
  });
}

/** A file of the user's, as a message carries it. */
export async function encoded(file) {
  const url = await asUrl(file);
  return { name: file.name, data: file.size ? url.slice(url.lastIndexOf(",") + 1) : "" };
}

export function attachmentsOf({ session, files = [] }) {
  return Promise.all(files.map(async (file) => new File([await contentOf(session, file)], file.name)));
}

/** With no type of its own, so that the browser can only save it. */
async function download(session, file) {
  const href = URL.createObjectURL(new Blob([await contentOf(session, file)], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function pictureOf(session, file) {
  if (PICTURE.test(file.media_type) && !pictures.has(file)) {
    pictures.set(file, null);
    const show = (url) => (pictures.set(file, url), update());
    contentOf(session, file)
      .then((blob) => asUrl(new Blob([blob], { type: file.media_type })))
      .then(show, () => {});
  }
  return pictures.get(file);
}

export function filesView({ session, files }) {
  const view = (file) => {
    const [name, src] = [visible(file.name), pictureOf(session, file)];
    const onclick = () => download(session, file).catch((error) => update({ problem: explain(error) }));
    const label = [h("span", name), h("small", bytes(file.size))];
    return h(
      "li",
      src && h("img", { src, alt: name }),
      h("button.file", { onclick, "aria-label": `Download ${name}` }, ...label),
    );
  };
  return files?.length > 0 && h("ul.files", each(files, view));
}
