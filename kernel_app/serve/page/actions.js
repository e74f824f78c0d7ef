// What the user can do. The address after "#" is the open session, or "approvals".

import { Refused, explain, get, post, request } from "./api.js";
import { Conversation } from "./conversation.js";
import { $, copyText } from "./dom.js";
import { attachmentsOf, encoded } from "./files.js";
import { keyOfCall, loadApprovals, loadSessions } from "./lists.js";
import { state, update } from "./state.js";

const THEMES = ["auto", "light", "dark"];
export const TEAM = "kernel-app-team";

const draftKey = () => `kernel-app-draft:${state.talk.id ?? ""}`;
const toEnd = () => ["scroller", "steps"].forEach((id) => $(id)?.dispatchEvent(new Event("toend")));
/** On a phone, focus in the message box would bring up the keyboard. */
const refocus = () => $(matchMedia("(pointer: coarse)").matches ? "scroller" : "message")?.focus();
const focusSoon = (selector) => requestAnimationFrame(() => document.querySelector(selector)?.focus());

function begin(team, id) {
  const other = team !== state.team;
  state.talk?.close();
  update({ team, talk: new Conversation(team), view: "chat", editing: null, problem: "" });
  if (id) state.talk.open(id);
  state.draft = { text: "", inputs: {}, ...JSON.parse(sessionStorage.getItem(draftKey())), files: [] };
  sessionStorage.setItem(TEAM, team.name);
  if (other) state.sessions.rows = null;
  if (other) loadSessions();
  toEnd();
}

export function startNew(team = state.team) {
  if (location.hash) history.pushState(null, "", location.pathname);
  const { text } = state.draft;
  const unsent = state.talk && !state.talk.id;
  begin(team);
  if (unsent) write({ text });
}

export async function route() {
  const id = location.hash.slice(1);
  if (!id || !state.talk) begin(state.team);
  if (id === "approvals") {
    update({ view: "approvals" });
    return loadApprovals();
  }
  if (!id || id === state.talk.id) return update({ view: "chat" });
  try {
    const session = await get(`page/sessions/${encodeURIComponent(id)}`);
    if (location.hash === `#${id}`)
      begin(
        state.teams.find((team) => team.name === session.team),
        session.id,
      );
  } catch (error) {
    if (location.hash !== `#${id}`) return;
    history.replaceState(null, "", location.pathname);
    begin(state.team);
    update({ problem: explain(error) });
  }
}

export function write(changes) {
  update({ draft: { ...state.draft, ...changes } });
  const { text, inputs } = state.draft;
  try {
    sessionStorage.setItem(draftKey(), JSON.stringify({ text, inputs }));
  } catch {
    sessionStorage.removeItem(draftKey()); // It is too long to keep.
  }
}

export const attach = (files) => write({ files: [...state.draft.files, ...files] });

/** Does one thing at a time, and shows why it failed. True if it did not. */
async function attempt(work, failed = (error) => update({ problem: explain(error) })) {
  if (state.busy) return false;
  update({ busy: true, problem: "" });
  try {
    await work(state.talk);
    return true;
  } catch (error) {
    failed(error);
    return false;
  } finally {
    update({ busy: false });
    state.talk.sync();
    loadSessions();
  }
}

async function startTurn(talk, verb, body) {
  await post(`sessions/${talk.id}/${verb}`, body);
  talk.started();
  toEnd();
}

async function messageOf(text, files) {
  const inputs = Object.entries(state.draft.inputs).filter(([key, value]) => value && state.team.inputs.includes(key));
  return {
    text,
    state: Object.fromEntries(inputs),
    ...(files.length && { files: await Promise.all(files.map(encoded)) }),
  };
}

/** A session that was made for a message is not left behind if that is refused. */
async function sendFirst({ id }, message) {
  await post(`sessions/${id}/messages`, message).catch(async (error) => {
    if (error instanceof Refused) await request("DELETE", `sessions/${id}`).catch(() => {});
    throw error;
  });
  return id;
}

export function say(text, files = []) {
  return attempt(async (talk) => {
    const [team, message] = [state.team.name, await messageOf(text, files)];
    if (talk.id) return startTurn(talk, "messages", message);
    const id = await sendFirst(await post("sessions", { team }), message);
    if (talk !== state.talk) return;
    history.pushState(null, "", `#${id}`);
    sessionStorage.removeItem(draftKey());
    talk.open(id);
    talk.started();
    write({});
  });
}

export async function sendDraft() {
  const { talk, busy, draft } = state;
  if (busy || talk.running || !(draft.text.trim() || draft.files.length)) return;
  write({ text: "", files: [] });
  $("message").value = ""; // At once, since the next key may come before the next frame.
  refocus();
  if ((await say(draft.text.trim(), draft.files)) || talk !== state.talk) return;
  const text = [draft.text, state.draft.text].filter(Boolean).join("\n");
  write({ text, files: [...draft.files, ...state.draft.files] });
}

export const stop = () => attempt((talk) => post(`sessions/${talk.id}/cancel`)).then(refocus);
export const resume = () => attempt((talk) => startTurn(talk, "resume")).then(refocus);
export const dismiss = () => attempt((talk) => post(`sessions/${talk.id}/dismiss`)).then(refocus);

export function answer(question, given) {
  return attempt((talk) => startTurn(talk, "answer", { question: question.id, answer: given })).then(refocus);
}

/** `verb` is "approve" or "deny". If the call has been answered elsewhere, the page shows that answer in a moment. */
export async function decide(call, verb, fields) {
  const key = keyOfCall(call);
  const listed = state.view === "approvals";
  const work = async (talk) => {
    const receipt = await post(`sessions/${call.session}/${verb}`, { call: call.id, ...fields });
    if (talk.id === call.session) talk.started();
    const ran = receipt.arguments ?? { ...call.arguments, ...fields.arguments };
    const decision = { approved: verb === "approve", edited: Boolean(fields.arguments), reason: fields.reason };
    if (listed)
      state.approvals.answered.unshift({ ...call, decision, arguments: ran, ...(decision.edited && { preview: "" }) });
  };
  state.refusals.delete(key);
  if (await attempt(work, (error) => state.refusals.set(key, explain(error)))) {
    update({ editing: null });
    if (listed) $("approvals").focus();
    else refocus();
  }
  if (!listed) return;
  await loadApprovals();
  const { calls, answered } = state.approvals;
  if (state.refusals.has(key) && !calls.map(keyOfCall).includes(key)) answered.unshift({ ...call, missed: true });
  update();
}

export function edit(key) {
  update({ editing: key });
  if (key) focusSoon(".editing textarea");
  else refocus();
}

/** The session is kept as it is, and a copy of it goes on from the edited message. */
export function runAgain(message, text) {
  return attempt(async (talk) => {
    const body = { ...(await messageOf(text, await attachmentsOf(message))), images: message.images };
    location.hash = await sendFirst(await post(`sessions/${talk.id}/fork`, { before: message.run }), body);
    refocus();
  });
}

export function remove(session, title) {
  if (!confirm(`Delete “${title}” for good?`)) return;
  return attempt(async (talk) => {
    await request("DELETE", `sessions/${session.id}`);
    sessionStorage.removeItem(`kernel-app-draft:${session.id}`);
    if (session.id === talk.id) startNew();
  });
}

let typing = 0;

export function search(query) {
  state.sessions.query = query;
  clearTimeout(typing);
  typing = setTimeout(loadSessions, 200);
}

export function showOlder() {
  state.sessions.limit = Math.min(1000, state.sessions.limit + 50);
  loadSessions();
}

export async function copy(key, text) {
  await copyText(text).then(
    () => update({ copied: key }),
    (error) => update({ problem: error.message }),
  );
  setTimeout(() => state.copied === key && update({ copied: null }), 1500);
}

export function switchTheme() {
  update({ theme: THEMES[(THEMES.indexOf(state.theme) + 1) % THEMES.length] });
  localStorage.setItem("kernel-app-theme", state.theme);
}
