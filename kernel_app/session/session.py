"""One conversation with a team."""

from __future__ import annotations

import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from typing import Any, Generic, cast

from kernel_app import events as ev
from kernel_app.concurrency import block_on
from kernel_app.errors import ResumeError, unknown
from kernel_app.log.journal import Journal
from kernel_app.log.runs import awaiting_approval, said_in, unfinished
from kernel_app.log.session_log import SessionLog
from kernel_app.log.state import State, Values
from kernel_app.log.store import Store, check_session_id
from kernel_app.run.guardrails import guarded
from kernel_app.run.limits import Clock, Meter
from kernel_app.run.pause import Decision
from kernel_app.run.scope import OnEvent, Scope, TeamLike
from kernel_app.session.attempt import attempt, results_for_open_calls
from kernel_app.session.inputs import Input, opening_events
from kernel_app.session.result import Output, RunResult
from kernel_app.session.stream import Streams
from kernel_app.sk.contents import ChatMessageContent, to_content

Data = Mapping[str, Any]
_NOTHING_DONE = Journal()


class Session(Generic[Output]):
    """Made by `team.session()`. Runs that are started together wait their turn.

    `state` sets state keys before a run. `values` are for parameters marked `Host()`, and are never stored.
    A failed run raises a `KernelAppError` whose `result` is the partial result; any other ending returns.
    """

    def __init__(self, team: TeamLike, id: str | None, store: Store | None, state: Data, values: Data) -> None:
        if id is not None:
            check_session_id(id)
        self.team, self.id = team, id or uuid.uuid4().hex[:16]
        self.copies: dict[object, Any] | None = {}
        self.settings: Data = {}
        """Model settings, such as `temperature`, for the chat agents that do not set them. Never stored."""
        self._store, self._initial, self._values = store, dict(state), values
        self._log = SessionLog(self.id, team.name, team.source, store)
        self._streams = Streams()
        self._clock: Clock | None = None

    @property
    def events(self) -> list[ev.AnyEvent]:
        """The whole log. For a stored session, as of the last run or `refresh`."""
        return cast(list[ev.AnyEvent], [event for run in self._log.runs for event in run])

    @property
    def messages(self) -> list[ChatMessageContent]:
        """All that the user and the agents have said."""
        return [to_content(message) for message in said_in(self._log.runs)]

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the state."""
        return self._log.state.snapshot()

    @property
    def pending(self) -> list[ev.ApprovalNeeded]:
        """The calls that wait for approval."""
        return awaiting_approval(self._log.last_run)

    @property
    def resumable(self) -> bool:
        """True if the last run crashed, failed, was cancelled, waits for approval or was only submitted."""
        return unfinished(self._log.last_run)

    async def refresh(self) -> None:
        """Read the store, without running anything."""
        await self._log.catch_up()

    async def run(
        self, message: Input, *, state: Data | None = None, values: Data | None = None, on_event: OnEvent | None = None
    ) -> RunResult[Output]:
        """Send a message, and wait until the team is done with it."""
        opening = await opening_events(message, self.team)
        async with self._exclusive() as clock:
            id, opened = await self._open(opening, state)
            scope = self._scope(id, clock, (), on_event, values, {})
            with self.team.traced(scope, resumed=False):
                return await attempt(scope, opened)

    def stream(
        self, message: Input, *, state: Data | None = None, values: Data | None = None
    ) -> AsyncGenerator[ev.AnyEvent, None]:
        """Send a message, and yield what happens. The last event is `run_ended`. Leaving early cancels the run."""
        return self._streams.stream(lambda on_event: self.run(message, state=state, values=values, on_event=on_event))

    def run_sync(self, message: Input, *, state: Data | None = None, values: Data | None = None) -> RunResult[Output]:
        """`run`, for scripts and notebooks."""
        return block_on(self.run(message, state=state, values=values))

    async def submit(self, message: Input, *, state: Data | None = None) -> str:
        """Only store the message, for `resume` to run in any process. Returns the run's id."""
        opening = await opening_events(message, self.team)
        async with self._exclusive():
            return (await self._open(opening, state))[0]

    async def resume(
        self,
        decisions: Mapping[str, Decision] | None = None,
        *,
        values: Data | None = None,
        on_event: OnEvent | None = None,
        on_start: Callable[[], object] = lambda: None,
        run_id: str | None = None,
    ) -> RunResult[Output]:
        """Go on with an interrupted run. `decisions` answer calls that wait for approval, by their `id`.

        `on_start` is called once the session is ours and the run is known to be resumable.
        With `run_id`, as `submit` returned it, any other run is refused.
        """
        async with self._exclusive() as clock:
            await self.team.prepare()
            run = self._resumable_run()
            if run_id not in (None, run[0].run):
                raise ResumeError(f'run {run_id} is not the last run of session "{self.id}"')
            waiting = [call.id for call in self.pending]
            for id in decisions or ():
                if id not in waiting:
                    raise ResumeError(f'session "{self.id}" has {unknown("waiting call", id, waiting)}')
            guardrail = self.team.on_input
            answers = {
                id: replace(it, reason=await guarded(guardrail, it.reason)) for id, it in (decisions or {}).items()
            }
            scope = self._scope(run[0].run, clock, run, on_event, values, answers)
            on_start()
            with self.team.traced(scope, resumed=True):
                return await attempt(scope)

    async def approve(self, call: str | None = None, *, values: Data | None = None) -> RunResult[Output]:
        """Say yes to the waiting call with that id, or to all that wait now, and go on."""
        return await self.resume(await self.decide(Decision(True), call), values=values)

    async def deny(self, call: str | None = None, *, reason: str = "", values: Data | None = None) -> RunResult[Output]:
        """Say no, and go on. The model is told the reason."""
        return await self.resume(await self.decide(Decision(False, reason), call), values=values)

    async def decide(self, decision: Decision, call: str | None = None) -> dict[str, Decision]:
        """`resume`'s argument for giving one answer to the call with that id, or to all that wait now."""
        if not self.pending:
            await self.refresh()
        if not self.pending:
            raise ResumeError(f'session "{self.id}" has no call that waits for approval')
        return dict.fromkeys([call] if call else [waiting.id for waiting in self.pending], decision)

    def cancel(self) -> None:
        """Stop the current run, which then ends with the reason `cancelled`."""
        if self._clock:
            self._clock.cancel()

    @asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[Clock]:
        async with self._streams.exclusive(), nullcontext() if self._store is None else self._store.lock(self.id):
            self._clock = Clock(self.team.limits.seconds)
            try:
                await self._log.catch_up()
                yield self._clock
            finally:
                self._clock = None

    async def _open(self, opening: list[ev.Event], given: Data | None) -> tuple[str, list[ev.Event]]:
        """Log the start of a new run, unless the team cannot run with the state that it would have."""
        log, state = self._log, State(Values())
        await self.team.prepare()
        known = log.state.logged
        defaults = {key: value for key, value in self.team.state.items() if key not in known}
        state.update({**defaults, **self._initial, **(given or {})})
        self.team.require([*known, *state])
        if unfinished(log.last_run) and (closing := results_for_open_calls(log.last_run)):
            await log.append(log.last_run[0].run, closing)
        id, opened = uuid.uuid4().hex[:16], [*opening, *state.changes()]
        if opened:
            await log.append(id, opened, erase_temp=True)
        self._initial = {}
        return id, opened

    def _resumable_run(self) -> list[ev.Event]:
        run = self._log.last_run
        if not unfinished(run):
            raise ResumeError(f'session "{self.id}" has no interrupted run to resume')
        if any(isinstance(event, ev.UserMessage) and event.shape != self.team.shape for event in run):
            raise ResumeError(
                f'the log of session "{self.id}" no longer fits the team: agents were added, removed, renamed or '
                "moved since its last run began. Put the team back, or send a new message."
            )
        return run

    def _scope(
        self,
        id: str,
        clock: Clock,
        earlier: Sequence[ev.Event],
        on_event: OnEvent | None,
        values: Data | None,
        decisions: Mapping[str, Decision],
    ) -> Scope:
        journal, spent = (
            Journal(earlier) if earlier else _NOTHING_DONE,
            [it.usage for it in earlier if isinstance(it, ev.ModelCalled)],
        )
        meter, given = Meter(self.team.limits, spent), {**self._values, **(values or {})}
        return Scope(
            id, self.team, self._log, journal, meter, clock, on_event, given, decisions, self.copies, self.settings
        )
