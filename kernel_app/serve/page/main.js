// Starts the page, and listens to what concerns all of it.

import { TEAM, attach, edit, route, stop } from "./actions.js";
import { explain, get } from "./api.js";
import { appView, titleOf } from "./app.js";
import { composing } from "./composer.js";
import { $, patch, stickToEnd } from "./dom.js";
import { keepListsTrue } from "./lists.js";
import { drawWith, hold, state, update } from "./state.js";
import { onStreamTaken } from "./tabs.js";

drawWith(() => {
  const before = $("root").firstChild;
  document.documentElement.dataset.theme = state.theme;
  document.title = [titleOf(state), "kernel-app"].filter(Boolean).join(" · ");
  patch($("root"), [appView(state)]);
  if ($("root").firstChild === before) return;
  ($("token") ?? $("message"))?.focus();
  if ($("chat")) stickToEnd($("scroller"), $("chat"));
  if ($("timeline")) stickToEnd($("steps"), $("timeline"));
});

// The second click of a double click, and a key that is held down, would act on whatever has taken the button's place.
const onButton = (event) => event.target.closest?.("button");
const ignore = (event) => (event.preventDefault(), event.stopPropagation());
addEventListener(
  "click",
  (event) => event.detail > 1 && onButton(event) && onButton(event).id !== "theme" && ignore(event),
  true,
);
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && !event.shiftKey && ignore(event), true);

addEventListener("pointerdown", (event) =>
  hold(event.button === 0 && Boolean(event.target.closest("a, button, summary"))),
);
for (const type of ["pointerup", "pointercancel", "contextmenu", "blur"]) addEventListener(type, () => hold(false));

addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || composing(event) || event.target.id === "search") return;
  if (state.editing) edit(null);
  else if (state.talk?.running) stop();
});

const bringsFiles = (event) => state.talk && event.dataTransfer.types.includes("Files");
addEventListener("dragover", (event) => bringsFiles(event) && (event.preventDefault(), update({ dragging: true })));
addEventListener("dragleave", (event) => event.relatedTarget || update({ dragging: false }));
addEventListener("drop", (event) => {
  if (!bringsFiles(event)) return;
  event.preventDefault();
  update({ dragging: false, view: "chat" });
  attach(event.dataTransfer.files);
});

// A page that Back brings out of the browser's memory may be that of a user who has signed out since.
addEventListener("pageshow", (event) => event.persisted && location.reload());
document.addEventListener("visibilitychange", () => state.talk?.sync());
onStreamTaken(() => state.talk?.sync());
setInterval(() => state.talk?.running && update(), 1000);

while (!state.teams.length) {
  try {
    state.teams = await get("teams");
  } catch (error) {
    update({ problem: `${explain(error)} Trying again…` });
    await new Promise((resolve) => setTimeout(resolve, 2000));
  }
}
state.team = state.teams.find((team) => team.name === sessionStorage.getItem(TEAM)) ?? state.teams[0];
addEventListener("hashchange", route);
await route();
keepListsTrue();
