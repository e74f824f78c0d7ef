// Each run step by step: who was chosen and why, calls and results, state, time, tokens and cost.

import { each, h } from "./dom.js";
import {
  causeOf,
  count,
  dollars,
  duration,
  endingOf,
  gaveUp,
  isControl,
  json,
  shown,
  verdictOf,
  waits,
} from "./format.js";

const PURPOSES = { selection: "asks who is next", termination: "asks if it is done", summary: "asks for a summary" };
/** What each run's events have come to so far. */
const folded = new WeakMap();

function foldedOf({ runs, activity }) {
  return [...runs.values()].map((events) => {
    if (!folded.has(events)) folded.set(events, new Steps(activity));
    return folded.get(events).through(events);
  });
}

export function timelineView(talk) {
  const runs = foldedOf(talk).filter((run) => run.title);
  return h(
    "div#timeline",
    each(runs, (run) => run.view(run === runs.at(-1))),
  );
}

export const totalOf = (talk) => spent(foldedOf(talk).flatMap((run) => run.usages));

function spent(usages) {
  if (!usages.length) return "";
  const sum = (field) => usages.reduce((total, usage) => total + (usage[field] ?? 0), 0);
  const unpriced = usages.some((usage) => usage.cost === null && usage.input_tokens + usage.output_tokens > 0);
  const cost = sum("cost") > 0 && (unpriced ? "at least " : "") + dollars(sum("cost"));
  const tokens = count(sum("input_tokens") + sum("output_tokens"), "token");
  return [count(sum("model_calls"), "model call"), tokens, cost].filter(Boolean).join(" · ");
}

/** One run. A list holds steps, and rows of `lanes`; a step or a lane may have a `list` of its own. */
class Steps {
  title = "";
  usages = [];
  #list = [];
  #places = new Map();
  #calls = new Map();
  #count = 0;
  /** The run's own time, which leaves out its waits for a person, and the time of its last event while it runs. */
  #clock = 0;
  #last = null;
  #drawn = null;

  constructor(activity) {
    this.activity = activity;
  }

  through(events) {
    for (; this.#count < events.length; this.#drawn = null) this.#apply(events[this.#count++]);
    return this;
  }

  view(open) {
    if (this.#drawn?.[1].open === open) return this.#drawn;
    const totals = [this.#clock > 0 && duration(this.#clock), spent(this.usages)].filter(Boolean).join(" · ");
    const summary = h("summary", h("b", this.title), h("span.meta", totals));
    return (this.#drawn = h("details.turn", { key: this.id, open }, summary, this.#listView(this.#list)));
  }

  #apply(event) {
    this.id = event.run;
    if (event.type === "user_message") this.title = event.text || event.files?.[0]?.name || "(an image)";
    if (event.type === "model_call") this.usages.push(event.usage);
    const took = event.type === "model_call" ? event.seconds : 0;
    // A new message closes the calls of a run that waited, which does not make that run go on.
    const closes = this.#last === null && event.type === "tool_result" && event.error !== null;
    this.#clock = Math.max(took, this.#clock + (this.#last === null ? took : Math.max(0, event.time - this.#last)));
    if (!closes) this.#last = Math.max(event.time, this.#last ?? 0);
    const step = this.#stepFor(event);
    if (step) this.#place(event).push(step);
    if (event.type !== "run_ended") return;
    // What a resume brings comes below, not in the lanes and calls above.
    this.#last = null;
    this.#places.clear();
    for (const call of this.#calls.values()) call.step = null;
  }

  /** The list that an event belongs in. Branches get a lane each, and a called agent a list under its call. */
  #place({ path, agent }) {
    const once = (key, make) => this.#places.get(key) ?? this.#places.set(key, make()).get(key);
    const added = (list, entry) => (list.push(entry), entry);
    let list = this.#list;
    path.forEach((part, depth) => {
      const [, kind, id] = part.match(/^(pass|call|branch):(.*)/s) ?? [];
      const [above, here] = [path.slice(0, depth).join("/"), path.slice(0, depth + 1).join("/")];
      if (kind === "pass") once(here, () => added(list, { pass: `${path[depth - 1]} · pass ${id}` }));
      else if (kind === "call" && this.#calls.has(id) && depth < path.length - 1) list = this.#callStep(id, list).list;
      else if (kind === "branch") {
        const { lanes } = once(`${above}/lanes`, () => added(list, { lanes: [] }));
        const lane = () => ({ number: Number(id), agent: path[depth + 1] ?? agent, list: [] });
        list = once(here, () => added(lanes, lane())).list;
      }
    });
    return list;
  }

  /** A call gets a step where it begins, and another where it goes on after a pause. */
  #callStep(id, list) {
    const call = this.#calls.get(id);
    if (!call.step) {
      const given = Object.keys(call.arguments).length > 0 && value("in", call.arguments);
      list.push((call.step = { ...step("tool", [functionName(call)], [], given), list: [] }));
    }
    return call.step;
  }

  #stepFor(event) {
    const name = (agent) => h(`b.name.${this.activity.colour(agent)}`, agent);
    const why = [event.by, event.reason].filter(Boolean).join(": ");
    switch (event.type) {
      case "selected":
        return step("choice", [name(event.agent), " is chosen"], [], why);
      case "transfer":
        return step("choice", [name(event.agent), " hands over to ", name(event.to)]);
      case "judged":
        if (gaveUp(event)) return step("wait", [name(event.agent), " gives up"], [], event.reason);
        return step(event.done ? "done" : "choice", [event.done ? "Judged done" : "Judged not done"], [], why);
      case "escalated":
        return step("done", [name(event.agent), " ends the loop"]);
      case "model_call":
        return modelStep(event, !event.path.at(-2)?.startsWith("branch:") && name(event.agent));
      case "tool_call":
      case "approval_needed":
      case "approval_decided":
      case "tool_result":
        return isControl(event) ? null : this.#callEvent(event);
      case "input_needed":
        return step("wait", [name(event.agent), " asks"], [], event.question);
      case "input_given":
        return step("choice", ["Answered"], [], event.text);
      case "retried":
        return step("failed", [name(event.agent), " tries again"], [], event.error);
      case "branch_failed":
        return step("failed", [name(event.agent), " fails"]);
      case "state":
        return step(
          "state",
          [h("code", event.key), event.deleted ? " is deleted" : " is set"],
          [],
          !event.deleted && value("=", event.value),
        );
      case "summary":
        return step("state", [`${count(event.covers, "message")} summarized`], [], value("=", event.summary));
      case "context_reduced":
        return step("state", ["context reduced"], [`to about ${count(event.tokens, "token")}`]);
      case "tools_offered":
        return step(
          "state",
          [`${count(event.functions.length, "function")} on offer`],
          [],
          value("=", event.functions),
        );
      case "run_ended":
        return !waits(event.reason) && endStep(event);
    }
  }

  #callEvent(event) {
    const list = this.#place(event);
    if (event.type === "tool_call") this.#calls.set(event.id, { ...event, since: this.#clock });
    const call = this.#calls.get(event.id);
    if (!call) return;
    if (event.type === "approval_needed") {
      const waiting = step("wait", [functionName(call), " waits for approval"], [], event.problem);
      if (call.step) Object.assign(call.step, waiting);
      else list.push(waiting);
      Object.assign(call, { step: null, runs: false });
    } else if (event.type === "approval_decided") {
      list.push(step(event.approved ? "done" : "failed", [verdictOf(event)], [], event.reason));
      Object.assign(call, {
        arguments: event.arguments,
        since: this.#clock,
        runs: event.approved,
        denied: !event.approved,
      });
      if (event.approved) this.#callStep(event.id, list);
    } else if (event.type === "tool_call") this.#callStep(event.id, list);
    else if (call.runs === false) return !call.denied && step("wait", [functionName(call), " is not run"]);
    else {
      const kind = event.outcome_unknown ? "tool.wait" : event.error === null ? "tool" : "tool.failed";
      const outcome =
        event.error ?? value("out", event.result || (event.files?.map((file) => file.name) ?? event.result));
      Object.assign(this.#callStep(event.id, list), { kind, outcome, meta: [duration(this.#clock - call.since)] });
    }
  }

  #listView(list) {
    const lane = ({ number, agent, list }) =>
      h(`div.lane.${this.activity.colour(agent)}`, { key: number }, h("h3", agent), this.#listView(list));
    const entry = ({ pass, lanes, kind, title, meta, detail, list, outcome, tip }, key) => {
      if (pass) return h("li.pass", { key }, pass);
      if (lanes)
        return h(
          "li.lanes",
          { key, "aria-label": "In parallel" },
          each(
            lanes.toSorted((a, b) => a.number - b.number),
            lane,
          ),
        );
      return h(
        `li.step.${kind}`,
        { key, title: tip },
        h(
          "div.line",
          h("span", ...title),
          h(
            "span.meta",
            each(meta, (text) => text && h("span", text)),
          ),
        ),
        detail && h("div.detail", detail),
        list?.length > 0 && this.#listView(list),
        outcome && h("div.detail", outcome),
      );
    };
    return h("ol.steps", each(list, entry));
  }
}

const step = (kind, title, meta = [], detail = "") => ({ kind, title, meta, detail });
const functionName = (call) => h("code", ...call.function.split(/(?<=\.)/).flatMap((part) => [part, h("wbr")]));

function modelStep(event, name) {
  const { purpose, outcome, usage, seconds, model, calls, code } = event;
  const did = { ...PURPOSES, reply: calls.length ? "picks a tool" : "replies" }[purpose] ?? "asks the model";
  const trouble = { failed: "does not finish", discarded: "starts early, on a wrong guess" }[outcome];
  const tokens = `${usage.input_tokens.toLocaleString()} → ${usage.output_tokens.toLocaleString()} tok`;
  const meta = [duration(seconds), !trouble && tokens, dollars(usage.cost)];
  const cause = outcome === "failed" && code && causeOf(event);
  const tip = `${model}: ${count(usage.input_tokens, "token")} in, ${usage.output_tokens.toLocaleString()} out`;
  return { ...step(cause ? "model.failed" : "model", [name, h("span.did", ` ${trouble ?? did}`)], meta, cause), tip };
}

function endStep(event) {
  const title = endingOf(event);
  return step(
    title === "Completed" ? "done" : event.error ? "failed" : "wait",
    [title],
    [],
    event.error ?? event.detail,
  );
}

/** One line, which opens to the whole value. */
function value(label, data) {
  const line = (typeof data === "string" ? data : json(data)).slice(0, 200);
  return h("details.value", h("summary", h("i", label), h("code", line)), h("pre.wrapped", shown(data)));
}
