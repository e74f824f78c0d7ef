// The past sessions of a team.

import { request } from "./api.js";
import { h } from "./dom.js";
import { STATUS, when } from "./format.js";

const PAGE = 50;

export class SessionList {
  #limit = PAGE;
  #asked = 0;

  /** `deleted(id)` and `failed(error)` report back. */
  constructor(element, deleted, failed) {
    Object.assign(this, { element, deleted, failed });
  }

  async show(team, current) {
    const mine = ++this.#asked;
    const query = new URLSearchParams({ team, limit: this.#limit });
    const sessions = await request("GET", `sessions?${query}`).catch(() => null);
    if (!sessions || mine !== this.#asked) return;
    const again = () => this.show(team, current);
    const more = () => again((this.#limit = Math.min(1000, this.#limit + PAGE)));
    const focused = this.element.querySelector("a:focus")?.hash;
    this.element.replaceChildren(...sessions.map((session) => this.#row(session, current, again)));
    if (sessions.length === this.#limit)
      this.element.append(h("li", h("button.quiet", { onclick: more }, "Show older")));
    [...this.element.querySelectorAll("a")].find((link) => link.hash === focused)?.focus();
  }

  #row(session, current, again) {
    const title = session.title || "Empty session";
    const remove = async () => {
      if (!confirm(`Delete “${title}” for good?`)) return;
      await request("DELETE", `sessions/${session.id}`).then(() => this.deleted(session.id), this.failed);
      if (session.id !== current) again();
    };
    const status = STATUS[session.status] && h(`span.${session.status}`, ` · ${STATUS[session.status]}`);
    return h(
      "li",
      h(
        "a",
        { href: `#${session.id}`, "aria-current": session.id === current },
        h("span", title),
        h("small", when(session.updated), status),
      ),
      h("button.quiet.delete", { onclick: remove, "aria-label": `Delete ${title}`, title: "Delete" }, "×"),
    );
  }
}
