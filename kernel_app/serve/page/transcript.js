// Events folded into the items of the chat: what was said, the calls, the questions and how runs ended.

import { causeOf, endingOf, gaveUp, inCall, isControl, waits } from "./format.js";
import { Prose } from "./prose.js";

const placeOf = (event) => `${event.run}/${event.path.join("/")}`;

export class Transcript {
  items = [];
  /** What each agent or function that is at work last said about its progress or its trouble. */
  notes = new Map();
  /** The questions of the last run, in the order in which messages answer them. */
  questions = new Map();
  /** The notice of how the last run ended, while nothing has come after it. */
  ending = null;
  #keys = 0;
  #calls = new Map();
  #drafts = new Map();
  #cutOff = new Map();
  /** Where a human member is about to say the answer that is already on the screen. */
  #echoes = new Set();

  apply(event) {
    if (this.ending?.run === event.run) this.#remove(this.ending); // The run has been resumed.
    this.ending = null;
    if (event.type !== "message" || !event.interrupted) this.notes.delete(placeOf(event));
    this.#handlers[event.type]?.(event);
  }

  /** A new connection sends each unfinished reply again from its start. */
  reconnected() {
    for (const draft of this.#drafts.values()) draft.restarts = true;
  }

  /** Nothing runs any more, so the replies that were being written stay as far as they got. */
  stopped() {
    for (const [place, { prose }] of this.#drafts) this.#finish(place, { text: prose.text, interrupted: true });
    this.notes.clear();
  }

  #handlers = {
    user_message: (event) => {
      this.questions.clear();
      this.#add("user", { ...event, request: true });
    },
    text_delta: (event) => {
      if (inCall(event.path)) return;
      const draft = this.#draft(event);
      if (draft.restarts) draft.prose.write(event.text);
      else draft.prose.append(event.text);
      draft.restarts = false;
    },
    message: (event) => {
      if (inCall(event.path) || this.#echoes.delete(placeOf(event))) return;
      this.#draft(event);
      this.#finish(placeOf(event), event);
    },
    model_call: (event) => {
      if (event.outcome !== "failed" || !event.code) return;
      this.#note(event, `${causeOf(event)}.${event.failure ? "" : " Trying again…"}`);
    },
    retried: (event) => this.#note(event, `Failed. Trying again (retry ${event.attempt})…`),
    branch_failed: (event) => {
      for (const place of this.notes.keys()) if (place.startsWith(`${placeOf(event)}/`)) this.notes.delete(place);
    },
    progress: (event) => this.#note(event, event.text),
    judged: (event) => gaveUp(event) && this.#add("notice", { tone: "warn", title: "Gave up", text: event.reason }),
    tool_call: (event) => {
      const call = { ...event, quiet: inCall(event.path) || isControl(event) };
      this.#calls.set(event.id, this.#add("call", call));
    },
    approval_needed: (event) => {
      const { arguments: shown, preview, problem } = event;
      this.#change(event, { arguments: shown, preview, problem, asked: true });
    },
    approval_decided: (event) => {
      // After an edit, the preview is of something that did not run.
      this.#change(event, {
        decision: event,
        arguments: event.arguments,
        problem: "",
        ...(event.edited && { preview: "" }),
      });
    },
    approval_dropped: (event) => this.#add("dropped", event),
    tool_result: (event) => {
      this.notes.delete(`${placeOf(event)}/call:${event.id}`);
      this.#change(event, { outcome: event });
    },
    files_attached: (event) => this.#add("files", event),
    input_needed: (event) => this.questions.set(event.id, this.#add("question", event)),
    input_given: (event) => {
      if (this.questions.has(event.id)) this.questions.get(event.id).answered = true;
      this.#add("user", event);
    },
    input_accepted: (event) => event.audience === "none" && this.#echoes.add(placeOf(event)),
    run_ended: (event) => this.#end(event),
  };

  #add(kind, fields) {
    this.items.push({ ...fields, kind, key: `item-${++this.#keys}` });
    return this.items.at(-1);
  }

  #remove(item) {
    this.items.splice(this.items.lastIndexOf(item), 1);
  }

  #change(event, fields) {
    if (this.#calls.has(event.id)) Object.assign(this.#calls.get(event.id), fields);
  }

  #note(event, text) {
    this.notes.set(placeOf(event), { agent: event.agent, text, fraction: event.fraction });
  }

  #draft(event) {
    const place = placeOf(event);
    if (!this.#drafts.has(place)) {
      this.#drafts.set(
        place,
        this.#add("reply", { agent: event.agent || "Assistant", prose: new Prose(), writing: true }),
      );
    }
    return this.#drafts.get(place);
  }

  /** What was cut off stays readable until a later try has come to its end. */
  #finish(place, { text, incomplete, interrupted }) {
    const reply = this.#drafts.get(place);
    this.#drafts.delete(place);
    reply.prose.write(text, true);
    Object.assign(reply, { writing: false, cutOff: incomplete || interrupted });
    const earlier = this.#cutOff.get(place) ?? [];
    if (!interrupted) for (const item of earlier) this.#remove(item);
    this.#cutOff.set(place, interrupted ? [...earlier, reply] : []);
  }

  #end(event) {
    const { run, reason, error, detail } = event;
    this.stopped();
    if (waits(reason) || detail === "forked") return;
    const since = this.items.slice(this.items.findLastIndex((item) => item.request) + 1);
    if (reason === "completed") {
      const answered = since.some((item) => ["reply", "user", "files"].includes(item.kind) || item.outcome?.files);
      if (!answered) this.#add("notice", { title: "No reply", text: "The run ended without one." });
    } else if (!since.some((item) => item.kind === "notice" && item.text === detail)) {
      this.ending = this.#add("notice", { run, tone: reason, title: endingOf(event), text: error ?? detail });
    }
  }
}
