// The cards of calls that need approval, and of questions.

import { answer, decide, dismiss, edit } from "./actions.js";
import { each, h } from "./dom.js";
import { filesView } from "./files.js";
import { json, parseExactly, shown, verdictOf, visible, when } from "./format.js";
import { keyOfCall } from "./lists.js";
import { state, update } from "./state.js";

export const submitted = (handle) => (event) => (event.preventDefault(), handle(event.target));

/** What came of a call that was let run, as a tone and words. */
export function outcomeOf({ outcome }, { running, status }) {
  if (outcome?.outcome_unknown) return ["warn", "Outcome unknown"];
  if (outcome) return outcome.error === null ? ["good", "Done"] : ["bad", "Failed"];
  if (running) return ["", "Running"];
  return status.startsWith("awaiting") ? ["warn", "Not finished"] : ["warn", "Outcome unknown"];
}

/** A call of the open conversation. */
export function callCard(call, talk) {
  const { decision, outcome } = call;
  if (!decision && !outcome)
    return waitingCard(call, { reserved: talk.reserved.includes(call.id), locked: talk.running });
  const ran = decision?.approved;
  const said = ran && outcome && (outcome.error ?? (outcome.result !== null && shown(outcome.result)));
  const tags = [["", decision ? verdictOf(decision) : "Not run"], ...(ran ? [outcomeOf(call, talk)] : [])];
  return card(
    call,
    tags,
    false,
    argumentsView(call),
    decision?.reason && h("p", decision.reason),
    said && h("pre.wrapped.result", { tabindex: 0, class: outcome.error !== null && "bad" }, said),
    outcome && filesView(outcome),
  );
}

/** A call in a supervisor's list. Its result is its owner's to see. */
export function listedCard(call) {
  const about = h(
    "p.about",
    [call.team, call.owner && `asked by ${call.owner}`, when(call.since)].filter(Boolean).join(" · "),
  );
  if (call.missed)
    return card(call, [["warn", "No longer waited, so your answer did not count"]], false, argumentsView(call), about);
  if (!call.decision) return waitingCard(call, { about });
  return card(call, [["", verdictOf(call.decision)]], false, argumentsView(call), about);
}

function card(call, tags, waiting, ...content) {
  return h(
    "article.approval",
    { key: keyOfCall(call), class: waiting && "waiting" },
    h(
      "header",
      h("span", h("b", call.agent), waiting ? " asks to run " : " asked to run ", h("code", call.function)),
      h(
        "span.tags",
        each(tags, ([tone, text]) => h("span.tag", { class: tone }, text)),
      ),
    ),
    call.preview && h("p.preview", { dir: "auto" }, visible(call.preview)),
    ...content,
  );
}

function waitingCard(call, { reserved, locked, about }) {
  const key = keyOfCall(call);
  const editing = state.editing === key;
  const disabled = locked || state.busy;
  const problem = state.refusals.get(key) ?? (call.problem && `An edit was refused: ${call.problem}`);
  const deny = (form) => decide(call, "deny", { reason: form.elements.reason.value });
  const button = (text, attributes) => h("button", { key: text, type: "button", disabled, ...attributes }, text);
  const approve = ({ target }) => approveAs(call, target.closest("article").querySelectorAll(".editing textarea"));
  return card(
    call,
    [["warn", reserved ? "Waits for a supervisor" : "Needs approval"]],
    true,
    argumentsView(call, editing),
    about,
    problem && h("p.bad", { role: "alert" }, problem),
    h(
      "form.controls",
      { onsubmit: submitted(deny) },
      h("input", {
        name: "reason",
        placeholder: "Reason to deny (optional)",
        "aria-label": "Reason to deny",
        autocomplete: "off",
      }),
      button("Deny", { type: "submit", disabled: disabled || state.unread }),
      !reserved &&
        Object.keys(call.arguments).length > 0 &&
        button(editing ? "Undo edits" : "Edit", { onclick: () => edit(editing ? null : key) }),
      !reserved && button("Approve", { class: "primary", disabled: disabled || state.unread, onclick: approve }),
    ),
  );
}

/** Text is edited as it is, unless it holds characters that cannot be seen. Anything else is edited as JSON. */
const isPlain = (value) => typeof value === "string" && visible(value) === value && !/[\0-\b\v-\x1f]/.test(value);

function argumentsView(call, editing) {
  const field = (name, value) =>
    h(
      "textarea",
      { name, rows: 1, dir: "auto", spellcheck: "false", "aria-label": name },
      isPlain(value) ? value : json(value, 2),
    );
  const rows = Object.entries(call.arguments).flatMap(([name, value]) => [
    h("dt", json(name).slice(1, -1)),
    h("dd", editing ? field(name, value) : json(value, 2)),
  ]);
  return rows.length ? h("dl", { class: editing && "editing" }, each(rows)) : h("p", "It takes no arguments.");
}

function approveAs(call, fields) {
  const changes = [];
  for (const { name, value } of [...fields].filter((field) => field.value !== field.defaultValue)) {
    try {
      changes.push([name, isPlain(call.arguments[name]) ? value : parseExactly(value)]);
    } catch {
      state.refusals.set(keyOfCall(call), `${name} must be JSON, such as 250, true or "text".`);
      return update();
    }
  }
  decide(call, "approve", changes.length ? { arguments: Object.fromEntries(changes) } : {});
}

export function questionCard(question, talk) {
  const open = [...talk.transcript.questions.values()].filter((it) => !it.answered);
  const waiting = open.includes(question) && ["awaiting_input", "running"].includes(talk.status);
  const turn = question === open[0] ? "Your next message answers this" : "Waits for an answer";
  return h(
    "article.approval.question",
    { key: question.key, class: waiting && "waiting" },
    h(
      "header",
      h("span", h("b", question.agent), " asks"),
      !question.answered && h("span.tag", { class: waiting && "warn" }, waiting ? turn : "Not answered"),
    ),
    question.problem && h("p.bad", question.problem),
    h("p.preview", { dir: "auto" }, question.question),
    waiting && answerForm(question, talk.running || state.busy || state.unread, question === open[0]),
  );
}

function answerForm(question, disabled, first) {
  const { schema, may_decline } = question;
  const choices = question.choices.length
    ? question.choices
    : (schema?.enum ?? (schema?.type === "boolean" ? ["Yes", "No"] : []));
  const fields = Object.entries(schema?.properties ?? {});
  const typed = !choices.length && (fields.length > 0 || !first);
  const button = (kind, text, onclick) => h(`button.${kind}`, { type: "button", disabled, onclick }, text);
  const send = (form) => answer(question, fields.length ? filledIn(form, fields) : form.elements.answer.value);
  return h(
    "form.answer",
    { onsubmit: submitted(send) },
    each(fields, ([name, about]) => fieldView(name, about, schema.required?.includes(name))),
    h(
      "div.controls",
      each(choices, (choice) => button("choice", shown(choice), () => answer(question, choice))),
      typed &&
        !fields.length &&
        h("input", { name: "answer", required: true, "aria-label": "Answer", autocomplete: "off" }),
      typed && h("button.primary", { disabled }, "Answer"),
      may_decline && !choices.includes("decline") && button("quiet", "Decline", () => answer(question, "decline")),
      first && button("quiet", "Dismiss", dismiss),
    ),
  );
}

function fieldView(name, { title, description, type, enum: options }, required) {
  const choices = options ?? (type === "boolean" ? [true, false] : null);
  const label = (choice) => (typeof choice === "boolean" ? (choice ? "Yes" : "No") : shown(choice));
  const control = choices
    ? h(
        "select",
        { name, required },
        h("option"),
        each(choices, (it) => h("option", { value: shown(it) }, label(it))),
      )
    : h("input", { name, required, placeholder: description, autocomplete: "off" });
  return h("label", h("span", title ?? name), control);
}

/** The server says what is wrong with a value that does not fit. */
function filledIn(form, fields) {
  const read = (text, about) => {
    try {
      return [about, ...(about.anyOf ?? [])].some((it) => it.type === "string") ? text : parseExactly(text);
    } catch {
      return text;
    }
  };
  const given = new FormData(form);
  return Object.fromEntries(
    fields.filter(([name]) => given.get(name)).map(([name, it]) => [name, read(given.get(name), it)]),
  );
}
