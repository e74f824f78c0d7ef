// A browser has six connections to a server for all its tabs. So only the few tabs that asked last keep a stream
// open, and the others ask for what is new now and then.

const STREAMS = 3;
const me = Math.random();
const channel = new BroadcastChannel("kernel-app-streams");
/** The tabs that have asked for a stream since this one did. */
const later = new Set();
let wanted = false;

export const mayStream = () => later.size < STREAMS;

export function wantStream(wants, again = false) {
  if (wants === wanted && !(wants && again)) return;
  wanted = wants;
  later.clear();
  channel.postMessage({ tab: me, wants });
}

/** `changed()` is called when this tab gains or loses its stream. */
export function onStreamTaken(changed) {
  channel.onmessage = ({ data: { tab, wants } }) => {
    const before = mayStream();
    later[wants ? "add" : "delete"](tab);
    if (wanted && mayStream() !== before) changed();
  };
  addEventListener("pagehide", () => wantStream(false));
  addEventListener("focus", () => {
    const before = mayStream();
    wantStream(wanted, true);
    if (wanted && !before) changed();
  });
}
