// One session: following its events, and what they come to.

import { Activity } from "./activity.js";
import { events, explain, get } from "./api.js";
import { allowTimeToRead, update } from "./state.js";
import { mayStream, wantStream } from "./tabs.js";
import { Transcript } from "./transcript.js";

const POLL = { shown: 1000, hidden: 15_000 };

export class Conversation {
  id = null;
  title = "";
  status = "new";
  /** The waiting calls that only somebody else may approve. */
  reserved = [];
  /** Why the session cannot be followed, if it cannot. */
  problem = "";
  /** When anything last happened, by this machine's clock. */
  heard = Date.now();
  /** The stored events of each run. */
  runs = new Map();
  transcript = new Transcript();
  #seq = 0;
  #updated = 0;
  #closed = false;
  #round = new AbortController();

  constructor(team) {
    this.activity = new Activity(team.root);
  }

  get running() {
    return this.status === "running";
  }

  open(id) {
    this.id = id;
    this.#follow();
  }

  close() {
    this.#closed = true;
    wantStream(false);
    this.sync();
  }

  /** Ask the server again at once. */
  sync() {
    this.#round.abort();
  }

  /** The server has begun a turn for this page. */
  started() {
    Object.assign(this, { status: "running", heard: Date.now() });
    this.sync();
  }

  async #follow() {
    while (!this.#closed) {
      const round = (this.#round = new AbortController());
      let again = false;
      try {
        again = await this.#catchUp(round.signal);
      } catch (error) {
        if (error.status === 404) this.#closed = true;
        if (!round.signal.aborted) this.problem = explain(error) + (this.#closed ? "" : " Trying again…");
      }
      update();
      if (!again) await pause(document.hidden ? POLL.hidden : POLL.shown, round.signal);
      round.abort();
    }
  }

  /** Reads the status, and then the events. True if those may have changed the status. */
  async #catchUp(signal) {
    const { status, title, reserved, updated } = await get(`page/sessions/${this.id}`, signal);
    signal.throwIfAborted();
    const running = status === "running";
    wantStream(running && !document.hidden);
    const live = running && !document.hidden && mayStream();
    const before = this.#seq;
    if (running && !this.running) this.heard = Date.now();
    if (running) Object.assign(this, { status, title, problem: "" });
    update();
    if (running || updated !== this.#updated) await this.#read(live, signal);
    this.#updated = updated;
    Object.assign(this, { status, title, reserved, problem: "" });
    if (status === "interrupted") this.transcript.stopped();
    return live || (this.#seq > before && !running);
  }

  async #read(live, signal) {
    this.transcript.reconnected();
    for await (const batch of events(this.id, this.#seq, live, signal)) {
      signal.throwIfAborted();
      for (const event of batch) this.#apply(event);
      update();
      if (live && batch.at(-1).type === "run_ended") return;
    }
  }

  #apply(event) {
    this.heard = Date.now();
    this.transcript.apply(event);
    this.activity.apply(event);
    if (["approval_needed", "input_needed"].includes(event.type)) allowTimeToRead();
    if (!event.seq) return;
    this.#seq = event.seq;
    if (!this.runs.has(event.run)) this.runs.set(event.run, []);
    this.runs.get(event.run).push(event);
  }
}

function pause(milliseconds, signal) {
  if (signal.aborted) return;
  return new Promise((resolve) => {
    setTimeout(resolve, milliseconds);
    signal.onabort = resolve;
  });
}
