"""The conversation that a log holds, and each agent's view of it."""

from __future__ import annotations

import copy
import re
from bisect import insort
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

from kernel_app import events as ev
from kernel_app.files import FileInfo
from kernel_app.log.paths import in_call
from kernel_app.messages import (
    START_BYTES,
    WHOLE_BYTES,
    Call,
    FileRef,
    Message,
    Part,
    Reasoning,
    Text,
    marked_text,
    with_parts,
)
from kernel_app.values import as_text

INTERRUPTED = "The call was interrupted, and its outcome is unknown. Check before you repeat it."
_EDITED = (
    "(The approver changed the arguments to {}. That replaces what was asked for. Tell the user of the change, "
    "and make no further call for it.)\n"
)
SUMMARY = "[Summary of the conversation so far]"

_LABEL = re.compile(
    r"[\[［【]([^\[\]［］【】\n]{1,200})[\]］】](?=\W{0,5}(?:said|handed the request)\b)"
    rf"|\[({SUMMARY[1:-1]})\]",
    re.IGNORECASE,
)
"""What would pass for one of the labels that views are given."""


class _Exchange(Message):
    """A question to the user, or its answer. Both have the `name` of the agent that asked."""


class _Overheard(_Exchange):
    """One that the agent has in its own tool traffic."""


@dataclass(slots=True)
class _Round:
    """One reply's text and calls, held back until every call has its result."""

    text: str = ""
    calls: list[Call] = field(default_factory=list)
    results: dict[str, tuple[str, Sequence[FileRef]]] = field(default_factory=dict)
    after: list[Message] = field(default_factory=list)
    edited: set[str] = field(default_factory=set)


class Transcript:
    """Built by applying events, on top of a `parent` that holds the earlier runs.

    The first `depth` parts of a path are passed over, so that an agent inside a function call has a conversation too.
    """

    def __init__(self, parent: Transcript | None = None, *, depth: int = 0) -> None:
        self._parent, self._depth = parent, depth
        self._entries: list[tuple[int, Message]] = []
        self._views: dict[str | None, tuple[list[Message], int]] = {}
        self._rounds: dict[tuple[ev.Path, str], _Round] = {}
        self._replies: dict[ev.Path, ev.ModelCalled] = {}
        self._handed_on: set[str] = set()
        self._rank = self._reply_rank = 0
        self._at: int | None = None
        self.last_reply: ev.AgentMessage | None = None
        self.instructions: tuple[str, ...] = parent.instructions if parent else ()
        self.request: Message | None = parent.request if parent else None
        """The user's latest message."""
        self.speakers: dict[str, str] = dict(parent.speakers) if parent else {}
        """Who last had the floor, by the name of the group chat or of the agent that transfers start from."""
        self._latest: dict[tuple[str, str], Any] = dict(parent._latest) if parent else {}
        self.exits: set[ev.Path] = set()
        """The loops that have been told to end."""
        self.transfers: dict[ev.Path, str] = {}
        """The target of each turn that ended in a transfer."""

    @property
    def entries(self) -> list[Message]:
        """What was added here, tool traffic included."""
        return [message for _, message in self._entries]

    def view(self, agent: str) -> list[Message]:
        """What `agent` is sent: its own replies and tool traffic, and what the others said, on the user's side."""
        return self._view(agent, lambda message: _as_seen_by(agent, message))

    def spoken(self) -> list[Message]:
        """What the user and the agents said, with no tool traffic."""
        return self._view(None, _as_spoken)

    def latest(self, kind: type[ev.E], slot: str) -> ev.E | None:
        """The last such event with that `slot`: a summary, a reduction, an offer, a strategy's state or a plugin's."""
        return self._latest.get((kind.type, slot))

    def fork(self, depth: int) -> Transcript:
        """A copy for work that runs beside other work. Neither sees what the other adds."""
        twin = copy.copy(self)
        twin._depth, twin._entries, twin._latest = depth, list(self._entries), dict(self._latest)
        twin.speakers, twin._handed_on = dict(self.speakers), set(self._handed_on)
        twin._views, twin._rounds, twin._replies, twin.exits, twin.transfers = {}, {}, {}, set(), {}
        return twin

    def reserve(self) -> int:
        """A position for `join`, after all that is here now and ahead of all that is added later."""
        self._rank += 2
        return self._rank - 1

    def join(self, events: list[ev.Event], position: int | None = None) -> None:
        """Take in work that has ended."""
        others = self._rounds, self._replies
        self._rounds, self._replies, self._at = {}, {}, position
        for event in events:
            self.apply(event)
        self.settle()
        (self._rounds, self._replies), self._at = others, None

    def add(self, message: Message) -> None:
        if self._at is None:
            self._entries.append((self._rank, message))
        else:
            insort(self._entries, (self._at, message), key=itemgetter(0))
            self._views = self._views if self._entries[-1][1] is message else {}
        if message.from_user:
            self.request = message
            self._handed_on.clear()

    def apply(self, event: ev.Event) -> None:
        path = event.path[self._depth :]
        if isinstance(event, ev.InputAccepted) and event.audience != "none":  # What the user says is never private.
            kind = _Exchange if event.audience == "all" else _Overheard
            self.add(kind("assistant", event.question, event.agent))
            self.add(kind("user", event.text, event.agent, parts=_refs(event.files)))
        if in_call(path):
            if not in_call(path[:-1]):
                self._apply_signal(event)
            return
        match event:
            case ev.ModelCalled() if event.outcome != "discarded":
                self._replies[event.path] = event
            case ev.AgentMessage():
                if event.parts:
                    self._replies[event.path] = ev.ModelCalled(event.agent, "", "", reply=event.text, parts=event.parts)
                if event.interim:
                    self._rounds[event.path, event.agent] = _Round(event.text)
                else:
                    self._apply_reply(event)
            case ev.ToolCall():
                calls = self._rounds.setdefault((event.path, event.agent), _Round()).calls
                calls.append(Call(event.id, event.name, as_text(event.arguments)))
            case ev.ApprovalDecided(edited=True) if round := self._rounds.get((event.path, event.agent)):
                ran = as_text(event.arguments)
                round.calls = [replace(it, arguments=ran) if it.id == event.id else it for it in round.calls]
                round.edited.add(event.id)
            case ev.ToolResult() if round := self._rounds.get((event.path, event.agent)):
                note = _EDITED.format(as_text(event.arguments)) if event.id in round.edited else ""
                result = as_text(event.result) if event.error is None else f"Error: {event.error}"
                round.results[event.id] = note + result, _refs(event.files, START_BYTES) if event.files else ()
                if len(round.results) == len(round.calls):
                    self._close(event.path, event.agent)
            case ev.UserMessage():
                self.add(Message("user", event.text, images=event.images or None, parts=_refs(event.files)))
            case ev.Instruction():
                self.instructions += (event.text,)
            case ev.Selected():
                self.speakers[event.path[-2]] = event.agent
            case ev.Summarized() | ev.ContextReduced() | ev.ToolsOffered() | ev.StrategyChanged():
                self._latest[event.type, event.slot] = event
            case _ if "." in event.type and event.slot:
                self._latest[event.type, event.slot] = event
            case _:
                self._apply_signal(event)

    def settle(self) -> None:
        """Give every call that is still open a result, since no server takes a call without one."""
        for path, agent in list(self._rounds):
            self._close(path, agent)

    def _apply_reply(self, event: ev.AgentMessage) -> None:
        if (rank := self._rank if self._at is None else self._at) >= self._reply_rank:
            self.last_reply, self._reply_rank = event, rank
        if event.text:
            parts = () if event.step else self._as_written(event.path, event.text, [])
            text = None if parts else event.text
            self.add(Message("assistant", text, event.agent, parts=parts, incomplete=event.incomplete))

    def _apply_signal(self, event: ev.Event) -> None:
        if isinstance(event, ev.Escalated):
            self.exits.add(event.loop)
        elif isinstance(event, ev.Transfer):
            *_, origin, _turn, _speaker, _call = event.path
            self.transfers[event.path[:-1]] = self.speakers[origin] = event.to
            self._handed_on.add(event.agent)
            if event.to in self._handed_on and (round := self._rounds.get((event.path[:-1], event.agent))):
                round.after.append(Message("user", f"[{event.agent}] handed the request back to you.", event.to))

    def _close(self, path: ev.Path, agent: str) -> None:
        round = self._rounds.pop((path, agent))
        self.add(Message("assistant", None, agent, parts=self._as_written(path, round.text, round.calls)))
        for call in round.calls:
            result, files = round.results.get(call.id) or (INTERRUPTED, ())
            self.add(Message("tool", result, agent, answers=call, parts=files))
        for message in round.after:
            self.add(message)

    def _as_written(self, path: ev.Path, text: str, calls: list[Call]) -> tuple[Part, ...]:
        """The text and calls that stood, among the reasoning and opaque data that the model gave with them."""
        reply = self._replies.pop(path, None)
        if reply is None or not reply.parts:
            return (
                *([Reasoning(reply.reasoning)] if reply and reply.reasoning else ()),
                *([Text(text)] if text else ()),
                *calls,
            )
        made = {call.id: call for call in calls}
        parts = [
            replace(made.pop(part.id), opaque=part.opaque) if isinstance(part, Call) else part
            for part in reply.parts
            if not isinstance(part, Call) or part.id in made
        ]
        return with_parts([*parts, *made.values()], text=None if text == reply.reply else text)

    def _view(self, key: str | None, show: Callable[[Message], Message | None]) -> list[Message]:
        shown, done = self._views.get(key) or ([], 0)
        shown += filter(None, (show(message) for _, message in self._entries[done:]))
        self._views[key] = shown, len(self._entries)
        view = self._parent._view(key, show) if self._parent else []
        view += shown
        return view


def _refs(files: Sequence[FileInfo] | None, most: int = WHOLE_BYTES) -> Sequence[FileRef]:
    """The files of one message share what a model is shown of it."""
    if not files:
        return ()
    fit = sum(it.text_size for it in files) <= most
    return [FileRef.of(it, most if fit else most // sum(bool(it.text_size) for it in files)) for it in files]


def _as_seen_by(agent: str, message: Message) -> Message | None:
    if message.from_user:
        text = unlabelled(message.text)
        return message if text == message.text else replace(message, text=f"[User] said: {text}")
    if type(message) is _Overheard and message.name == agent:
        return (
            Message("user", "[The user attaches this to their answer below.]", agent, parts=message.files)
            if message.files
            else None
        )
    if isinstance(message, _Exchange) and message.role == "user":
        return Message("user", f"[User] said: {unlabelled(message.text)}", message.name, parts=message.files)
    if message.name in ("", agent):
        return message
    if message.role == "assistant" and message.text:
        text = marked_text(unlabelled(message.text), message.incomplete)
        return Message("user", f"[{message.name}] said: {text}", message.name)
    return None


def unlabelled(text: str) -> str:
    """So that nobody can put words in another's mouth."""
    return _LABEL.sub(lambda label: f'(quoting) "{label[1] or label[2]}"', text)


def _as_spoken(message: Message) -> Message | None:
    if isinstance(message, _Exchange) and message.role == "user":
        return Message("user", message.text, parts=message.files)
    if message.role == "assistant" and message.text:
        return message if len(message.parts) == 1 else Message("assistant", message.text, message.name)
    return message if message.from_user else None
