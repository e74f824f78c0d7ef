// The teams, and the sessions with the chosen one.

import { remove, search, showOlder, startNew, switchTheme } from "./actions.js";
import { hasToken, signOut } from "./api.js";
import { $, each, h } from "./dom.js";
import { STATUS, when } from "./format.js";
import { state, update } from "./state.js";

export function sidebarView({ teams, team, sessions, approvals, supervised, view, theme }) {
  const choose = ({ target }) => startNew(teams.find((it) => it.name === target.value));
  const fresh = () => (startNew(), requestAnimationFrame(() => $("message").focus()));
  const waiting = approvals.calls?.length > 0 && h("span.tag.warn", String(approvals.calls.length));
  const toApprovals = {
    href: "#approvals",
    "aria-current": view === "approvals",
    onclick: () => update({ view: "approvals" }),
  };
  return h(
    "nav#sidebar",
    { "aria-label": "Sessions" },
    h("div.brand", h("img", { src: "page/icon.svg", alt: "", width: 24, height: 24 }), "kernel-app"),
    h("label.caption", { for: "team" }, "Team"),
    h(
      "select#team",
      { text: team.name, onchange: choose },
      each(teams, ({ name }) => h("option", { value: name }, name)),
    ),
    h("button#new", { onclick: fresh }, "New session"),
    supervised && h("a#to-approvals", toApprovals, "Waiting calls", waiting),
    h("h2.caption", "Sessions"),
    h("input#search", {
      type: "search",
      placeholder: "Search",
      "aria-label": "Search the sessions",
      maxlength: 200,
      oninput: ({ target }) => search(target.value),
    }),
    noteView(sessions),
    h(
      "ul#sessions",
      each(sessions.rows ?? [], rowView),
      sessions.rows?.length === sessions.limit &&
        h("li.older", h("button.quiet", { onclick: showOlder }, "Show older")),
    ),
    h(
      "footer",
      h("a", { href: "docs", target: "_blank" }, "API reference"),
      h("button#theme.quiet", { onclick: switchTheme }, `Theme: ${theme}`),
      hasToken() && h("button#sign-out.quiet", { onclick: signOut }, "Sign out"),
    ),
  );
}

function noteView({ rows, query, problem }) {
  if (problem)
    return h(
      "p.note.bad",
      { role: "alert" },
      `The list ${rows ? "may be out of date" : "could not be read"}. ${problem}`,
    );
  return (
    !rows?.length && h("p.note", { role: "status" }, !rows ? "Loading…" : query.trim() ? "Nothing found." : "None yet.")
  );
}

function rowView(row) {
  const open = row.id === state.talk.id;
  const title = (open && state.talk.title) || row.title || "Untitled";
  const status = open && state.talk.status !== "new" ? state.talk.status : row.status;
  return h(
    "li",
    { key: row.id },
    h(
      "a",
      {
        href: `#${row.id}`,
        "aria-current": open && state.view !== "approvals",
        onclick: () => update({ view: "chat" }),
      },
      h("span", title),
      row.excerpt && row.excerpt !== title && h("small.excerpt", row.excerpt),
      h("small", when(row.updated), STATUS[status] && h(`span.${status}`, ` · ${STATUS[status]}`)),
    ),
    h(
      "button.quiet.delete",
      { onclick: () => remove(row, title), "aria-label": `Delete ${title}`, title: "Delete" },
      "×",
    ),
  );
}
