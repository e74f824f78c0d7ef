// The conversation: what was said, by whom, and the calls that wait for a yes.

import { h } from "./dom.js";
import { STATUS, inCall, isControl, json, parse, visible } from "./format.js";
import { markdown } from "./markdown.js";

export class Chat {
  #drafts = new Map();
  #interrupted = new Map();
  #approvals = new Map();
  #notice = null;

  /** `decide(verb, body)` answers a waiting call. */
  constructor(element, tree, decide) {
    Object.assign(this, { element, tree, decide });
    element.replaceChildren();
  }

  apply(event) {
    if (this.#notice?.dataset.run === event.run) this.#notice.remove(); // The run has been resumed.
    const spoken = !inCall(event.path);
    if (event.type === "user_message") this.#user(event);
    else if (event.type === "text_delta" && spoken) this.#write(event);
    else if (event.type === "message" && spoken) this.#finish(event);
    else if (event.type === "approval_needed") this.#ask(event);
    else if (event.type === "approval_decided")
      this.#settle(event.id, event.approved ? "Approved" : "Denied", event.reason);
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
    const images = event.images.map((url) =>
      url.startsWith("data:image/") ? h("img", { src: url, alt: "An image you sent" }) : h("code", url),
    );
    this.element.append(h("article.user", { dir: "auto", "aria-label": "You" }, event.text, images));
  }

  #draft(event) {
    const key = event.run + event.path.join("/");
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
    if (!event.text) article.remove();
    this.#drafts.delete(key);
  }

  #ask(call) {
    const reason = h("input", { placeholder: "Reason to deny (optional)", "aria-label": "Reason to deny" });
    const rows = Object.entries(call.arguments).map(([name, value]) => [
      h("dt", json(name).slice(1, -1)),
      h("dd", json(value, 2)),
    ]);
    const card = h(
      "article.approval.waiting",
      h(
        "header",
        h("span", h("b", call.agent), " asks to run ", h("code", call.function)),
        h("span.tag", "Needs approval"),
      ),
      call.preview ? h("p.preview", visible(call.preview)) : "",
      rows.length ? h("dl", rows) : h("p", "It takes no arguments."),
      h(
        "fieldset",
        reason,
        h("button", { onclick: () => this.decide("deny", { call: call.id, reason: reason.value }) }, "Deny"),
        h("button.primary", { onclick: () => this.decide("approve", { call: call.id }) }, "Approve"),
      ),
    );
    this.element.querySelector(`[data-call="${CSS.escape(call.id)}"]`)?.remove(); // It has not been called yet.
    this.#approvals.set(call.id, card);
    this.element.append(card);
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
    if (["completed", "awaiting_approval"].includes(event.reason)) return;
    const detail = event.error ?? event.detail;
    this.#notice = h(
      `p.notice.${event.reason}`,
      { "data-run": event.run },
      h("b", STATUS[event.reason]),
      detail && ` · ${detail}`,
    );
    this.element.append(this.#notice);
  }
}

/** A reply that is a JSON object, as from an agent with an output schema, reads best as code. */
function rendered(text) {
  try {
    if (text.startsWith("{")) return h("pre.wrapped", json(parse(text), 2));
  } catch {
    // It only began like JSON.
  }
  return markdown(text);
}
