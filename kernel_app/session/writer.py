"""The one writer of a session: it holds the lock, and logs the messages and answers that people send."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from secrets import token_hex
from typing import Any

from kernel_app import events as ev
from kernel_app.errors import ConfigError, ResumeError, SessionBusyError
from kernel_app.log.runs import awaiting_input, unfinished, usage_of
from kernel_app.log.session_log import SessionLog
from kernel_app.log.shared import SharedStore
from kernel_app.log.state import Values
from kernel_app.log.state_mapping import State
from kernel_app.log.store import Store
from kernel_app.run.limits import Clock
from kernel_app.run.scope import TeamLike
from kernel_app.session.attempt import results_for_open_calls
from kernel_app.session.inputs import Opening
from kernel_app.session.stream import Streams
from kernel_app.session.waiting import answer_in, dropped_from

Data = Mapping[str, Any]


class Writer:
    """Whatever logs does so inside `exclusive`. It is told the team each time, since a session's may be replaced."""

    def __init__(
        self, team: TeamLike, id: str, store: Store | None, state: Data, user: str | None, shared: SharedStore
    ) -> None:
        self._new_log = partial(SessionLog, id, team.name, team.source, store, shared, team.state, user)
        self.log, self.store, self.shared, self.streams = self._new_log(), store, shared, Streams()
        self._initial, self._user = dict(state), user
        self.preface: Sequence[ev.Event] = ()
        self.expected: int | None = None
        self._clock: Clock | None = None

    @property
    def user(self) -> str | None:
        return self.log.user

    @asynccontextmanager
    async def exclusive(self, team: TeamLike) -> AsyncIterator[Clock]:
        """Wait for the runs ahead, take the store's lock, and read what others have written."""
        store = self.store
        async with self.streams.exclusive(), nullcontext() if store is None else store.lock(self.log.session):
            self._clock = Clock(team.limits.seconds)
            try:
                await self.catch_up()
                self._check_unchanged()
                yield self._clock
            finally:
                self._clock = None

    async def open(self, team: TeamLike, opening: Opening, given: Data | None) -> tuple[str, list[ev.Event]]:
        """Log the start of a new run, unless the team cannot run with the state that it would have."""
        log, state = self.log, self._state_with(given)
        await team.prepare()
        inherited = await log.inherited_state(state)
        team.require([*log.state.logged, *state, *(it.key for it in inherited if not it.deleted)])
        id, opened = token_hex(8), [*self.preface, *opening.events, *inherited, *state.changes()]
        if opening.data:
            await log.files.save(opening.data, self.user)
        if unfinished(log.last_run) and (closing := results_for_open_calls(log.last_run)):
            opened += dropped_from(log.last_run)
            await log.append(log.last_run[0].run, closing)
        if opened:
            await log.append(id, opened, erase_temp=True)
        self._initial, self.preface = {}, ()
        return id, opened

    async def answer(
        self, team: TeamLike, opening: Opening, given: Data | None, question: str | None = None, by: str = ""
    ) -> list[ev.Event]:
        """Log an answer, and any state that comes with it, in the run that waits."""
        events = [answer_in(opening.events, self.log.last_run, question, by), *self._state_with(given).changes()]
        run = (await self.resumable_run(team))[0].run
        if opening.data and isinstance(answer := events[0], ev.InputGiven):
            await self.log.files.save(opening.data)
            answer.files = tuple(self.log.files.claim(run, it) for it in answer.files or ())
        await self.log.append(run, events := [*self.preface, *events])
        self._initial, self.preface = {}, ()
        return events

    async def catch_up(self) -> None:
        await self.log.catch_up()
        if self._user not in (None, self.user):
            self.log = self._new_log()
            raise ConfigError(f'session "{self.log.session}" belongs to another user', code="wrong_user")

    async def resumable_run(self, team: TeamLike) -> list[ev.Event]:
        await team.prepare()
        run = self.log.last_run
        if not unfinished(run):
            raise ResumeError(f'session "{self.log.session}" has no interrupted run to resume')
        if any(isinstance(event, ev.UserMessage) and event.shape != team.shape for event in run):
            instead = "dismiss its question" if awaiting_input(run) else "send a new message"
            raise ResumeError(
                f'the log of session "{self.log.session}" no longer fits the team: agents were added, removed, '
                f"renamed or moved since its last run began. Put the team back, or {instead}."
            )
        return run

    async def end_wait(self, team: TeamLike, closing: Sequence[ev.Event] = ()) -> None:
        """End the run that waits for a person, as cancelled."""
        run = self.log.last_run
        end = ev.RunEnded("cancelled", usage=usage_of(run), detail="dismissed", model=team.model_choice)
        await self.log.append(run[0].run, [*closing, end])

    def cancel(self) -> None:
        if self._clock:
            self._clock.cancel()

    def _check_unchanged(self) -> None:
        expected, self.expected = self.expected, None
        if expected not in (None, self.log.last_run[-1].seq if self.log.last_run else 0):
            raise SessionBusyError(f'session "{self.log.session}" has gone on since it was read')

    def _state_with(self, given: Data | None) -> State:
        (state := State(Values())).update({**self._initial, **(given or {})})
        return state
