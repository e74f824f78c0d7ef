"""The steps of one place: each gets its key when it is asked for, and its own outcome when the run is resumed."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Container
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

from kernel_app import events as ev
from kernel_app.errors import ConfigError, ResumeError, StoreError
from kernel_app.log.journal import Journal, LoggedStep
from kernel_app.run.limits import Stop
from kernel_app.run.order import Order, patience_for
from kernel_app.run.supervisor import Supervisor, Task, settle

ENDS_RUN = (Stop, ResumeError, StoreError)

_inside: ContextVar[tuple[object, ev.Key | None]] = ContextVar("inside", default=(None, None))
"""The step whose work the current code is part of, and the `Steps` that it belongs to."""


@dataclass(slots=True, eq=False)
class Step:
    key: ev.Key
    logged: LoggedStep | None = None
    refusal: ResumeError | None = None
    asker: Task = None

    @property
    def outcome(self) -> ev.Event | None:
        return self.logged.outcome if self.logged else None


class Steps:
    """The code's own task asks in a fixed order, so its steps are counted. All others are found by what they ask."""

    def __init__(self, journal: Journal, path: ev.Path, agent: str) -> None:
        self._journal, self._path, self._agent = journal, path, agent
        self._logged = journal.steps(path)
        self._by_request: defaultdict[tuple[str, ...], deque[LoggedStep]] = defaultdict(deque)
        self._counts = {"own": 0, "task": 0, "aside": 0}
        for (lane, number), step in sorted(self._logged.items()) if self._logged else ():
            if lane != "own":
                self._by_request[step.key[1:]].append(step)
                self._counts[lane] = number
        self._tasks: set[Task] = set()
        self._unanswered: list[tuple[ev.Key, Container[Task]]] = []
        self._order = Order(self._logged.values(), partial(_mismatch, agent)) if self._logged else None
        self.supervisor = Supervisor()
        self.caught: list[ev.Key] = []
        """Steps that failed or were given up, which the code has gone on from. They are still to be logged as such."""

    @property
    def has_tasks(self) -> bool:
        """True while tasks that the code started are at work, whose order may differ when the run is resumed."""
        self._tasks = {it for it in self._tasks if it and not it.done()} if self._is_own() else self._tasks
        return bool(self._tasks) or not self._is_own()

    def claim(self, kind: str, name: str = "", fingerprint: str = "", *, exact: bool = False) -> Step:
        """The step that the log has for this request, or a new one. `exact` says that the fingerprint must match."""
        asked, (steps, outer) = ev.Key(0, kind, name, fingerprint), _inside.get()
        if steps is self and outer:
            if outer.kind == "once":  # A resumed run would not come by here again.
                raise ConfigError(f"{outer.name} was given to run.once, so it cannot itself use run.{kind}")
            return self._found(asked._replace(fingerprint=f"{outer.lane}{outer.number} {fingerprint}", lane="aside"))
        if self.supervisor.cancelled:
            return self._found(asked._replace(lane="aside"))
        self._went_on(task := asyncio.current_task())
        if outcome := self._journal and self._journal.take_unkeyed(self._path, kind, name):
            return Step(asked, LoggedStep(asked, outcome=outcome))
        counted = self._is_own() and self._logged.get(("own", self._counts["own"] + 1))
        if self._by_request.get((kind, name, fingerprint, "aside")) and not (counted and counted.key[1:] == asked[1:]):
            return self._found(asked._replace(lane="aside"))  # It was done to clean up, as the run was cancelled.
        if not self._is_own():
            self._tasks.add(task)
            return self._found(asked._replace(lane="task"))
        step = Step(self._numbered(asked), counted or None, asker=task)
        compared = slice(1, None if exact and self.supervisor.owner else 3)
        if counted and counted.key[compared] != asked[compared]:
            step.refusal = _mismatch(self._agent, counted.key, asked)
        return step

    def is_next(self, kind: str, name: str) -> bool:
        logged = self._logged.get(("own", self._counts["own"] + 1))
        return bool(logged and logged.outcome and (logged.key.kind, logged.key.name) == (kind, name))

    def skip(self, key: ev.Key) -> None:
        """Pass over a logged step whose effects have been taken from the log."""
        self._counts[key.lane] = max(self._counts[key.lane], key.number)
        if self._order:
            self._order.delivered(key.id)

    @asynccontextmanager
    async def taking(self, step: Step) -> AsyncIterator[None]:
        """Goes around a step's work, which begins when its turn has come."""
        self.supervisor.begin(step)
        outer = _inside.get()
        try:
            try:
                if step.refusal:
                    raise step.refusal
                if self._logged:
                    await self._wait_for_turn(step)
                _inside.set((self, step.key))
                yield
            finally:
                _inside.set(outer)
                self.supervisor.end(step)
                if self._order:
                    self._order.delivered(step.key.id)
        except ENDS_RUN as signal:
            if self.supervisor.owner is None:
                raise
            try:
                await self.supervisor.park(signal)
            finally:
                self._note_unanswered(step)
        except (Exception, asyncio.CancelledError):
            self._note_unanswered(step)
            raise

    def _note_unanswered(self, step: Step) -> None:
        if step.key.number and step.key.lane != "aside" and not self.supervisor.closed:
            beside = asyncio.all_tasks() - {step.asker, self.supervisor.owner} if self.supervisor.owner else set()
            self._unanswered.append((step.key, beside))

    def _is_own(self) -> bool:
        return self.supervisor.owner in (None, asyncio.current_task())

    def _found(self, asked: ev.Key) -> Step:
        logged = same.popleft() if (same := self._by_request.get(asked[1:])) else None
        return Step(logged.key if logged else self._numbered(asked), logged, asker=asyncio.current_task())

    def _numbered(self, asked: ev.Key) -> ev.Key:
        self._counts[asked.lane] += 1
        return ev.Key(self._counts[asked.lane], *asked[1:])

    def _went_on(self, task: Task) -> None:
        """A new step shows that earlier failures were caught, unless its task was already at work beside them."""
        if self._unanswered:
            self.caught += [key for key, beside in self._unanswered if task not in beside]
            self._unanswered = [(key, beside) for key, beside in self._unanswered if task in beside]

    async def _wait_for_turn(self, step: Step) -> None:
        if step.logged and step.logged.given_up:  # The code is to give it up again, as at a timeout.
            await asyncio.sleep(patience_for(step.logged))
            raise _mismatch(self._agent, step.key, differs="it waits for that now, though it gave up before")
        if self._order and step.key.number and step.key.lane != "aside":
            await self._order.wait(step.key.id, retried=bool(step.logged and step.logged.retried))
            if not self._is_own():
                await settle()


def _mismatch(agent: str, logged: ev.Key, asked: ev.Key | None = None, differs: str = "") -> ResumeError:
    was, now = (f"{it.kind} {it.name}".strip() if it else "" for it in (logged, asked))
    if now:
        differs = f'now it is "{now}"' if now != was else "now its input differs"
    which = f"step {logged.number}" if logged.lane == "own" else "a step in a task"
    return ResumeError(
        f'the log no longer fits the team: {which} of "{agent}" was "{was}", and '
        f"{differs or 'it does not ask for that now'}. "
        "Put the code back, get what varies (such as the time) from run.once, or send a new message.",
        code="step_mismatch",
        agent=agent,
    )
