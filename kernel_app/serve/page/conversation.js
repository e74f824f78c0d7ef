// One session on the screen: following its events, and acting on it.

import { Refused, events, request } from "./api.js";
import { Chat } from "./chat.js";
import { $ } from "./dom.js";
import { Timeline } from "./timeline.js";
import { Tree } from "./tree.js";

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class Conversation {
  id = null;
  title = "";
  status = "new";
  /** What has gone wrong, if anything. */
  problem = "";
  #closed = new AbortController();
  #seq = 0;
  /** The status takes in every event up to this one. */
  #known = 0;

  /** `changed()` is called when the id, the title, the status or the problem has. */
  constructor(team, changed) {
    this.team = team;
    this.changed = () => this.#closed.signal.aborted || changed();
    this.tree = new Tree($("tree"), team.root);
    this.chat = new Chat($("chat"), this.tree, (verb, body) => this.act(verb, body));
    this.timeline = new Timeline($("timeline"), this.tree);
  }

  open(session) {
    this.id = session.id;
    this.#adopt(session);
    this.#follow();
  }

  close() {
    this.#closed.abort();
  }

  /** Post `messages`, `approve`, `deny`, `resume` or `cancel`. True if the server took it. */
  async act(verb, body) {
    const before = this.status;
    this.#set({ status: "running", problem: "" });
    try {
      if (!this.id) {
        const session = await request("POST", "sessions", { team: this.team.name });
        this.open({ ...session, status: "running" });
      }
      const answer = await request("POST", `sessions/${this.id}/${verb}`, body);
      if (answer.status) this.#set({ status: answer.status });
      return true;
    } catch (error) {
      this.#set({
        status: before,
        problem: error instanceof Refused ? error.message : "The server cannot be reached.",
      });
      return false;
    }
  }

  #set(fields) {
    Object.assign(this, fields);
    this.#show();
    this.changed();
  }

  #show() {
    if (this.#closed.signal.aborted) return;
    this.tree.light(this.status === "running");
    this.chat.setRunning(this.status === "running");
  }

  #adopt({ status, title, last_event: known = 0 }) {
    this.#known = known;
    this.#set({ status, title });
  }

  #apply(event) {
    this.#seq = event.seq ?? this.#seq;
    for (const view of [this.tree, this.chat, this.timeline]) view.apply(event);
    const status = event.type === "run_ended" ? event.reason : "running";
    const title = this.title || (event.type === "user_message" ? event.text.slice(0, 120) : "");
    const fresh = (event.seq ?? Infinity) > this.#known;
    if (fresh && (status !== this.status || title !== this.title)) this.#set({ status, title });
    else this.#show();
  }

  async #follow() {
    const { signal } = this.#closed;
    for (let again = false, lost = false; !signal.aborted; again = true) {
      try {
        if (again) this.#adopt(await request("GET", `sessions/${this.id}`));
        if (lost) this.#set({ problem: "" });
        lost = false;
        if (again && !signal.aborted) this.chat.dropDrafts();
        for await (const event of events(this.id, this.#seq, signal)) if (!signal.aborted) this.#apply(event);
      } catch (error) {
        if (error.status === 404) return this.#set({ problem: error.message });
        lost = true;
        this.#set({ problem: `${error instanceof Refused ? error.message : "The connection is lost."} Trying again…` });
      }
      await sleep(lost ? 1500 : 200);
      while (document.hidden && !signal.aborted) await sleep(300); // A browser has few connections for all its tabs.
    }
  }
}
