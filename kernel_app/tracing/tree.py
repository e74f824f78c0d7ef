"""A run's events as nested spans. Nesting comes from their paths, and the times from their order."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from kernel_app import events as ev
from kernel_app.log.paths import BRANCH, CALL, MARKERS, PASS, TURN

Kind: TypeAlias = Literal["run", "agent", "strategy", "model", "tool", "question"]


@dataclass(slots=True, eq=False)
class SpanNode:
    """What becomes one span. `agent` is whose it is, and `events` are those logged directly in it."""

    kind: Kind
    agent: str
    start: float
    end: float
    parent: SpanNode | None = None
    events: list[ev.Event] = field(default_factory=list)
    children: list[SpanNode] = field(default_factory=list)

    def child(self, kind: Kind, agent: str, start: float) -> SpanNode:
        self.children.append(child := SpanNode(kind, agent, start, start, self))
        return child

    def take(self, event: ev.Event) -> None:
        self.events.append(event)
        node: SpanNode | None = self
        while node:
            node.start, node.end = min(node.start, self.start), max(node.end, event.time)
            node = node.parent


def tree_of(events: Iterable[ev.Event], start: float) -> SpanNode:
    tree = _Tree(SpanNode("run", "", start, start))
    for event in events:
        tree.home_of(event).take(event)
    return tree.root


class _Tree:
    """No event marks a beginning. A span begins when the last thing before it, in the one around it, ended."""

    def __init__(self, root: SpanNode) -> None:
        self.root = root
        self._places: dict[ev.Path, SpanNode] = {(): root}
        self._deciding: dict[ev.Path, SpanNode] = {}

    def home_of(self, event: ev.Event) -> SpanNode:
        path = event.path
        if isinstance(event, ev.ToolEvent) and path:
            return self._at((*path, CALL + event.id))
        home = self._at(path)
        if isinstance(event, ev.InputNeeded | ev.InputAccepted):
            return home.child("question", event.agent, event.time)
        between_turns = bool(path) and path[-1].startswith((TURN, PASS))
        if between_turns and isinstance(event, ev.Selected | ev.Judged):
            return self._deciding.pop(path, None) or home.child("strategy", home.agent, home.end)
        if not isinstance(event, ev.ModelCalled):
            return home
        if between_turns and event.outcome != "discarded":
            home = self._deciding[path] = self._deciding.get(path) or home.child("strategy", home.agent, home.end)
        return home.child("model", event.agent, event.time - event.seconds)

    def _at(self, path: ev.Path) -> SpanNode:
        if path not in self._places:
            around, step = self._at(path[:-1]), path[-1]
            if step.startswith(CALL):
                self._places[path] = around.child("tool", around.agent, around.end)
            elif step.startswith(MARKERS):
                self._places[path] = around
            else:
                is_branch = len(path) > 1 and path[-2].startswith(BRANCH)
                self._places[path] = around.child("agent", step, around.start if is_branch else around.end)
        return self._places[path]
