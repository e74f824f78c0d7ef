"""The replies of several agents as one text, each under its speaker's name, and back again."""

import re
from collections.abc import Iterable, Iterator

from kernel_app import events as ev
from kernel_app.log.paths import in_call
from kernel_app.log.reply_order import ReplyOrder
from kernel_app.messages import marked_text
from kernel_app.session.result import RunResult
from kernel_app.team.outline import Node, outline
from kernel_app.team.team import Team


class Speakers:
    """Names are given if more than one agent of the team can answer, since a stream cannot know who will follow."""

    def __init__(self, team: Team) -> None:
        self._names = set(_answering(outline(team.root)))
        self._label = re.compile(rf"(?:\A|\n\n)\*\*({'|'.join(map(re.escape, self._names))}):\*\*\n")

    def label(self, agent: str) -> str:
        return f"**{agent}:**\n" if len(self._names) > 1 else ""

    def join(self, result: RunResult) -> str:
        return "\n\n".join(self.label(it.name or "") + it.content for it in result.messages if it.content)

    def join_replies(self, replies: Iterable[ev.AgentMessage]) -> str:
        return "\n\n".join(self.label(it.agent) + it.text for it in replies if it.text)

    def split(self, text: str) -> list[tuple[str, str]]:
        """Each speaker's name and words, so that an agent knows its own from the others' in a caller's history."""
        parts = ["", *self._label.split(text)]
        return [(name, said) for name, said in zip(parts[::2], parts[1::2], strict=True) if said]


def _answering(node: Node) -> Iterator[str]:
    if node.traits.speaks:
        yield node.name
    for child in node.children:
        if child.link != "tool":
            yield from _answering(child)


class Narrator:
    """`Speakers.join` for a run in progress."""

    def __init__(self, speakers: Speakers) -> None:
        self._speakers, self._order = speakers, ReplyOrder()
        self._flowing: ev.Path | None = None
        """The reply that is being read, whose pieces need wait for nothing."""
        self.gap = ""
        """What is to come before a new paragraph."""

    def hear(self, event: ev.Event) -> str:
        """The text that can be sent now."""
        if isinstance(event, ev.TextDelta) and event.path == self._flowing:
            return event.text
        if isinstance(event, ev.RunEnded):
            self._order.finish()
        elif isinstance(event, ev.TextDelta | ev.AgentMessage) and event.path and not in_call(event.path):
            unseen = isinstance(event, ev.AgentMessage) and event.interim and not self._order.is_writing(event.path)
            if not unseen:
                self._order.write(event)
        text = "".join(self._ready())
        self._flowing = event.path if text and isinstance(event, ev.TextDelta) else None
        return text

    def _ready(self) -> Iterator[str]:
        for block, text in self._order.read():
            if text and not block.begun:
                yield self.gap + self._speakers.label(block.agent or "")
                self.gap = "\n\n"
            yield marked_text(text, bool(block.end and block.end.interrupted))
