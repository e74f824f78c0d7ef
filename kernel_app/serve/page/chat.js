// The conversation.

import { copy, edit, resume, runAgain, say } from "./actions.js";
import { callCard, outcomeOf, questionCard, submitted } from "./cards.js";
import { sendsOnEnter } from "./composer.js";
import { each, h } from "./dom.js";
import { filesView } from "./files.js";
import { STATUS, resumable } from "./format.js";
import { state } from "./state.js";

/** After this many seconds with no event, the page says that it waits. */
const QUIET = 5;
const VIEWS = {
  user: userView,
  reply: replyView,
  call: callView,
  files: attachedView,
  question: questionCard,
  dropped: droppedView,
  notice: noticeView,
};

export function chatView(talk) {
  const { items, ending } = talk.transcript;
  const stopped =
    resumable(talk.status) && (ending ?? { key: "stopped", tone: talk.status, title: STATUS[talk.status] });
  const button = h("button", { onclick: resume, disabled: state.busy }, "Resume");
  return h(
    "div#chat",
    { role: "log" },
    each(items, (item) => item !== ending && VIEWS[item.kind](item, talk)),
    talk.running ? waitingView(talk) : stopped ? [...noticeView(stopped), button] : ending && noticeView(ending),
  );
}

export function welcomeView({ name, description, examples }) {
  const example = (text) => h("button", { onclick: () => say(text) }, text);
  return h("div#welcome", h("h2", name), h("p", description), h("div.examples", each(examples.slice(0, 4), example)));
}

function userView(message, talk) {
  const { key, text, images = [], request } = message;
  if (state.editing === key) {
    return h(
      "form.editing",
      { key, onsubmit: submitted((form) => runAgain(message, form.elements.text.value.trim())) },
      h(
        "textarea",
        { name: "text", dir: "auto", "aria-label": "Edited message", required: Boolean(text), onkeydown: sendsOnEnter },
        text,
      ),
      h(
        "div.controls",
        h("small", "It runs in a copy of this session. Calls that have run are not undone."),
        h("button", { type: "button", onclick: () => edit(null) }, "Cancel"),
        h("button.primary", { disabled: state.busy }, "Run again"),
      ),
    );
  }
  const image = (url) =>
    url.startsWith("data:image/") ? h("img", { src: url, alt: "An image you sent" }) : h("code", url);
  return h(
    "div.mine",
    { key },
    request &&
      !talk.running &&
      h("button.quiet.action", { onclick: () => edit(key), "aria-label": "Edit message" }, "Edit"),
    h("article.user", { dir: "auto", "aria-label": "You" }, text, each(images, image), filesView(message)),
  );
}

function copyButton(key, label, text) {
  const attributes = {
    onclick: () => copy(key, text()),
    "aria-label": label,
    "data-label": state.copied === key ? "Copied" : "Copy",
  };
  return h("button.quiet.action.copy", attributes);
}

function replyView({ key, agent, prose, writing, cutOff }, { activity }) {
  const blocks = prose.blocks.map((block, index) => blockView(block, `${key}/${index}`));
  return h(
    `article.reply.${activity.colour(agent)}`,
    { key, "aria-busy": writing },
    h(
      "header",
      h("span.avatar", { "aria-hidden": "true" }, [...agent][0]),
      h("b", agent),
      cutOff && h("span.tag", "cut off"),
      prose.text.trim() && copyButton(key, "Copy reply", () => prose.text),
    ),
    h("div.markdown", writing || prose.text.trim() ? each(blocks) : h("p.empty", "The reply was empty.")),
  );
}

const dressed = new WeakMap();

/** A block that has not changed gives the same node again, which is then not drawn again. */
function blockView(block, key) {
  const dress = (node, at) => {
    if (typeof node === "string") return node;
    const [tag, attributes, ...children] = node;
    if (tag === "table") return h("div.table", { tabindex: 0 }, node);
    if (tag === "pre")
      return h(
        "div.block",
        [tag, { ...attributes, tabindex: 0 }, ...children],
        copyButton(at, "Copy block", () => children[0][2]),
      );
    return [tag, attributes, ...children.map((child, index) => dress(child, `${at}/${index}`))];
  };
  if (typeof block === "string" || state.copied?.startsWith(`${key}/`)) return dress(block, `${key}/`);
  if (!dressed.has(block)) dressed.set(block, dress(block, `${key}/`));
  return dressed.get(block);
}

function callView(call, talk) {
  if (call.asked) return callCard(call, talk);
  if (call.quiet) return null;
  const [tone, outcome] = outcomeOf(call, talk);
  const trouble = ["warn", "bad"].includes(tone) && h(`span.${tone}`, { title: call.outcome?.error }, ` · ${outcome}`);
  return h(
    "div.aside",
    { key: call.key },
    `${call.agent} calls `,
    h("code", call.function),
    trouble,
    call.outcome && filesView(call.outcome),
  );
}

function attachedView(item) {
  return h("div.aside", { key: item.key }, `${item.agent} attaches`, filesView(item));
}

function droppedView(call) {
  const why = " was waiting for approval. Your new message dropped it, so it will not run.";
  return h("p.notice.dropped", { key: call.key }, h("code", call.function), why);
}

function noticeView({ key, tone, title, text }) {
  return h("p.notice", { key, class: tone }, h("span", h("b", title), text && ` · ${text}`));
}

function waitingView({ transcript, activity, heard }) {
  const seconds = Math.floor((Date.now() - heard) / 1000);
  const names = [...new Set(activity.working.map((chain) => chain.at(-1)))].join(", ") || "the team";
  const note = ({ agent, text, fraction }) =>
    h("p", h("b", agent), ` ${text}`, fraction != null && h("progress", { value: fraction, "aria-label": text }));
  const writing = transcript.items.some((item) => item.writing);
  return h(
    "div.pending",
    each(transcript.notes.values(), note),
    seconds >= QUIET
      ? h("p", `Waiting for ${names}`, h("span", { "aria-hidden": "true" }, ` · ${seconds} s`))
      : !writing && h("p.dots", { "aria-hidden": "true" }, "•••"),
  );
}
