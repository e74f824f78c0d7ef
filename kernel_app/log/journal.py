"""What an interrupted run had already done. Resuming plays the team again and takes these in place of the work."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

from kernel_app import events as ev
from kernel_app.log.format_1 import unkeyed_steps
from kernel_app.log.runs import last_pause


@dataclass(slots=True)
class LoggedStep:
    """A step that an earlier attempt asked for. `outcome` is its last event, if it came to a result or a failure."""

    key: ev.Key
    started: ev.StepStarted | None = None
    outcome: ev.Event | None = None
    seconds: float = 0
    """How long the run had been going when its last event came."""
    retried: bool = False
    """True if it failed, and the run with it, and was then to be tried again."""
    given_up: bool = False
    """True if the code cancelled it and went on."""
    changes: list[ev.StateChanged] = field(default_factory=list)
    asked: ev.InputNeeded | None = None
    given: ev.InputGiven | None = None
    """The answer that has come since the question was last `asked`."""


class Journal:
    def __init__(self, run: Sequence[ev.Event] = ()) -> None:
        self._unused: defaultdict[ev.Path, dict[int | None, ev.Event]] = defaultdict(dict)
        self._queues: defaultdict[tuple[object, ...], deque[ev.Event]] = defaultdict(deque)
        self._under: defaultdict[ev.Path, list[ev.Event]] = defaultdict(list)
        self._steps: defaultdict[ev.Path, dict[ev.StepId, LoggedStep]] = defaultdict(dict)
        self._uncaught: dict[tuple[ev.Path, ev.StepId], LoggedStep] = {}
        self._unkeyed: defaultdict[tuple[ev.Path, str, str], deque[ev.Event | None]] = defaultdict(deque)
        for place, outcome in unkeyed_steps(run) if run else ():
            self._unkeyed[place].append(outcome)
        self.failed_at = 0
        """The `seq` at which the run last ended in an error, or an agent was retried."""
        self.pause = last_pause(run)
        self.retries: dict[ev.Path, int] = {}
        """How many of its retries each turn has used."""
        seconds, previous = 0.0, None
        for event in run:
            seconds += event.time - previous.time if previous and not isinstance(previous, ev.RunEnded) else 0
            previous = event
            self._unused[event.path][event.seq] = event
            self._queues[_identity(event)].append(event)
            for depth in range(1, len(event.path) + 1):
                self._under[event.path[:depth]].append(event)
            if event.step:
                self._add_to_step(event, event.step, seconds)
            elif isinstance(event, ev.RunEnded) and event.reason == "error":
                self._start_over(event)
            elif isinstance(event, ev.Retried):
                self._start_over(event)
                self.retries[event.path] = event.attempt

    def __bool__(self) -> bool:
        return bool(self._queues)

    def steps(self, path: ev.Path) -> dict[ev.StepId, LoggedStep]:
        return self._steps.get(path) or {}

    def take_unkeyed(self, path: ev.Path, kind: str, name: str) -> ev.Event | None:
        """The outcome of the next such step among those that were stored in format 1."""
        queue = self._unkeyed.get((path, kind, name))
        while queue and queue[0] and queue[0].seq not in self._unused[path]:
            queue.popleft()
        if queue and (outcome := queue.popleft()):
            return self.take(outcome) and outcome
        return None

    def under(self, path: ev.Path) -> list[ev.Event]:
        """Everything that was logged at this place and below it."""
        return self._under.get(path, [])

    def peek(self, path: ev.Path, kind: type[ev.E], slot: str = "") -> ev.E | None:
        """The next such event at this place that belongs to no step."""
        queue = self._queues.get((path, kind.type, slot, 0))
        return cast(ev.E, queue[0]) if queue else None

    def upcoming(self, path: ev.Path) -> ev.Event | None:
        """The first event at this place that has not been taken."""
        return next(iter(self._unused.get(path, {}).values()), None)

    def take(self, event: ev.E) -> ev.E | None:
        """The logged event that stands in for this one, from its own step or from none. Each is given once."""
        identity = _identity(event)
        if not (queue := self._queues.get(identity) or self._queues.get((*identity[:-1], 0))):
            return None
        return cast(ev.E, self._unused[event.path].pop(queue.popleft().seq))

    def take_until(self, path: ev.Path, kind: type[ev.Event], slot: str) -> list[ev.Event]:
        """What is left at this place, up to and with its next event of that kind. Nothing if there is none."""
        taken: list[ev.Event] = []
        for event in self._unused.get(path, {}).values():
            taken.append(event)
            if event.type == kind.type and event.slot == slot:
                return [self.take(it) or it for it in taken]
        return []

    def _start_over(self, event: ev.RunEnded | ev.Retried) -> None:
        """A failure that nothing went on from is what is to be tried again, at that place and below it."""
        self.failed_at, depth = event.seq or 0, len(event.path)
        self.retries = {path: used for path, used in self.retries.items() if path[:depth] != event.path}
        for (path, id), step in list(self._uncaught.items()):
            acted = step.key.kind == "once" and step.started  # Only `retry` asks for a side effect to be risked again.
            if step.outcome and path[:depth] == event.path and (depth or not acted):
                self._queues[_identity(step.outcome)].remove(step.outcome)
                del self._unused[path][step.outcome.seq], self._uncaught[path, id]
                step.outcome, step.retried, step.started = None, True, None if acted else step.started

    def _add_to_step(self, event: ev.Event, key: ev.Key, seconds: float) -> None:
        step = self._steps[event.path].setdefault(key.id, LoggedStep(key))
        step.seconds = seconds
        failed = getattr(event, "failure", None) is not None
        if isinstance(event, ev.FailureCaught):
            self._uncaught.pop((event.path, key.id), None)
            step.given_up = step.outcome is None
        elif isinstance(event, ev.StateChanged):
            step.changes.append(event)
        elif isinstance(event, ev.StepStarted):
            step.started = event
        elif isinstance(event, ev.InputNeeded):
            step.asked, step.given = event, None
        elif isinstance(event, ev.InputGiven):
            step.given = event
        elif failed or _ends_step(event):
            step.key, step.outcome = key, event
            self._uncaught.pop((event.path, key.id), None)
            if failed:
                self._uncaught[event.path, key.id] = step


def _ends_step(event: ev.Event) -> bool:
    ends = isinstance(event, ev.StepEnded | ev.AgentMessage | ev.InputAccepted)
    return ends or getattr(event, "answered", False) or "." in event.type


def _identity(event: ev.Event) -> tuple[object, ...]:
    return event.path, event.type, event.slot, event.step.id if event.step else 0
