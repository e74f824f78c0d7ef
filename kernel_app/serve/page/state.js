// All that the page knows. Actions and events change it, and the views are drawn from it.

export const state = {
  /** While a token is asked for: why. */
  login: null,
  teams: [],
  team: null,
  /** The open `Conversation`. */
  talk: null,
  /** The message that is being written: its `text`, its `files` and the team's `inputs`. */
  draft: { text: "", files: [], inputs: {} },
  /** `rows` is null until the server has told them. */
  sessions: { rows: null, query: "", limit: 50, problem: "" },
  /** A supervisor's list: the `calls` that wait, and what came of those `answered` here. */
  approvals: { calls: null, answered: [], problem: "" },
  supervised: false,
  /** "sessions", "chat", "run" or "approvals". A wide screen shows the first three together. */
  view: "chat",
  theme: localStorage.getItem("kernel-app-theme") ?? "auto",
  /** The key of the message or call that is being edited, and that of what has just been copied. */
  editing: null,
  copied: null,
  /** What the server said when it refused an answer to a call, by the call's key. */
  refusals: new Map(),
  /** A request of the user's is on its way. */
  busy: false,
  /** What waits for an answer has only just changed, so a click now was meant for something else. */
  unread: false,
  dragging: false,
  problem: "",
};

let draw = () => {};
let frame = 0;
let held = false;
let reading = 0;

export function drawWith(view) {
  draw = view;
  update();
}

/** Applies the changes, and draws the page before the next frame. */
export function update(changes) {
  Object.assign(state, changes);
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    if (!held) draw();
  });
}

/** Nothing is drawn while a control is pressed, so that it cannot move from under the pointer. */
export function hold(pressed) {
  held = pressed;
  if (!held) update();
}

export function allowTimeToRead() {
  clearTimeout(reading);
  reading = setTimeout(() => update({ unread: false }), 700);
  update({ unread: true });
}
