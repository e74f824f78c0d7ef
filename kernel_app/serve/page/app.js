// The whole page, as a function of the state.

import { signIn } from "./api.js";
import { listedCard, submitted } from "./cards.js";
import { chatView, welcomeView } from "./chat.js";
import { composerView } from "./composer.js";
import { each, h } from "./dom.js";
import { STATUS } from "./format.js";
import { keyOfCall } from "./lists.js";
import { sidebarView } from "./sidebar.js";
import { update } from "./state.js";
import { timelineView, totalOf } from "./timeline.js";
import { treeView } from "./tree.js";

export const titleOf = ({ view, talk, team }) => (view === "approvals" ? "Waiting calls" : talk?.title || team?.name);

export function appView(state) {
  if (state.login) return loginView(state.login);
  if (!state.talk) return h("p#starting", { role: "status" }, state.problem);
  const { talk, view } = state;
  const tab = (name) => {
    const onclick = () => update({ view: name.toLowerCase() });
    return h("button", { "aria-pressed": String(view === name.toLowerCase()), onclick }, name);
  };
  return h(
    "div#app",
    { "data-view": view, class: state.dragging && "dragging" },
    h("nav#views", { "aria-label": "Views" }, each(["Sessions", "Chat", "Run"], tab)),
    sidebarView(state),
    h(
      "main",
      h(
        "header",
        h("h1#title", titleOf(state)),
        h("span#status", { role: "status", class: talk.status }, STATUS[talk.status]),
      ),
      view === "approvals" && approvalsView(state.approvals),
      h(
        "div#scroller",
        { tabindex: 0, role: "region", "aria-label": "Conversation" },
        !talk.id && welcomeView(state.team),
        chatView(talk),
      ),
      composerView(state),
    ),
    h(
      "aside#run",
      { "aria-label": "The team and the run" },
      h("section", { tabindex: 0 }, h("h2.caption", "Agents"), treeView(talk)),
      h(
        "section#steps",
        { tabindex: 0 },
        h("header", h("h2.caption", "Timeline"), h("span#total.meta", totalOf(talk))),
        timelineView(talk),
      ),
    ),
  );
}

function approvalsView({ calls, answered, problem }) {
  const done = new Set(answered.map(keyOfCall));
  const waiting = calls?.filter((call) => !done.has(keyOfCall(call)));
  return h(
    "section#approvals",
    { tabindex: 0, "aria-label": "Waiting calls" },
    problem && h("p.notice.error", { role: "alert" }, problem),
    waiting?.length === 0 && !problem && h("p.notice", "No call waits for your approval."),
    each(waiting ?? [], listedCard),
    answered.length > 0 && h("h2.caption", "Answered"),
    each(answered, listedCard),
  );
}

function loginView(note) {
  return h(
    "dialog#login",
    { open: true, "aria-labelledby": "login-title" },
    h(
      "form",
      { onsubmit: submitted((form) => signIn(form.elements.token.value)) },
      h("h2#login-title", "This server needs a token"),
      h("p", note),
      h("input#token", {
        type: "password",
        "aria-label": "Token",
        autocomplete: "off",
        pattern: "\\s*[!-~]+\\s*",
        required: true,
      }),
      h("button.primary", "Continue"),
    ),
  );
}
