// The sessions API. Addresses are relative, so the page works wherever the server is mounted.

import { $ } from "./dom.js";
import { parse } from "./format.js";

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

let asking = null;

function askForToken(wrong) {
  asking ??= new Promise((resolve) => {
    $("login-note").textContent = wrong ? "That token was refused." : "It is kept in this tab until you close it.";
    $("login").onclose = () => asking && $("login").showModal();
    $("login").onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem("kernel-app-token", $("token").value.trim());
      $("token").value = "";
      asking = null;
      $("login").close();
      resolve();
    };
    $("login").showModal();
  });
  return asking;
}

async function send(path, options) {
  for (;;) {
    const token = sessionStorage.getItem("kernel-app-token");
    const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
    const response = await fetch(`v1/${path}`, { ...options, headers });
    if (response.ok) return response;
    if (response.status === 401) {
      await askForToken(Boolean(token));
      continue;
    }
    const body = await response.json().catch(() => null);
    throw new Refused(response.status, body?.error?.message ?? `The server answered ${response.status}.`);
  }
}

export async function request(method, path, body) {
  const content = body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await send(path, { method, ...content });
  return response.status === 204 ? null : response.json();
}

/** The events of one connection. This is not an EventSource, because that cannot send a token. */
export async function* events(id, after, signal) {
  const response = await send(`sessions/${id}/events`, {
    signal,
    cache: "no-store",
    headers: { "Last-Event-ID": after },
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done;) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((it) => it.startsWith("data: "))) {
      const event = parse(line.slice(6));
      if (!event.type) throw new Refused(503, event.error.message);
      yield event;
    }
  }
}
