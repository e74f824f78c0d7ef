// Values and paths as a person reads them.

const HIDDEN = /[\p{Cf}\u007f-\u009f\u2028\u2029]/gu;

/** Text in which invisible and direction-changing characters show, so that what is approved is what is seen. */
export const visible = (text) => text.replace(HIDDEN, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);
export const json = (value, indent) => visible(JSON.stringify(value ?? null, null, indent));

/** JSON.parse, except that a whole number too long for JavaScript, such as an account's, keeps its digits. */
export function parse(text) {
  const long = (value, source) => typeof value === "number" && /^-?\d{16,}$/.test(source);
  return JSON.parse(text, (_, value, found) => (long(value, found?.source) ? JSON.rawJSON(found.source) : value));
}

export const shown = (value) => (typeof value === "string" ? value : json(value, 2));
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const dollars = (cost) => (cost ? `$${cost.toFixed(cost < 0.001 ? 6 : 4)}` : "");
export const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);

export function when(seconds) {
  const date = new Date(seconds * 1000);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], today ? { timeStyle: "short" } : { month: "short", day: "numeric" });
}

export const agentsIn = (path) => path.filter((part) => !/^(turn|pass|branch|call):/.test(part));
export const inCall = (path) => path.some((part) => part.startsWith("call:"));
export const isControl = (call) => ["transfer_to_agent", "exit_loop", "ask_user"].includes(call.function);

export const verdictOf = (call) => (!call.approved ? "Denied" : call.edited ? "Approved with changes" : "Approved");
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
