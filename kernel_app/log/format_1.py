"""The steps of a run that was stored in format 1, which gave them no keys.

They are worked out whenever such a run is resumed, so no stored event is rewritten, and a host's own store needs no
migration. Format 1 did not keep what was asked, so its steps are matched by their order alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from kernel_app import events as ev
from kernel_app.errors import ModelError
from kernel_app.log.failures import failure_of
from kernel_app.log.paths import BRANCH, CALL

Step = tuple[tuple[ev.Path, str, str], ev.Event | None]
"""A path with the kind and name of a step there, and its outcome. With none, it has to be asked for again."""


def unkeyed_steps(run: Sequence[ev.Event]) -> Iterator[Step]:
    old = list(takewhile(lambda event: event.step is None, run))
    calls = [event for event in old if isinstance(event, ev.ModelCalled) and event.outcome != "discarded"]
    for index, event in enumerate(old):
        if isinstance(event, ev.AgentMessage) and not event.interrupted:
            yield (event.path, "say", ""), event
        elif isinstance(event, ev.ModelCalled) and event.outcome != "discarded":
            place = event.path, "ask", event.purpose
            if event.outcome != "failed":
                yield place, None if any(_overlap(event, other) for other in calls) else event
            elif _was_caught(event, old[index + 1 :]):
                error = ModelError(f'a call to model "{event.model}" failed', agent=event.agent)
                yield place, replace(event, failure=failure_of(error))


def _overlap(call: ev.ModelCalled, other: ev.ModelCalled) -> bool:
    """Calls that ran at once were logged as they finished, so there is no knowing whose reply is whose."""
    at_once = other.time - other.seconds < call.time and call.time - call.seconds < other.time
    return at_once and other is not call and other.path == call.path


def _was_caught(failed: ev.ModelCalled, later: Sequence[ev.Event]) -> bool:
    """True if the same attempt logged anything after it that was not already running beside it."""
    for event in takewhile(lambda event: not isinstance(event, ev.RunEnded), later):
        fork = next((ours for ours, theirs in zip(failed.path, event.path, strict=False) if ours != theirs), "")
        beside = fork.startswith((BRANCH, CALL)) or (isinstance(event, ev.ToolEvent) and not fork)
        unwinding = getattr(event, "interrupted", False) or getattr(event, "outcome", "") in ("discarded", "failed")
        if not (beside or unwinding):
            return True
    return False
