// The conversation: what was said, by whom, and the questions and calls that wait.

import { h } from "./dom.js";
import { STATUS, inCall, isControl, json, parse, verdictOf, visible, waits } from "./format.js";
import { markdown } from "./markdown.js";

const keyOf = (event) => event.run + event.path.join("/");

export class Chat {
  #drafts = new Map();
  #interrupted = new Map();
  #approvals = new Map();
  #questions = new Map();
  /** Where a human member is about to say the answer that is already on the screen. */
  #echoes = new Set();
  #notice = null;

  /** `decide(verb, body)` answers a waiting call. */
  constructor(element, tree, decide) {
    Object.assign(this, { element, tree, decide });
    element.replaceChildren();
  }

  apply(event) {
    if (this.#notice?.dataset.run === event.run) this.#notice.remove(); // The run has been resumed.
    const spoken = !inCall(event.path);
    if (event.type === "user_message") this.#questions.clear();
    if (event.type === "user_message") this.#user(event);
    else if (event.type === "text_delta" && spoken) this.#write(event);
    else if (event.type === "message" && spoken) this.#finish(event);
    else if (event.type === "approval_needed") this.#ask(event);
    else if (event.type === "approval_decided") this.#decided(event);
    else if (event.type === "approval_dropped") this.#dropped(event);
    else if (event.type === "input_needed") this.#question(event);
    else if (event.type === "input_given") this.#answered(event);
    else if (event.type === "input_accepted" && event.audience === "none") this.#echoes.add(keyOf(event));
    else if (event.type === "tool_result") this.#settle(event.id, "Not run");
    else if (event.type === "run_ended") this.#end(event);
    else if (event.type === "tool_call" && spoken && !isControl(event)) {
      this.element.append(h("p.aside", { "data-call": event.id }, `${event.agent} calls `, h("code", event.function)));
    }
  }

  /** A new connection sends each unfinished reply again from its start. */
  dropDrafts() {
    for (const draft of this.#drafts.values()) draft.article.remove();
    this.#drafts.clear();
  }

  setRunning(running) {
    this.element.classList.toggle("running", running);
    for (const card of this.#approvals.values()) card.querySelector("fieldset").disabled = running;
  }

  #user(event) {
    const images = (event.images ?? []).map((url) =>
      url.startsWith("data:image/") ? h("img", { src: url, alt: "An image you sent" }) : h("code", url),
    );
    const files = (event.files ?? []).map((file) => h("code", file.name));
    this.element.append(h("article.user", { dir: "auto", "aria-label": "You" }, event.text, images, files));
  }

  #draft(event) {
    const key = keyOf(event);
    if (!this.#drafts.has(key)) {
      const name = event.agent || "Assistant";
      const body = h("div.markdown");
      const header = h("header", h("span.avatar", { "aria-hidden": "true" }, [...name][0]), h("b", name));
      const article = h(`article.reply.${this.tree.colour(name)}`, { "aria-busy": "true" }, header, body);
      this.#interrupted.get(key)?.remove();
      this.element.append(article);
      this.#drafts.set(key, { key, article, header, body, text: "", frame: 0 });
    }
    return this.#drafts.get(key);
  }

  #write(event) {
    const draft = this.#draft(event);
    draft.text += event.text;
    draft.frame ||= requestAnimationFrame(() => {
      draft.frame = 0;
      draft.body.replaceChildren(h("div", markdown(draft.text)));
    });
  }

  #finish(event) {
    const { key, article, header, body, frame } = this.#draft(event);
    cancelAnimationFrame(frame);
    body.replaceChildren(h("div", rendered(event.text)));
    article.removeAttribute("aria-busy");
    if (event.incomplete) header.append(h("span.tag", "cut off"));
    if (event.interrupted) this.#interrupted.set(key, article);
    if (!event.text || this.#echoes.delete(key)) article.remove();
    this.#drafts.delete(key);
  }

  #ask(call) {
    const reason = h("input", { placeholder: "Reason to deny (optional)", "aria-label": "Reason to deny" });
    const rows = rowsOf(call);
    const card = h(
      "article.approval.waiting",
      h(
        "header",
        h("span", h("b", call.agent), " asks to run ", h("code", call.function)),
        h("span.tag", "Needs approval"),
      ),
      call.preview ? h("p.preview", visible(call.preview)) : "",
      rows.length ? h("dl", rows) : h("p", "It takes no arguments."),
      call.problem && h("p", `An edit was refused: ${call.problem}`),
      h(
        "fieldset",
        reason,
        h("button", { onclick: () => this.decide("deny", { call: call.id, reason: reason.value }) }, "Deny"),
        h("button.primary", { onclick: () => this.decide("approve", { call: call.id }) }, "Approve"),
      ),
    );
    this.element.querySelector(`[data-call="${CSS.escape(call.id)}"]`)?.remove(); // It has not been called yet.
    this.#approvals.get(call.id)?.remove();
    this.#approvals.set(call.id, card);
    this.element.append(card);
  }

  /** After an edit, the card shows what ran. Its preview was of something else. */
  #decided(call) {
    const card = this.#approvals.get(call.id);
    if (card && call.edited) {
      card.querySelectorAll("dl, p").forEach((node) => node.remove());
      card.querySelector("header").after(h("dl", rowsOf(call)));
    }
    this.#settle(call.id, verdictOf(call), call.reason);
  }

  #dropped(call) {
    const why = " was waiting for approval. Your new message dropped it, so it will not run.";
    this.element.append(h("p.notice.dropped", h("code", call.function), why));
  }

  #question({ id, agent, question, choices, schema, problem }) {
    const keys = Object.keys(schema?.properties ?? {});
    const card = h(
      "article.approval.question",
      h("header", h("span", h("b", agent), " asks"), h("span.tag")),
      problem && h("p", problem),
      h("p.preview", { dir: "auto" }, question),
      choices.length > 0 && h("p", `Answer with one of: ${choices.join(" / ")}`),
      keys.length > 1 && h("p", `Answer as JSON, with the keys ${keys.join(", ")}.`),
    );
    this.#questions.set(id, card); // One that is asked again keeps its place in the order, as on the server.
    this.element.append(card);
  }

  #answered(event) {
    const card = this.#questions.get(event.id);
    if (card) card.dataset.answered = "yes";
    this.#markQuestions(true);
    this.#user(event);
  }

  #markQuestions(waiting) {
    const open = [...this.#questions.values()].filter((card) => !card.dataset.answered);
    for (const card of this.#questions.values()) {
      const unanswered = card === open[0] ? "Your next message answers this" : "Waits its turn";
      card.classList.toggle("waiting", waiting && open.includes(card));
      card.querySelector(".tag").textContent = card.dataset.answered ? "" : waiting ? unanswered : "Not answered";
    }
  }

  #settle(id, verdict, reason) {
    const card = this.#approvals.get(id);
    if (!card) return;
    card.classList.remove("waiting");
    card.querySelector(".tag").textContent = verdict;
    card.querySelector("fieldset").replaceWith(reason ? h("p", reason) : "");
    this.#approvals.delete(id);
  }

  #end(event) {
    this.dropDrafts();
    this.#markQuestions(event.reason === "awaiting_input");
    if (waits(event.reason) || (event.reason === "completed" && ["", "forked"].includes(event.detail))) return;
    const detail = event.error ?? event.detail;
    this.#notice = h(
      `p.notice.${event.reason}`,
      { "data-run": event.run },
      h("b", STATUS[event.reason] ?? "Completed"),
      detail && ` · ${detail}`,
    );
    this.element.append(this.#notice);
  }
}

const rowsOf = (call) =>
  Object.entries(call.arguments).map(([name, value]) => [h("dt", json(name).slice(1, -1)), h("dd", json(value, 2))]);

/** A reply that is a JSON object, as from an agent with an output schema, reads best as code. */
function rendered(text) {
  try {
    if (text.startsWith("{")) return h("pre.wrapped", json(parse(text), 2));
  } catch {
    // It only began like JSON.
  }
  return markdown(text);
}
