"""The replies of several agents as one text, each under its speaker's name, and back again."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernel_app import events as ev
from kernel_app.log.paths import in_call
from kernel_app.session.result import RunResult
from kernel_app.team.outline import Node, outline
from kernel_app.team.team import Team

_SILENT = ("group_chat", "sequential", "parallel", "loop")


class Speakers:
    """Names are given if more than one agent of the team can answer, since a stream cannot know who will follow."""

    def __init__(self, team: Team) -> None:
        self._names = set(_answering(outline(team.root)))
        self._label = re.compile(rf"(?:\A|\n\n)\*\*({'|'.join(map(re.escape, self._names))}):\*\*\n")

    def label(self, agent: str) -> str:
        return f"**{agent}:**\n" if len(self._names) > 1 else ""

    def join(self, result: RunResult) -> str:
        return "\n\n".join(self.label(it.name or "") + it.content for it in result.messages if it.content)

    def split(self, text: str) -> list[tuple[str, str]]:
        """Each speaker's name and words, so that an agent knows its own from the others' in a caller's history."""
        parts = ["", *self._label.split(text)]
        return [(name, said) for name, said in zip(parts[::2], parts[1::2], strict=True) if said]


def _answering(node: Node) -> Iterator[str]:
    if node.kind not in _SILENT:
        yield node.name
    for child in node.children:
        if child.link != "tool":
            yield from _answering(child)


@dataclass
class _Reply:
    agent: str
    unsent: list[str] = field(default_factory=list)
    begun: bool = False
    finished: bool = False


class Narrator:
    """`Speakers.join` for a run in progress. One reply is written at a time, so parallel branches do not mix."""

    def __init__(self, speakers: Speakers) -> None:
        self._speakers = speakers
        self._queue: list[_Reply] = []
        self._writing: dict[ev.Path, _Reply] = {}
        self.gap = ""
        """What is to come before a new paragraph."""

    def hear(self, event: ev.Event) -> str:
        """The text that can be sent now."""
        if isinstance(event, ev.RunEnded):
            for reply in self._queue:
                reply.finished = True
        elif isinstance(event, ev.TextDelta | ev.AgentMessage) and event.path and not in_call(event.path):
            streamed = event.path in self._writing
            if not streamed:
                self._queue.append(self._writing.setdefault(event.path, _Reply(event.agent)))
            if isinstance(event, ev.TextDelta) or not (streamed or event.interim):
                self._writing[event.path].unsent.append(event.text)
            if isinstance(event, ev.AgentMessage):
                self._writing.pop(event.path).finished = True
        return "".join(self._ready())

    def _ready(self) -> Iterator[str]:
        while self._queue:
            reply = self._queue[0]
            text = "".join(reply.unsent)
            reply.unsent.clear()
            if text and not reply.begun:
                yield self.gap + self._speakers.label(reply.agent)
                reply.begun, self.gap = True, "\n\n"
            yield text
            if not reply.finished:
                return
            self._queue.pop(0)
