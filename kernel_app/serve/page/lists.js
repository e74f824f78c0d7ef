// Keeping the list of sessions and a supervisor's list of calls true.

import { explain, get, signOut } from "./api.js";
import { allowTimeToRead, state, update } from "./state.js";

const CALLER = "kernel-app-caller";
const asked = { sessions: 0, approvals: 0 };

export const keyOfCall = (call) => `${call.session}/${call.id}`;

/** Gives the answer to `take`, unless the list has been asked for again since. */
async function load(list, path, take) {
  const mine = ++asked[list];
  const [answer, problem] = await get(path).then(
    (it) => [it, ""],
    (error) => [null, explain(error)],
  );
  if (mine !== asked[list]) return;
  state[list].problem = problem;
  if (answer) take(answer);
  update();
}

export function loadSessions() {
  const { query: q, limit } = state.sessions;
  return load("sessions", `page/sessions?${new URLSearchParams({ team: state.team.name, limit, q })}`, (listing) => {
    // A host's own login can change in another tab.
    if ((sessionStorage.getItem(CALLER) ?? listing.caller) !== listing.caller) return signOut();
    sessionStorage.setItem(CALLER, listing.caller);
    state.sessions.rows = listing.sessions;
    state.supervised = listing.supervised;
    const open = listing.sessions.find((row) => row.id === state.talk.id);
    if (open && open.status !== state.talk.status) state.talk.sync();
  });
}

export function loadApprovals() {
  return load("approvals", "approvals", (calls) => {
    const keys = calls.map(keyOfCall);
    const moved = (state.approvals.calls ?? []).some((call, index) => keyOfCall(call) !== keys[index]);
    if (moved && state.view === "approvals") allowTimeToRead();
    state.approvals.calls = calls;
  });
}

/** A search and the list of calls cost the server more, so those who have no use for them do not repeat them often. */
export async function keepListsTrue() {
  for (let round = 0; ; round++) {
    if (!document.hidden) {
      if (!state.sessions.query || round % 5 === 0) await loadSessions();
      const { calls, answered } = state.approvals;
      const approves = (calls?.length || answered.length) && round % 5 === 0;
      if (state.supervised && (state.view === "approvals" || !calls || approves)) await loadApprovals();
    }
    await new Promise((resolve) => setTimeout(resolve, 2000));
  }
}
