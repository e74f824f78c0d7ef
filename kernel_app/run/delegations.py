"""The turns that a user's code gives to other agents. Each runs on a fork, which is joined when it ends."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from kernel_app import events as ev
from kernel_app.errors import ConfigError
from kernel_app.log.failures import error_of, failure_of
from kernel_app.log.paths import TURN
from kernel_app.log.state import decoded, encoded
from kernel_app.run.place import Place
from kernel_app.run.steps import ENDS_RUN, Step
from kernel_app.values import digest

T = TypeVar("T")
Work = Callable[[Place], Awaitable[Any]]
"""Does a delegation's work at its place, and gives a result that is JSON data."""
Read = Callable[[Any, list[ev.Event]], T]
"""Makes what the code gets from that result and the events of the fork."""


class Delegations:
    def __init__(self, place: Place) -> None:
        self._place = place
        logged = place.scope.journal.steps(place.path).values()
        self._turns = max((it.started.turn for it in logged if it.started), default=0)
        self._joined_anew = False

    def start(self, kind: str, name: str, given: str, work: Work, read: Read[T]) -> Coroutine[Any, Any, T]:
        """Claim the step and fork now. `given` is its input as text, if it has one, which a resume must match."""
        place, changes = self._place, self._place.changes_so_far()
        written = [(it.key, it.value) for it in changes if isinstance(it, ev.StateChanged)]
        fingerprint = digest(given or repr([written, place.state.held_texts()]))
        step = place.steps.claim(kind, name, fingerprint, exact=bool(given))
        started = (step.logged and step.logged.started) or self._started()
        if not step.refusal:
            place.queue([*changes, started], step.key)
        below = place.fork(f"{TURN}{started.turn}")
        if started.seq and started.state is not None:
            # Its logged writes build on the state that it had then, whatever has ended sooner or later this time.
            then = place.branch.values.built_on | {key: encoded(value) for key, value in started.state.items()}
            for key, value in then.items():
                below.branch.start_from(key, value)
        return self._run(step, below, work, read, place.branch.transcript.reserve())

    def _started(self) -> ev.StepStarted:
        self._turns += 1
        steps, values = self._place.steps, self._place.branch.values
        if not (steps.has_tasks or steps.supervisor.is_busy):
            return ev.StepStarted(self._place.agent.name, self._turns)
        state = {key: decoded(values.logged[key]) for key in values.built_on if key in values.logged}
        return ev.StepStarted(self._place.agent.name, self._turns, state)

    async def _run(self, step: Step, below: Place, work: Work, read: Read[T], position: int) -> T:
        place, name, events = self._place, self._place.agent.name, None
        try:
            async with place.steps.taking(step):
                error, ended = None, step.outcome
                if not isinstance(ended, ev.StepEnded):
                    await place.commit()
                    try:
                        ended = ev.StepEnded(name, await work(below))
                    except ENDS_RUN:
                        raise
                    except Exception as failure:
                        error, ended = failure, ev.StepEnded(name, failure=failure_of(failure))
                # What was joined without a conflict has none now, though the joins may be replayed in another order.
                conflicts = None if step.outcome and not ended.failure else list[ConfigError]()
                events = self._join(step, below, position, conflicts)
                if conflicts and not ended.failure:
                    error, ended = conflicts[0], ev.StepEnded(name, failure=failure_of(conflicts[0]))
                place.queue([ended], step.key)
                await place.commit()
                if ended.failure:
                    raise error or error_of(ended.failure)
        except asyncio.CancelledError:
            if events is None:  # The code may go on without it, as after a timeout. What it did by then has happened.
                self._join(step, below, position, [])
            raise
        return read(ended.result, events)

    def _join(self, step: Step, below: Place, position: int, conflicts: list[ConfigError] | None) -> list[ev.Event]:
        place, values = self._place, self._place.branch.values
        place.branch.transcript.join(events := below.events_in_branch(), position)
        changes = values.join((below.branch.start, below.branch.events), conflicts=conflicts)
        self._joined_anew |= not (step.logged and (step.outcome or step.logged.given_up))
        if self._joined_anew:
            place.queue(changes, step.key, anew=True)
        return events
