// The server's API. Addresses are relative, so the page works wherever the server is mounted.

import { parse } from "./format.js";
import { update } from "./state.js";

const TOKEN = "kernel-app-token";

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const explain = (error) => (error instanceof Refused ? error.message : "The server cannot be reached.");
export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** The server has answered, so the page may hold somebody's data. */
let admitted = false;

export function signIn(token) {
  sessionStorage.setItem(TOKEN, token.trim());
  location.reload();
}

/** Loads the page anew, so that nothing of this user's is left in the tab. */
export function signOut() {
  for (const key of Object.keys(sessionStorage)) if (key.startsWith("kernel-app-")) sessionStorage.removeItem(key);
  history.replaceState(null, "", location.pathname);
  location.reload();
}

export async function send(path, options = {}) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`v1/${path}`, { cache: "no-store", ...options, headers });
  if (response.status === 401) {
    if (admitted) signOut();
    else
      update({ login: token ? "That token was refused." : "It is kept in this tab until you sign out or close it." });
    return new Promise(() => {}); // Either way, the page is loaded again.
  }
  admitted = true;
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refused(response.status, body?.error?.message ?? `The server answered ${response.status}.`);
}

export async function request(method, path, body, signal) {
  const content = body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await send(path, { method, signal, ...content });
  return response.status === 204 ? null : parse(await response.text());
}

export const get = (path, signal = AbortSignal.timeout(15_000)) => request("GET", path, null, signal);
export const post = (path, body) => request("POST", path, body);

/** The events of one connection, as many at a time as have come. An EventSource could not send a token. */
export async function* events(id, after, follow, signal) {
  const response = await send(`sessions/${id}/events?after=${after}&follow=${follow}`, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done;) {
    const lines = read.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    const batch = lines.filter((line) => line.startsWith("data: ")).map((line) => parse(line.slice(6)));
    if (batch.some((event) => !event.type)) throw new Refused(503, batch.at(-1).error.message);
    if (batch.length) yield batch;
  }
}
