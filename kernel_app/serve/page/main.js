// The page's controls. The address after "#" is the open session.

import { request } from "./api.js";
import { Conversation } from "./conversation.js";
import { $, h, stickToEnd } from "./dom.js";
import { STATUS } from "./format.js";
import { SessionList } from "./session-list.js";
import { switchThemeWith } from "./theme.js";

const box = $("message");
const toEnd = [stickToEnd($("scroller"), $("chat")), stickToEnd($("steps"), $("timeline"))];
const list = new SessionList($("sessions"), (id) => id === talk.id && startNew(), complain);
let teams = new Map();
let talk = null;

function complain(error) {
  $("problem").textContent = error?.message ?? error;
  $("problem").hidden = !error;
}

function showView(view) {
  document.body.dataset.view = view;
  for (const button of $("views").children) button.setAttribute("aria-pressed", button.dataset.view === view);
}

function refresh() {
  const running = talk.status === "running";
  if (talk.id && location.hash !== `#${talk.id}`) history.pushState(null, "", `#${talk.id}`);
  document.title = `${talk.title || talk.team.name} · kernel-app`;
  $("title").textContent = talk.title || talk.team.name;
  $("status").textContent = STATUS[talk.status] ?? "";
  $("status").className = talk.status;
  $("welcome").hidden = talk.status !== "new";
  $("stop").hidden = !running;
  $("send").hidden = running;
  $("resume").hidden = !["cancelled", "error", "interrupted"].includes(talk.status);
  complain(talk.problem);
  list.show(talk.team.name, talk.id);
}

function begin(team) {
  talk?.close();
  talk = new Conversation(team, refresh);
  $("team").value = team.name;
  box.placeholder = `Message ${team.name}`;
  const examples = team.examples.slice(0, 4).map((text) => h("button", { onclick: () => send(text) }, text));
  $("welcome").replaceChildren(h("h2", team.name), h("p", team.description), h("div.examples", examples));
  $("inputs").replaceChildren(...team.inputs.map((key) => h("label", key, h("input", { name: key }))));
  for (const stick of toEnd) stick();
}

function startNew() {
  if (location.hash) history.pushState(null, "", location.pathname);
  begin(teams.get($("team").value));
  refresh();
}

async function route() {
  const id = location.hash.slice(1);
  if (!id) return startNew();
  try {
    const session = await request("GET", `sessions/${encodeURIComponent(id)}`);
    if (location.hash !== `#${id}`) return;
    begin(teams.get(session.team));
    talk.open(session);
  } catch (error) {
    history.replaceState(null, "", location.pathname);
    startNew();
    complain(error);
  }
}

/** True if the server took the message. */
function send(text) {
  const filled = [...$("inputs").querySelectorAll("input")].filter((input) => input.value);
  for (const stick of toEnd) stick();
  return talk.act("messages", { text, state: Object.fromEntries(filled.map((input) => [input.name, input.value])) });
}

$("composer").onsubmit = async (event) => {
  event.preventDefault();
  const text = box.value.trim();
  if (!text || !talk || talk.status === "running") return;
  box.value = "";
  box.focus();
  if (!(await send(text))) box.value ||= text;
};

box.onkeydown = (event) => {
  // Safari ends a composition before its Enter arrives, which leaves only the key code 229 to tell by.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  $("composer").requestSubmit();
};

document.onkeydown = (event) => {
  const composing = event.isComposing || event.keyCode === 229;
  if (event.key === "Escape" && !composing && talk?.id && talk.status === "running") talk.act("cancel");
};

$("stop").onclick = () => talk.id && talk.act("cancel").then(() => box.focus());
$("resume").onclick = () => talk.act("resume").then(() => box.focus());
$("team").onchange = startNew;
$("new").onclick = () => {
  startNew();
  showView("chat");
  box.focus();
};
$("sessions").onclick = (event) => event.target.closest("a") && showView("chat");
$("views").onclick = (event) => event.target.dataset.view && showView(event.target.dataset.view);
switchThemeWith($("theme"));

try {
  teams = new Map((await request("GET", "teams")).map((team) => [team.name, team]));
  $("team").replaceChildren(...[...teams.keys()].map((name) => h("option", { value: name }, name)));
  window.onhashchange = route;
  await route();
} catch (error) {
  complain(error);
}
