// Values and paths as a person reads them.

const HIDDEN = /[\p{Cf}\u007f-\u009f\u2028\u2029]/gu;

/** Text in which invisible and direction-changing characters show, so that what is approved is what is seen. */
export const visible = (text) => text.replace(HIDDEN, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);
export const json = (value, indent) => visible(JSON.stringify(value ?? null, null, indent));

/** JSON.parse, except that a number which JavaScript would write otherwise, such as an account's, stays as it is. */
export function parseExactly(text) {
  const altered = (value, source) => typeof value === "number" && source && source !== String(value);
  return JSON.parse(text, (_, value, found) => (altered(value, found?.source) ? JSON.rawJSON(found.source) : value));
}

/** What the server sent. The fields that hold a function's or an agent's own data are read exactly. */
export function parse(text) {
  const parsed = JSON.parse(text);
  let exact = null;
  [parsed].flat().forEach((item, index) => {
    for (const field of ["arguments", "result", "value"].filter((name) => item?.[name] != null)) {
      exact ??= [parseExactly(text)].flat();
      item[field] = exact[index][field];
    }
  });
  return parsed;
}

export const shown = (value) => (typeof value === "string" ? value : json(value, 2));
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const dollars = (cost) => (cost ? `$${cost.toFixed(cost < 0.001 ? 6 : 4)}` : "");
export const bytes = (size) =>
  size < 1e3 ? count(size, "byte") : size < 1e6 ? `${Math.round(size / 1e3)} kB` : `${(size / 1e6).toFixed(1)} MB`;
export const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);

export function when(seconds) {
  const date = new Date(seconds * 1000);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], today ? { timeStyle: "short" } : { month: "short", day: "numeric" });
}

export const inCall = (path) => path.some((part) => part.startsWith("call:"));
export const isControl = (call) => ["transfer_to_agent", "exit_loop", "ask_user"].includes(call.function);

export const verdictOf = (call) => (!call.approved ? "Denied" : call.edited ? "Approved with changes" : "Approved");
export const gaveUp = (judged) => ["max_iterations", "max_tool_rounds"].includes(judged.by);
export const resumable = (status) => ["cancelled", "error", "interrupted"].includes(status);
export const waits = (reason) => ["awaiting_approval", "awaiting_input"].includes(reason);

export const STATUS = {
  running: "Running",
  awaiting_approval: "Needs approval",
  awaiting_input: "Needs an answer",
  cancelled: "Stopped",
  interrupted: "Interrupted",
  error: "Failed",
  budget: "Over budget",
  max_iterations: "Reached its limit",
};

/** How a run ended. One that went on after a loop had given up is not simply complete. */
export function endingOf({ reason, detail }) {
  if (reason !== "completed") return STATUS[reason];
  return ["", "forked"].includes(detail) ? "Completed" : "Ended short of its goal";
}

const CAUSES = {
  connection_lost: "The model server dropped the connection or went silent",
  unreachable: "The model server cannot be reached",
  rate_limited: "The model server is at its rate limit",
  context_length: "The request was too long for the model",
};
export const causeOf = (failedCall) => CAUSES[failedCall.code] ?? "The model call failed";
