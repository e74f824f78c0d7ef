"""Reading the `path` of events."""

from collections.abc import Sequence
from functools import lru_cache

from kernel_app.events import AgentMessage, Event, ModelCalled, Path, RunEnded, StepStarted

TURN, PASS, BRANCH, CALL = MARKERS = "turn:", "pass:", "branch:", "call:"
FINISHED = ("completed", "max_iterations")
"""The reasons with which a run has got to its end, and so has joined all its branches."""


@lru_cache(1024)
def in_call(path: Path) -> bool:
    """True inside a function call, where what is said stays between the caller and the function."""
    return any(part.startswith(CALL) for part in path)


def effective_events(run: Sequence[Event]) -> list[Event]:
    """One run's events in an order that does not depend on which work finished first.

    A reply that was interrupted counts only if nothing came to replace it, and the run did not get past it.
    """
    end = run[-1] if run else None
    finished = isinstance(end, RunEnded) and end.reason in FINISHED
    retried: set[Path] = set()
    kept: list[Event] = []
    for event in reversed(run):
        if isinstance(event, AgentMessage) and event.interrupted and (finished or event.path in retried):
            continue
        if isinstance(event, AgentMessage) or (isinstance(event, ModelCalled) and event.answered):
            retried.add(event.path)
        if not isinstance(event, RunEnded):
            kept.append(event)
    return in_tree_order(kept[::-1], 0)


def in_tree_order(events: Sequence[Event], depth: int) -> list[Event]:
    """Each subtree's events together: branches in member order, and delegations in the order of asking."""
    if len({event.path for event in events}) == 1:
        return list(events)
    groups: dict[int | str, list[Event]] = {}
    for index, event in enumerate(events):
        groups.setdefault(event.path[depth] if len(event.path) > depth else index, []).append(event)
        if isinstance(event, StepStarted) and event.turn and len(event.path) == depth:
            groups.setdefault(f"{TURN}{event.turn}", [])
    order = list(groups)
    if branches := [step for step in order if str(step).startswith(BRANCH)]:
        numbered = iter(sorted(branches, key=lambda step: int(str(step).removeprefix(BRANCH))))
        order = [next(numbered) if str(step).startswith(BRANCH) else step for step in order]
    ordered: list[Event] = []
    for step in order:
        ordered += groups[step] if len(groups[step]) <= 1 else in_tree_order(groups[step], depth + 1)
    return ordered
