"""The events of a map's items, which run at once, put in the order of the items for a reader."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kernel_app import events as ev
from kernel_app.log.paths import BRANCH, CALL, in_tree_order


class ItemOrder:
    """The first unfinished item is passed on as it happens. The branches of a `parallel` agent are never held.

    `earlier` are the events of a run that is to be resumed, whose finished items will log nothing more.
    """

    def __init__(self, agents: Mapping[str, Any], earlier: Iterable[ev.Event] = ()) -> None:
        self._agents = agents
        self._ended = {(it.run, item) for it in earlier if (item := self._item_ended_by(it))}
        self._current: dict[tuple[str, ev.Path], int] = {}
        self._held: defaultdict[ev.Path, dict[int, list[ev.Event]]] = defaultdict(dict)

    def after(self, new: ev.Event) -> Iterator[ev.Event]:
        """The events that can be shown now."""
        queue = deque([new])
        while queue:
            if self._hold(event := queue.popleft()):
                continue
            over = [path for path in self._held if _comes_after(event.path, path)]
            yield from in_tree_order([it for path in over for item in self._held.pop(path).values() for it in item], 0)
            yield event
            if item := self._item_ended_by(event):
                self._ended.add((event.run, item))
                queue.extendleft(reversed(self._held[item[:-1]].pop(self._item(event.run, item[:-1]), [])))

    def _hold(self, event: ev.Event) -> bool:
        for depth, step in enumerate(event.path):
            if step.startswith(BRANCH) and not _is_parallel(self._agents.get(event.path[depth - 1])):
                path, number = event.path[:depth], int(step.removeprefix(BRANCH))
                if number > self._item(event.run, path):
                    self._held[path].setdefault(number, []).append(event)
                    return True
        return False

    def _item_ended_by(self, event: ev.Event) -> ev.Path | None:
        """No event marks an item's end. It is taken to be a reply or verdict after which nobody in it has a turn."""
        match event:
            case ev.AgentMessage(interim=False, interrupted=False) | ev.Judged(done=True) if event.agent in event.path:
                below, above = event.agent, event.path[: len(event.path) - event.path[::-1].index(event.agent) - 1]
            case _:
                return None
        for depth, step in reversed([*enumerate(above)]):
            if step.startswith(BRANCH):
                return above[: depth + 1]
            if step.startswith(CALL):
                return None
            if agent := self._agents.get(step):
                if not _ends_with(agent, below):
                    return None
                below = step
        return None

    def _item(self, run: str, path: ev.Path) -> int:
        number = self._current.get((run, path), 1)
        while (run, (*path, f"{BRANCH}{number}")) in self._ended:
            number += 1
        self._current[run, path] = number
        return number


def _is_parallel(agent: Any) -> bool:
    """A map has one member."""
    return agent is not None and agent.traits.at_once and len(agent.sub_agents) > 1


def _ends_with(agent: Any, member: str) -> bool:
    """Whether the agent's turn is sure to be over when that member's is."""
    if hasattr(agent, "max_iterations"):
        return False
    traits = agent.traits
    return bool(agent.sub_agents[-1].name == member if traits.in_order else traits.transfers or traits.selects)


def _comes_after(path: ev.Path, map_path: ev.Path) -> bool:
    """True for an event that is neither inside that map nor in a branch beside it, so that the map is over."""
    apart = next((step for step, other in zip(path, map_path, strict=False) if step != other), None)
    return len(path) <= len(map_path) if apart is None else not apart.startswith((BRANCH, CALL))
