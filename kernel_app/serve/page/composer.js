// The message box.

import { attach, sendDraft, stop, write } from "./actions.js";
import { submitted } from "./cards.js";
import { $, each, h } from "./dom.js";
import { bytes, visible } from "./format.js";
import { state } from "./state.js";

/** Safari ends a composition before its Enter arrives, which leaves only the key code 229 to tell by. */
export const composing = (event) => event.isComposing || event.keyCode === 229;

export function sendsOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || composing(event)) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

/** An office program copies a picture of its text too, and then the text is what is meant. */
function paste(event) {
  const { files, types } = event.clipboardData;
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  attach(files);
}

function picked({ target }) {
  attach(target.files);
  target.value = "";
}

/** Stop has a place of its own, so that a second click on it or on Send cannot land on the other. */
export function composerView({ talk, team, draft, busy }) {
  const problem = state.problem || talk.problem;
  const drops = talk.status === "awaiting_approval" && (draft.text.trim() || draft.files.length > 0);
  return h(
    "form#composer",
    { onsubmit: submitted(sendDraft) },
    problem && h("p#problem", { role: "alert" }, problem),
    drops && h("p.warning", { role: "status" }, "A call still waits for approval. Sending this drops it."),
    h("div#inputs", each(team.inputs, inputView)),
    draft.files.length > 0 && h("ul.files", { "aria-label": "Attached" }, each(draft.files, attachedView)),
    h(
      "div.box",
      h("input#picker", { type: "file", multiple: true, hidden: true, onchange: picked }),
      h(
        "button#attach.quiet",
        { type: "button", title: "Attach files", "aria-label": "Attach files", onclick: () => $("picker").click() },
        "+",
      ),
      h("textarea#message", {
        rows: 1,
        dir: "auto",
        "aria-label": "Message",
        placeholder: `Message ${team.name}`,
        text: draft.text,
        oninput: ({ target }) => write({ text: target.value }),
        onkeydown: sendsOnEnter,
        onpaste: paste,
      }),
      talk.running && h("button#stop", { type: "button", onclick: stop, disabled: busy }, "Stop"),
      h("button#send.primary", { disabled: busy || talk.running }, "Send"),
    ),
    h("p.hint", "Enter sends, Shift+Enter adds a line, Esc stops a run."),
  );
}

function inputView(name) {
  const oninput = ({ target }) => write({ inputs: { ...state.draft.inputs, [name]: target.value } });
  return h("label", { key: name }, name, h("input", { name, text: state.draft.inputs[name] ?? "", oninput }));
}

function attachedView(file) {
  const name = visible(file.name);
  const onclick = () => write({ files: state.draft.files.filter((other) => other !== file) });
  const remove = h("button.quiet", { type: "button", onclick, "aria-label": `Remove ${name}` }, "×");
  return h("li.file", h("span", name), h("small", bytes(file.size)), remove);
}
