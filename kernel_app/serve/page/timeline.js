// Each run step by step: who was chosen and why, calls and results, state, time and tokens.

import { h } from "./dom.js";
import { STATUS, count, dollars, duration, isControl, json, shown, verdictOf, waits } from "./format.js";

const PURPOSES = { selection: "asks who is next", termination: "asks if it is done", summary: "asks for a summary" };

export class Timeline {
  #run = null;

  constructor(element, tree) {
    Object.assign(this, { element, tree });
    element.replaceChildren();
  }

  apply(event) {
    if (!event.seq) return;
    if (this.#run?.id !== event.run) this.#open(event);
    const run = this.#run;
    if (event.type === "user_message") run.title.textContent = event.text || "(an image)";
    if (!event.path.length && event.type !== "state" && event.type !== "run_ended") return;
    run.since ??= event.time - (event.seconds ?? 0);
    const step = this.#stepFor(event);
    if (step) this.#place(event.path).append(step);
  }

  #open(event) {
    if (this.#run) this.#run.details.open = false;
    const [title, totals, steps] = [h("b"), h("span.meta"), h("ol.steps")];
    const details = h("details.turn", { open: "" }, h("summary", title, totals), steps);
    this.#run = { id: event.run, details, title, totals, steps, since: event.time, seconds: 0 };
    Object.assign(this.#run, { places: new Map(), calls: new Map() });
    this.element.append(details);
  }

  /** The list that an event belongs in. Branches get a lane each, and a called agent a list under its call. */
  #place(path) {
    const { places, calls } = this.#run;
    const once = (key, make) => places.get(key) ?? places.set(key, make()).get(key);
    let list = this.#run.steps;
    path.forEach((part, depth) => {
      const [kind, id] = [part.slice(0, part.indexOf(":") + 1), part.slice(part.indexOf(":") + 1)];
      const [above, here] = [path.slice(0, depth).join("/"), path.slice(0, depth + 1).join("/")];
      if (kind === "pass:") once(here, () => list.appendChild(h("li.pass", `${path[depth - 1]} · pass ${id}`)));
      else if (kind === "call:" && calls.has(id) && depth < path.length - 1) {
        list = once(here, () => calls.get(id).step.appendChild(h("ol.steps")));
      } else if (kind === "branch:") {
        const lanes = once(`${above}/lanes`, () => list.appendChild(h("li.lanes", { "aria-label": "In parallel" })));
        list = once(here, () => this.#lane(lanes, Number(id), path[depth + 1]));
      }
    });
    return list;
  }

  #lane(lanes, number, agent) {
    const list = h("ol.steps");
    const lane = h(`div.lane.${this.tree.colour(agent)}`, { "data-number": number }, h("h3", agent), list);
    lanes.insertBefore(lane, [...lanes.children].find((other) => Number(other.dataset.number) > number) ?? null);
    return list;
  }

  #stepFor(event) {
    const name = (agent) => h(`b.name.${this.tree.colour(agent)}`, agent);
    const ownsLane = event.path.at(-2)?.startsWith("branch:");
    const why = [event.by, event.reason].filter(Boolean).join(": ");
    switch (event.type) {
      case "selected":
        return step("choice", [name(event.agent), " is chosen"], "", why);
      case "transfer":
        return step("choice", [name(event.agent), " hands over to ", name(event.to)]);
      case "judged":
        return step(event.done ? "done" : "choice", event.done ? "Judged done" : "Judged not done", "", why);
      case "escalated":
        return step("done", [name(event.agent), " ends the loop"]);
      case "model_call":
        return modelStep(event, !ownsLane && name(event.agent));
      case "tool_call":
        return isControl(event) ? null : this.#call(event);
      case "tool_result":
        return this.#result(event);
      case "approval_needed":
        return step("wait", "Waits for approval");
      case "approval_decided":
        this.#release(event);
        return step(event.approved ? "done" : "failed", verdictOf(event), "", event.reason);
      case "input_needed":
        return step("wait", [name(event.agent), " asks"], "", event.question);
      case "retried":
        return step("failed", [name(event.agent), " tries again"], "", event.error);
      case "state":
        return step(
          "state",
          [h("code", event.key), event.deleted ? " is deleted" : " is set"],
          "",
          !event.deleted && value("=", event.value),
        );
      case "summary":
        return step("state", `${count(event.covers, "message")} summarized`, "", value("=", event.summary));
      case "context_reduced":
        return step("state", "context reduced", `to about ${count(event.tokens, "token")}`);
      case "tools_offered":
        return step("state", `${count(event.functions.length, "function")} on offer`, "", value("=", event.functions));
      case "run_ended":
        return this.#end(event);
    }
  }

  #call(event) {
    const given = Object.keys(event.arguments).length > 0 && value("in", event.arguments);
    const node = step(
      "tool",
      h(
        "code",
        event.function.split(/(?<=\.)/).map((part) => [part, h("wbr")]),
      ),
      "…",
      given,
    );
    this.#run.calls.set(event.id, { step: node, since: event.time });
    return node;
  }

  /** The call's time starts at the answer, and its arguments are those that were approved. */
  #release(event) {
    const call = this.#run.calls.get(event.id);
    if (!call) return;
    call.since = event.time;
    if (event.edited) call.step.querySelector(".value")?.replaceWith(value("in", event.arguments));
  }

  #result(event) {
    const call = this.#run.calls.get(event.id);
    if (!call) return;
    call.step.querySelector(".meta").textContent = duration(Math.max(0, event.time - call.since));
    call.step.classList.toggle("failed", event.error !== null);
    call.step.append(h("div.detail", event.error ?? value("out", event.result)));
  }

  #end({ time, usage, reason, error, detail }) {
    const run = this.#run;
    run.seconds += time - run.since;
    run.since = null; // A wait for approval or for a resume is not the run's time.
    const tokens = count(usage.input_tokens + usage.output_tokens, "token");
    const spent = [duration(run.seconds), count(usage.model_calls, "model call"), tokens, dollars(usage.cost)];
    run.totals.textContent = spent.filter(Boolean).join(" · ");
    if (waits(reason)) return;
    return step(
      { completed: "done", error: "failed" }[reason] ?? "wait",
      STATUS[reason] ?? "Completed",
      "",
      error ?? detail,
    );
  }
}

function step(kind, title, meta, detail) {
  return h(`li.step.${kind}`, h("div.line", h("span", title), h("span.meta", meta)), detail && h("div.detail", detail));
}

function modelStep({ purpose, outcome, usage, seconds, model, calls }, name) {
  const did = { ...PURPOSES, reply: calls.length ? "picks a tool" : "replies" }[purpose] ?? "asks the model";
  const trouble = { failed: "does not finish", discarded: "starts early, on a wrong guess" }[outcome];
  const tokens = `${usage.input_tokens.toLocaleString()} → ${usage.output_tokens.toLocaleString()} tok`;
  const cost = [h("span", duration(seconds)), !trouble && h("span", tokens), usage.cost > 0 && h("span", dollars(usage.cost))];
  const node = step("model", [name, h("span.did", ` ${trouble ?? did}`)], cost);
  node.title = `${model}: ${count(usage.input_tokens, "token")} in, ${usage.output_tokens.toLocaleString()} out`;
  return node;
}

/** One line, which opens to the whole value. */
function value(label, data) {
  const line = (typeof data === "string" ? data : json(data)).slice(0, 200);
  return h("details.value", h("summary", h("i", label), h("code", line)), h("pre.wrapped", shown(data)));
}
