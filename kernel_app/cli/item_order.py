"""The events of a map's items, which run at once, put in the order of the items for a reader."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from kernel_app import events as ev
from kernel_app.log.paths import BRANCH, in_tree_order


class ItemOrder:
    """The first unfinished item is passed on as it happens. The branches of a `parallel` agent are never held."""

    def __init__(self, agents: Mapping[str, Any]) -> None:
        self._parallel = {name for name, it in agents.items() if it.traits.at_once and len(it.sub_agents) > 1}
        self._current: dict[ev.Path, int] = {}
        self._held: dict[tuple[ev.Path, int], list[ev.Event]] = {}

    def after(self, new: ev.Event) -> Iterator[ev.Event]:
        """The events that can be shown now."""
        queue = deque([new])
        while queue:
            if self._hold(event := queue.popleft()):
                continue
            if isinstance(event, ev.RunEnded | ev.Retried):
                yield from self._release(event.path)
            elif isinstance(event, ev.Progress) and event.path[-1].startswith(BRANCH):  # The item has ended.
                number = self._current[event.path[:-1]] = _number(event.path[-1]) + 1
                queue.extendleft(reversed(self._held.pop((event.path[:-1], number), [])))
            yield event

    def _hold(self, event: ev.Event) -> bool:
        for depth, step in enumerate(event.path):
            is_item = step.startswith(BRANCH) and event.path[depth - 1] not in self._parallel
            if is_item and _number(step) > self._current.get(path := event.path[:depth], 1):
                self._held.setdefault((path, _number(step)), []).append(event)
                return True
        return False

    def _release(self, above: ev.Path) -> list[ev.Event]:
        """The maps at that place and below it are over. If they are played again, it is from their first items."""
        self._current = {path: it for path, it in self._current.items() if path[: len(above)] != above}
        over = [item for item in self._held if item[0][: len(above)] == above]
        return in_tree_order([event for item in over for event in self._held.pop(item)], 0)


def _number(step: str) -> int:
    return int(step.removeprefix(BRANCH))
