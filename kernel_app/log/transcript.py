"""The conversation that a log holds, and each agent's view of it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field

from kernel_app import events as ev
from kernel_app.log.paths import CALL, in_call
from kernel_app.messages import Call, Message
from kernel_app.values import as_text

INTERRUPTED = "The call was interrupted, and its outcome is unknown. Check before you repeat it."


@dataclass(slots=True)
class _Step:
    """One reply's text and calls, held back until every call has its result."""

    text: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    results: dict[str, str] = field(default_factory=dict)
    after: list[Message] = field(default_factory=list)


class Transcript:
    """Built by applying events. A fork sees its parent and adds to itself alone, until it is joined."""

    def __init__(self, parent: Transcript | None = None, *, depth: int = 0) -> None:
        self._parent = parent
        self._depth: int = parent._depth if parent else depth
        self._views: dict[str | None, tuple[list[Message], int]] = {}
        self._steps: dict[str, _Step] = {}
        self._reasoning = ""
        self._handed_on: set[str] = set(parent._handed_on) if parent else set()
        self.entries: list[Message] = []
        """What was added here, tool traffic included."""
        self.replies: list[ev.AgentMessage] = []
        """The replies among the entries."""
        self.instructions: tuple[str, ...] = parent.instructions if parent else ()
        self.request: Message | None = parent.request if parent else None
        """The user's latest message."""
        self.speakers: ChainMap[str, str] = parent.speakers.new_child() if parent else ChainMap()
        """Who last had the floor, by the name of the group chat or of the agent that transfers start from."""
        self.summaries: ChainMap[str, ev.Summarized] = parent.summaries.new_child() if parent else ChainMap()
        self.exits: set[ev.Path] = set()
        """The loops that have been told to end."""
        self.transfers: dict[ev.Path, str] = {}
        """The target of each turn that ended in a transfer."""

    def view(self, agent: str) -> list[Message]:
        """What `agent` is sent: its own replies and tool traffic, and what the others said, on the user's side."""
        return self._view(agent, lambda message: _as_seen_by(agent, message))

    def spoken(self) -> list[Message]:
        """What the user and the agents said, with no tool traffic."""
        return self._view(None, _as_spoken)

    def hear(self, request: Message) -> None:
        self.entries.append(request)
        self.request = request
        self._handed_on.clear()

    def apply(self, event: ev.Event) -> None:
        path = event.path[self._depth :]
        if in_call(path[:-1]):
            return
        if path and path[-1].startswith(CALL):
            self._apply_signal(event)
            return
        match event:
            case ev.ModelCalled():
                self._reasoning = event.reasoning
            case ev.AgentMessage(interim=True):
                self._steps[event.agent] = _Step(event.text, self._reasoning)
            case ev.AgentMessage():
                self.replies.append(event)
                if event.text:
                    self.entries.append(Message("assistant", event.text, event.agent))
            case ev.ToolCall():
                step = self._steps.setdefault(event.agent, _Step("", self._reasoning))
                step.calls.append(Call(event.id, event.name, as_text(event.arguments)))
            case ev.ToolResult() if event.agent in self._steps:
                step = self._steps[event.agent]
                step.results[event.id] = as_text(event.result) if event.error is None else f"Error: {event.error}"
                if len(step.results) == len(step.calls):
                    self._close(event.agent)
            case ev.UserMessage():
                self.hear(Message("user", event.text, images=event.images))
            case ev.Instruction():
                self.instructions += (event.text,)
            case ev.Selected():
                self.speakers[event.path[-2]] = event.agent
            case ev.Summarized():
                self.summaries[event.view] = event
            case _:
                self._apply_signal(event)

    def settle(self) -> None:
        """Give every call that is still open a result, since no server takes a call without one."""
        for agent in list(self._steps):
            self._close(agent)

    def join(self, fork: Transcript) -> None:
        self.entries += fork.entries
        self.replies += fork.replies
        self.speakers.update(fork.speakers.maps[0])
        self.summaries.update(fork.summaries.maps[0])
        self.exits |= fork.exits

    def _apply_signal(self, event: ev.Event) -> None:
        if isinstance(event, ev.Escalated):
            self.exits.add(event.loop)
        elif isinstance(event, ev.Transfer):
            *_, origin, _turn, _speaker, _call = event.path
            self.transfers[event.path[:-1]] = self.speakers[origin] = event.to
            self._handed_on.add(event.agent)
            if event.to in self._handed_on:
                step = self._steps.get(event.agent)
                note = Message("user", f"[{event.agent}] handed the request back to you.", event.to)
                (step.after if step else self.entries).append(note)

    def _close(self, agent: str) -> None:
        step = self._steps.pop(agent)
        self.entries.append(Message("assistant", step.text, agent, calls=tuple(step.calls), reasoning=step.reasoning))
        self.entries += [Message("tool", step.results.get(it.id, INTERRUPTED), agent, answers=it) for it in step.calls]
        self.entries += step.after

    def _view(self, key: str | None, show: Callable[[Message], Message | None]) -> list[Message]:
        shown, done = self._views.get(key) or ([], 0)
        shown += filter(None, map(show, self.entries[done:]))
        self._views[key] = shown, len(self.entries)
        view = self._parent._view(key, show) if self._parent else []
        view += shown
        return view


def _as_seen_by(agent: str, message: Message) -> Message | None:
    if message.name in ("", agent):
        return message
    if message.role == "assistant" and message.text:
        return Message("user", f"[{message.name}] said: {message.text}", message.name)
    return None


def _as_spoken(message: Message) -> Message | None:
    if message.role == "assistant" and message.text:
        return Message("assistant", message.text, message.name) if message.calls else message
    return message if message.from_user else None
