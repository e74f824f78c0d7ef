"""The steps of one place: each gets its key when it is asked for, and its own outcome when the run is resumed."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import Any, NoReturn

from kernel_app import events as ev
from kernel_app.errors import ConfigError, ResumeError, StoreError
from kernel_app.log.journal import Journal, LoggedStep
from kernel_app.run.limits import Stop

Task = asyncio.Task[Any] | None

ENDS_RUN = (Stop, ResumeError, StoreError)
_PASSES = 10
"""Passes of the event loop in which a result gets through `gather` and its like, to the code that waits for it."""
_PATIENCE, _MOST_PATIENCE = 2, 300

inside_once: ContextVar[tuple[object, str]] = ContextVar("inside_once", default=(None, ""))


@dataclass(slots=True)
class Step:
    key: ev.Key
    logged: LoggedStep | None = None
    refusal: ResumeError | None = None

    @property
    def outcome(self) -> ev.Event | None:
        return self.logged.outcome if self.logged else None


class Steps:
    """Logged outcomes are handed back in the order of the log, and new work starts only when all of them have been.

    `async with` goes around a user's code. Whatever ends the run is then kept from that code, which could catch it or
    cancel its siblings: the step just waits until the others have finished, and the code is cancelled.
    """

    def __init__(self, journal: Journal, path: ev.Path, agent: str) -> None:
        self._journal, self._path, self._agent = journal, path, agent
        self._unclaimed = dict(sorted(journal.steps(path).items()))
        ended = [(it.outcome.seq, number) for number, it in self._unclaimed.items() if it.outcome]
        self._due = deque(number for _, number in sorted(ended))
        self._taken: set[int] = set()
        self._next = 1
        self._changed = asyncio.Event()
        self._owner: Task = None
        self._askers: set[Task] = set()
        self._active: list[Task] = []
        self._parked: dict[Task, BaseException] = {}
        self._failed: list[tuple[ev.Key, set[Task]]] = []
        self._closed = self._interrupted = False
        self.caught: list[ev.Key] = []
        """Failed steps that the code has gone on from, and that are still to be logged as such."""

    def claim(self, kind: str, name: str = "", fingerprint: str = "", *, exact: bool = False) -> Step:
        """The step that the log has for this request, or a new one.

        The code's own task asks in a fixed order, so there the next number is the key, and `exact` says whether the
        fingerprint must match. Tasks that it starts may ask in any order, so theirs are found by what they ask.
        """
        if inside_once.get()[0] is self:  # A resumed run would not come by here again.
            raise ConfigError(f"{inside_once.get()[1]} was given to run.once, so it cannot itself use run.{kind}")
        task, asked = asyncio.current_task(), ev.Key(0, kind, name, fingerprint)
        self._went_on(task)
        if outcome := self._journal.take_unkeyed(self._path, kind, name):
            return Step(asked, LoggedStep(asked, outcome=outcome))
        while self._next in self._taken:
            self._next += 1
        number = self._next
        if self._owner not in (None, task):
            same = (it for it, logged in self._unclaimed.items() if logged.key[1:] == asked[1:])
            number = next(same, 0) or next(
                it for it in count(number) if it not in self._taken and it not in self._unclaimed
            )
        self._taken.add(number)
        step = Step(asked._replace(number=number), self._unclaimed.pop(number, None))
        compared = slice(1, None if exact and self._owner else 3)
        if step.logged and step.logged.key[compared] != asked[compared]:
            step.refusal = self._mismatch(step.logged.key, asked)
        return step

    def skip(self, key: ev.Key) -> None:
        """Pass over a logged step whose effects have been taken from the log."""
        self._taken.add(key.number)
        self._unclaimed.pop(key.number, None)
        self._delivered(key.number)

    @asynccontextmanager
    async def taking(self, step: Step) -> AsyncIterator[None]:
        """Goes around a step's work, which begins when its turn has come."""
        if self._closed:
            raise asyncio.CancelledError
        self._active.append(task := asyncio.current_task())
        try:
            try:
                if step.refusal:
                    raise step.refusal
                if self._due and step.key.number:
                    await self._wait_for_turn(step.key.number)
                yield
            finally:
                self._active.remove(task)
                self._delivered(step.key.number)
        except ENDS_RUN as signal:
            if self._owner is None:
                raise
            await self._park(signal)
        except Exception:
            if step.key.number:
                self._failed.append((step.key, self._askers - {task, self._owner}))
            raise

    async def __aenter__(self) -> None:
        self._owner = asyncio.current_task()

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Steps that are still running may finish, as the branches beside a failed one do."""
        self._closed = True
        assert self._owner
        cancelled = self._owner.uncancel() > 0 if self._interrupted else isinstance(error, asyncio.CancelledError)
        try:
            while self._active and not cancelled:
                await self._change()
        finally:
            others = {*self._active, *self._parked} - {self._owner}
            if left := [task for task in others if task and task.cancel()]:
                await asyncio.wait(left)
        signals = sorted(self._parked.values(), key=lambda it: not isinstance(it, Exception))
        if signals and not cancelled and (self._interrupted or error is None or isinstance(signals[0], Exception)):
            raise signals[0]

    def _went_on(self, task: Task) -> None:
        """A new step shows that earlier failures were caught, unless its task was already at work beside them."""
        self._askers.add(task)
        if self._failed:
            self.caught += [key for key, beside in self._failed if task not in beside]
            self._failed = [(key, beside) for key, beside in self._failed if task in beside]

    async def _wait_for_turn(self, number: int) -> None:
        while self._due and self._due[0] != number:
            logged = self._journal.steps(self._path)[first := self._due[0]]
            try:
                # The code may sleep between steps as it did before. Longer than that, it has taken another way.
                async with asyncio.timeout(min(_PATIENCE + 2 * logged.seconds, _MOST_PATIENCE)):
                    while self._due and self._due[0] == first:
                        await self._change()
            except TimeoutError:
                raise self._mismatch(logged.key) from None
        if self._owner not in (None, asyncio.current_task()):
            await _settle()

    async def _park(self, signal: BaseException) -> NoReturn:
        self._parked[task := asyncio.current_task()] = signal
        try:
            await _settle()
            while self._active:
                await self._change()
                await _settle()
            if self._owner and not (self._closed or self._interrupted):
                self._interrupted = self._closed = self._owner.cancel()
            await asyncio.Future()
        finally:
            if not self._closed:  # The code gave the step up.
                del self._parked[task]
        raise signal

    def _delivered(self, number: int) -> None:
        if number in self._due:
            self._due.remove(number)
        self._changed.set()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _mismatch(self, logged: ev.Key, asked: ev.Key | None = None) -> ResumeError:
        was, now = (" ".join(it[1:3]).strip() if it else "" for it in (logged, asked))
        differs = (
            "it does not ask for that now"
            if not now
            else f'now it is "{now}"'
            if now != was
            else "now its input differs"
        )
        return ResumeError(
            f'the log no longer fits the team: step {logged.number} of "{self._agent}" was "{was}", and {differs}. '
            "Put the code back, get what varies (such as the time) from run.once, or send a new message.",
            code="step_mismatch",
            agent=self._agent,
        )


async def _settle() -> None:
    for _ in range(_PASSES):
        await asyncio.sleep(0)
