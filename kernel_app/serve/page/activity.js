// Events folded into who is at work. No event marks the start of a turn, so the team's own order supplies that.

const isFork = (part) => /^(branch|call):/.test(part);
const startsWith = (chain, start) => start.every((part, depth) => chain[depth] === part);
/** A branch's number, and 0 for any other part of a chain. */
const numberOf = (part) => Number(part?.match(/^branch:(\d+)$/)?.[1] ?? 0);
const COLOURS = 6;

export class Activity {
  #agents = new Map();
  #speakers = [];
  /** A chain for each piece of work: the names from the root down, with `branch:N` or `call:ID` where work forks. */
  #chains = [];
  /** Those that have failed or wait for a person, each with the type of the event that said so. */
  #halted = new Map();

  constructor(root) {
    this.root = root;
    this.#learn(root);
  }

  /** The class that gives an agent its colour. */
  colour(name) {
    return this.#speakers.includes(name) ? `agent-${this.#speakers.indexOf(name) % COLOURS}` : "agent-none";
  }

  /** For each agent at work, the names from the root down to it. */
  get working() {
    const going = this.#chains.filter((chain) => !this.#halted.has(chain));
    return going.filter((chain) => !this.#isQueued(chain, going)).map((chain) => chain.filter((it) => !isFork(it)));
  }

  apply(event) {
    const chain = event.path.filter((part) => !/^(turn|pass):/.test(part));
    const call = [...chain, `call:${event.id}`];
    const endsWithMessage = ["chat", "human"].includes(this.#agents.get(chain.at(-1))?.kind);
    switch (event.type) {
      case "user_message":
        this.#chains = [];
        return this.#enter([this.root.name]);
      case "selected":
        return this.#enter([...chain, event.agent]);
      case "transfer":
        return this.#enter([...chain, event.to]);
      case "tool_call":
      case "approval_decided":
        return this.#enter([...call, ...this.#calledBy(event)]);
      case "approval_needed":
        return this.#halted.set(this.#mark(call), event.type);
      case "input_needed":
        return this.#halted.set(this.#mark(chain), event.type);
      case "tool_result":
        return this.#drop(call, chain) && this.#mark(chain);
      case "model_call":
        if (event.failure) return this.#halted.set(this.#mark(chain), event.type);
        return event.outcome !== "discarded" && this.#mark(chain);
      case "branch_failed":
        for (const other of this.#chains) if (startsWith(other, chain)) this.#halted.set(other, event.type);
        return;
      case "progress":
        return numberOf(chain.at(-1)) ? this.#itemEnded(chain, event.fraction === 1) : this.#mark(chain);
      case "text_delta":
      case "input_given":
        return this.#mark(chain);
      case "retried":
        return this.#enter(chain);
      case "message":
        return endsWithMessage && !event.interim && !event.interrupted && this.#leave(chain);
      case "turn_ended":
        return this.#leave(chain);
      case "judged":
        return event.done && this.#leave(chain);
      case "run_ended": // A resume takes them up again, but a failed branch only once the run has failed too.
        for (const [other, why] of this.#halted)
          if (why !== "branch_failed" || event.reason === "error") this.#halted.delete(other);
    }
  }

  #learn(node) {
    if (this.#agents.has(node.name) && !node.children.length) return;
    if (node.traits.speaks && !this.#agents.has(node.name)) this.#speakers.push(node.name);
    this.#agents.set(node.name, node);
    for (const child of node.children) this.#learn(child);
  }

  #calledBy({ agent, function: name }) {
    const tools = this.#agents.get(agent)?.children.filter((child) => child.link === "tool") ?? [];
    return tools.map((tool) => tool.name).filter((tool) => name === tool || name.endsWith(`.${tool}`));
  }

  #enter(chain) {
    const { traits = {}, children = [] } = this.#agents.get(chain.at(-1)) ?? {};
    if (traits.at_once) children.forEach((child, index) => this.#enter([...chain, `branch:${index + 1}`, child.name]));
    else if (traits.in_order && children.length) this.#enter([...chain, children[0].name]);
    else this.#mark(chain);
  }

  #leave(chain) {
    const above = chain.slice(0, -1);
    const parent = this.#agents.get(above.at(-1));
    this.#drop(chain, above);
    if (numberOf(above.at(-1))) {
      const fanOut = above.slice(0, -1);
      if (!this.#drop(above, fanOut)) return;
      if (this.#agents.get(fanOut.at(-1))?.kind === "parallel") this.#leave(fanOut);
      else this.#mark(fanOut); // More items may follow.
    } else if (parent?.traits.in_order) {
      const index = parent.children.findIndex((child) => child.name === chain.at(-1)) + 1;
      const next = parent.children[parent.traits.repeats ? index % parent.children.length : index];
      if (next) this.#enter([...above, next.name]);
      else this.#leave(above);
    } else if (["chat", "switch"].includes(parent?.kind)) this.#leave(above);
    else if (above.length) this.#mark(above);
  }

  /** Only a map's progress tells whether it has more items. */
  #itemEnded(item, last) {
    const map = item.slice(0, -1);
    const { kind, children } = this.#agents.get(map.at(-1)) ?? {};
    const busy = this.#chains.some((other) => other.length > map.length && startsWith(other, map));
    if (kind !== "map") return;
    if (last) this.#leave(map);
    else if (!busy) this.#enter([...map, `branch:${numberOf(item.at(-1)) + 1}`, children[0].name]);
  }

  /** Branches get their `concurrency` places in order, and one that has ended, failed or waits gives its place up. */
  #isQueued(chain, going) {
    return chain.some((part, depth) => {
      const width = numberOf(part) && this.#agents.get(chain[depth - 1])?.concurrency;
      if (!width) return false;
      const beside = going.filter((other) => startsWith(other, chain.slice(0, depth)));
      return new Set(beside.map((other) => numberOf(other[depth])).filter((it) => it < numberOf(part))).size >= width;
    });
  }

  /** Ends the work under `chain`. True if none is left under `above` either. */
  #drop(chain, above) {
    this.#chains = this.#chains.filter((other) => !startsWith(other, chain));
    return !this.#chains.some((other) => startsWith(other, above));
  }

  /** This is at work, and so is nothing else but what runs beside it. */
  #mark(chain) {
    const beside = (other) => {
      const depth = chain.findIndex((part, index) => part !== other[index]);
      return depth >= 0 && isFork(chain[depth]) && isFork(other[depth] ?? "");
    };
    this.#chains = [...this.#chains.filter(beside), chain];
    return chain;
  }
}
