// The team as a tree, with the agents that are at work lit.

import { h } from "./dom.js";
import { agentsIn } from "./format.js";

const COLOURS = 6;

export class Tree {
  #agents = new Map();
  #rows = [];
  #speakers = [];
  /** For each agent at work, the names from the root down to it. */
  #active = new Map();

  constructor(element, root) {
    this.root = root;
    element.replaceChildren(this.#draw(root));
  }

  /** The class that gives an agent its colour. */
  colour(name) {
    return this.#speakers.includes(name) ? `agent-${this.#speakers.indexOf(name) % COLOURS}` : "agent-none";
  }

  apply(event) {
    const chain = agentsIn(event.path);
    if (event.type === "run_ended") return this.#active.clear();
    if (event.type === "user_message") {
      this.#active.clear();
      this.#enter([this.root.name]);
    } else if (event.type === "selected") this.#enter([...chain, event.agent]);
    else if (event.type === "transfer") this.#enter([...chain.slice(0, 1), event.to]);
    else if (event.type === "message" && chain.length && !event.interim && !event.interrupted) this.#leave(chain);
    else if (["text_delta", "tool_call", "tool_result", "approval_decided"].includes(event.type)) this.#mark(chain);
  }

  light(running) {
    const above = new Set([...this.#active.values()].flat());
    for (const [name, row] of this.#rows) {
      row.setAttribute("aria-current", running && this.#active.has(name));
      row.classList.toggle("on-path", running && above.has(name));
    }
  }

  #draw(node) {
    if (!this.#agents.has(node.name)) {
      this.#agents.set(node.name, node);
      if (node.traits.speaks) this.#speakers.push(node.name);
    }
    const tags = [!node.traits.transfers && node.kind.replace("_", " "), node.link !== "member" && node.link];
    const row = h(
      `div.node.${this.colour(node.name)}`,
      { title: [node.description, ...node.facts].filter(Boolean).join("\n") },
      h("span.dot"),
      h("b", node.name),
      tags.map((tag) => tag && h("span.tag", tag)),
      h("span.facts", node.facts.join(" · ")),
    );
    this.#rows.push([node.name, row]);
    return h(
      "li",
      row,
      node.children.length > 0 &&
        h(
          "ul",
          node.children.map((child) => this.#draw(child)),
        ),
    );
  }

  // No event marks the start of a turn in a sequence or a branch, so the tree's own order supplies it.
  #enter(chain) {
    const node = this.#agents.get(chain.at(-1));
    const first = node?.traits.at_once ? node.children : node?.traits.in_order ? [node.children[0]] : [];
    if (!first.length) this.#mark(chain);
    for (const child of first) this.#enter([...chain, child.name]);
  }

  #leave(chain) {
    this.#mark(chain);
    this.#active.delete(chain.at(-1));
    for (let depth = chain.length - 1; depth > 0; depth--) {
      const above = chain.slice(0, depth);
      const parent = this.#agents.get(above.at(-1));
      if (!parent || [...this.#active.values()].some((other) => other.includes(parent.name))) return;
      const next = parent.children[parent.children.findIndex((it) => it.name === chain[depth]) + 1];
      if (parent.traits.in_order && next) return this.#enter([...above, next.name]);
      if (parent.traits.repeats || !(parent.traits.in_order || parent.traits.at_once)) return this.#mark(above);
    }
  }

  /** Light an agent, and put out every other that is not in a branch beside it. */
  #mark(chain) {
    for (const [name, other] of this.#active) {
      const fork = chain.findIndex((part, depth) => part !== other[depth]);
      if (!this.#agents.get(chain[fork - 1])?.traits.at_once || fork >= other.length) this.#active.delete(name);
    }
    if (chain.length) this.#active.set(chain.at(-1), chain);
  }
}
