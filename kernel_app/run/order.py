"""Handing back the logged steps of one place in the order in which they ended."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable

from kernel_app import events as ev
from kernel_app.log.journal import LoggedStep

_MOMENT, _PATIENCE, _MOST_PATIENCE = 0.02, 2, 300


class Order:
    """Each logged step has its turn, and new work waits until all of them have had theirs.

    The code may sleep between steps as it did before. If a step is overdue, the code has taken another way, and all
    who wait get the error that `overdue` makes.
    """

    def __init__(self, steps: Iterable[LoggedStep], overdue: Callable[[ev.Key], Exception]) -> None:
        ended = [(it.outcome.seq, it) for it in steps if it.outcome and it.key.lane != "aside"]
        self._due = deque(step for _, step in sorted(ended, key=lambda it: it[0] or 0))
        self._overdue = overdue
        self._waiting: dict[ev.StepId, asyncio.Future[None]] = {}
        self._retries: set[ev.StepId] = set()
        self._out_of_turn: set[ev.StepId] = set()
        self._delivered: set[ev.StepId] = set()
        self._timer: asyncio.TimerHandle | None = None

    def __bool__(self) -> bool:
        return bool(self._due)

    async def wait(self, id: ev.StepId, *, retried: bool) -> None:
        """A `retried` step once failed ahead of others, so it may hold a lock that they wait for."""
        self._waiting[id] = turn = asyncio.get_running_loop().create_future()
        if retried:
            self._retries.add(id)
            self._stop_timer()
        try:
            self._advance()
            await turn
        finally:
            del self._waiting[id]
            self._retries.discard(id)

    def delivered(self, id: ev.StepId) -> None:
        if self._due:
            self._delivered.add(id)
            self._out_of_turn.discard(id)
            self._advance()

    def _advance(self) -> None:
        due, later = self._due, asyncio.get_running_loop().call_later
        while due and due[0].key.id in self._delivered:
            due.popleft()
            self._stop_timer()
        if not due:
            self._release(self._waiting)
        elif due[0].key.id in self._waiting:
            self._release([due[0].key.id])
        elif self._retries and not self._timer:
            self._timer = later(_MOMENT, self._release_retries)
        elif self._waiting and not (self._timer or self._out_of_turn):
            self._timer = later(patience_for(due[0]), self._give_up)

    def _release(self, ids: Iterable[ev.StepId]) -> None:
        self._stop_timer()
        for id in ids:
            if not (turn := self._waiting[id]).done():
                turn.set_result(None)

    def _release_retries(self) -> None:
        self._out_of_turn |= self._retries
        self._release(self._retries)

    def _give_up(self) -> None:
        self._timer = None
        for turn in self._waiting.values():
            if not turn.done():
                turn.set_exception(self._overdue(self._due[0].key))

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


def patience_for(step: LoggedStep) -> float:
    """How long the code may take to come to a logged step."""
    return min(_PATIENCE + 2 * step.seconds, _MOST_PATIENCE)
