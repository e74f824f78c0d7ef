"""Reading the `path` of events."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from kernel_app.events import AgentMessage, Event, ModelCalled, Path

CALL, BRANCH = "call:", "branch:"
MARKERS = ("turn:", "pass:", BRANCH, CALL)


def in_call(path: Path) -> bool:
    """True inside a function call, where what is said stays between the caller and the function."""
    return any(part.startswith(CALL) for part in path)


def standing(run: Sequence[Event]) -> list[Event]:
    """One run's events as they count: branches in member order, and no half-reply that a resume replaced."""
    retried: set[Path] = set()
    kept: list[Event] = []
    for event in reversed(run):
        if isinstance(event, ModelCalled):
            retried.add(event.path)
        if not (isinstance(event, AgentMessage) and event.interrupted and event.path in retried):
            kept.append(event)
    # The end of an interrupted attempt falls in the middle of the branches that it interrupted.
    return list(_by_branch([event for event in reversed(kept) if event.type != "run_ended"], 0))


def _by_branch(events: list[Event], depth: int) -> Iterator[Event]:
    def fork(event: Event) -> Path | None:
        for index, part in enumerate(event.path[depth:], depth):
            if part.startswith(BRANCH):
                return event.path[:index]
        return None

    for parent, group in groupby(events, fork):
        if parent is None:
            yield from group
            continue
        branches: defaultdict[int, list[Event]] = defaultdict(list)
        for event in group:
            branches[int(event.path[len(parent)].removeprefix(BRANCH))].append(event)
        for number in sorted(branches):
            yield from _by_branch(branches[number], len(parent) + 1)
