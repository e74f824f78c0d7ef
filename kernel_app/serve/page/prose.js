// A reply's text, and its Markdown as the server has rendered it so far.

import { post } from "./api.js";
import { update } from "./state.js";

const BATCH = { texts: 100, characters: 100_000 };
const PAUSE = 80;
/** An open block longer than this is rendered again only when it has grown by a quarter, which keeps the work linear. */
const SHORT = 600;

const waiting = new Set();
let working = false;

export class Prose {
  text = "";
  #whole = false;
  #finished = [];
  #open = [];
  /** The finished blocks come from the text up to `#from`, and the open ones from there up to `#to`. */
  #from = 0;
  #to = 0;
  /** Changes whenever what has been asked of the server no longer fits the text. */
  #version = 0;
  #failed = false;

  write(text, whole = false) {
    if (!text.startsWith(this.text)) {
      [this.#finished, this.#open, this.#from, this.#to] = [[], [], 0, 0];
      this.#version++;
    }
    this.#whole = whole;
    this.text = "";
    this.append(text);
  }

  append(piece) {
    this.text += piece;
    const rendered = this.#to - this.#from;
    if (this.#whole || rendered < SHORT || this.text.length - this.#to > rendered / 4) enqueue(this);
  }

  /** What has not been rendered yet follows as plain text, unless that is about to change. */
  get blocks() {
    const late = this.#failed || this.#to - this.#from >= SHORT;
    const more = late ? this.text.slice(this.#to) : "";
    if (!more.trim()) return [...this.#finished, ...this.#open];
    const last = this.#open.at(-1);
    const tail = ["p", "pre"].includes(last?.[0]) ? [extended(last, more)] : [last, ["p", {}, more.trimStart()]];
    return [...this.#finished, ...this.#open.slice(0, -1), ...tail.filter(Boolean)];
  }

  /** The whole is rendered once more at its end, since a link may be defined after its use. */
  ask() {
    const [whole, version, from] = [this.#whole, this.#version, this.#whole ? 0 : this.#from];
    const text = (whole ? this.text : this.text.slice(from).trimEnd()).toWellFormed();
    const take = (rendered) => {
      this.#failed = !rendered;
      if (!rendered || version !== this.#version) return;
      this.#finished = [...(whole ? [] : this.#finished), ...rendered.finished];
      this.#open = rendered.open;
      this.#to = from + text.length;
      this.#from = this.#to - rendered.rest.length;
    };
    return { source: { text, whole }, take };
  }
}

function extended(node, more) {
  const last = node.at(-1);
  if (typeof last === "string") return [...node.slice(0, -1), last + more];
  return node[0] === "pre" ? [...node.slice(0, -1), extended(last, more)] : [...node, more];
}

async function enqueue(prose) {
  waiting.add(prose);
  if (working) return;
  working = true;
  await null; // The rest of the events that came with this one.
  while (waiting.size) {
    const batch = nextBatch();
    const asked = batch.map((it) => it.ask());
    const answers = await post(
      "page/markdown",
      asked.map((it) => it.source),
    ).catch((error) => {
      if (error.status !== 413) for (const it of batch) waiting.add(it);
    });
    asked.forEach((it, index) => it.take(answers?.[index]));
    update();
    await new Promise((resolve) => setTimeout(resolve, answers ? PAUSE : 2000));
  }
  working = false;
}

/** The latest first, since those are on the screen. */
function nextBatch() {
  const batch = [];
  let size = 0;
  for (const prose of [...waiting].reverse()) {
    size += prose.text.length;
    if (batch.length === BATCH.texts || (batch.length && size > BATCH.characters)) break;
    batch.push(prose);
    waiting.delete(prose);
  }
  return batch;
}
