"""One conversation with a team."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from secrets import token_hex
from typing import Any, Generic, Literal, cast

from kernel_app import events as ev
from kernel_app.concurrency import block_on
from kernel_app.errors import ConfigError, ResumeError, SessionChangedError
from kernel_app.files import File, FileInfo
from kernel_app.log.journal import Journal
from kernel_app.log.runs import awaiting_approval, awaiting_input, said_in, unfinished
from kernel_app.log.session_files import files_in
from kernel_app.log.session_log import SessionLog
from kernel_app.log.shared import SharedStore
from kernel_app.log.store import Store, check_session_id, check_user
from kernel_app.run.limits import Clock, Meter
from kernel_app.run.pause import Decision
from kernel_app.run.scope import OnEvent, ReplyFormat, Scope, TeamLike
from kernel_app.session.attempt import attempt, results_for_open_calls
from kernel_app.session.fork import events_before
from kernel_app.session.inputs import Input, opening_events
from kernel_app.session.result import Output, RunResult
from kernel_app.session.waiting import checked, refused_edit
from kernel_app.session.writer import Data, Writer
from kernel_app.sk.contents import ChatMessageContent, to_content
from kernel_app.values import as_text

_NOTHING_DONE = Journal()


class Session(Generic[Output]):
    """Made by `team.session()`. Runs that are started together wait their turn.

    `state` sets state keys before a run. `values` are for parameters marked `Host()`, and are never stored.
    A failed run raises a `KernelAppError` whose `result` is the partial result; any other ending returns.
    """

    def __init__(
        self,
        team: TeamLike,
        id: str | None,
        store: Store | None,
        state: Data,
        values: Data,
        user: str | None,
        shared: SharedStore,
    ) -> None:
        if id is not None:
            check_session_id(id)
        if user is not None:
            check_user(user)
        self.team, self.id = team, id or token_hex(8)
        self.copies: dict[object, Any] | None = {}
        self.settings: Data = {}
        """Model settings, such as `temperature`, for the chat agents that do not set them. Never stored."""
        self.reply_format: ReplyFormat | None = None
        """What the last reply of each run must fit. Never stored."""
        self._writer, self._values = Writer(team, self.id, store, state, user, shared), values
        self._shown: list[ev.Event] | None = None
        """The last run as this object's user can have seen it. An answer that names no call is for its calls alone."""

    @property
    def user(self) -> str | None:
        """Whose session it is. A stored one remembers that."""
        return self._writer.user

    @property
    def preface(self) -> Sequence[ev.Event]:
        """Events of the host's, which are logged together with the next message or answer."""
        return self._writer.preface

    @preface.setter
    def preface(self, events: Sequence[ev.Event]) -> None:
        self._writer.preface = events

    @property
    def events(self) -> list[ev.AnyEvent]:
        """The whole log. For a stored session, as of the last run or `refresh`."""
        return cast(list[ev.AnyEvent], [event for run in self._log.runs for event in run])

    @property
    def messages(self) -> list[ChatMessageContent]:
        """All that the user and the agents have said."""
        return [to_content(self._log.files.filled(message)) for message in said_in(self._log.runs)]

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the state."""
        return self._log.state.snapshot()

    @property
    def pending(self) -> list[ev.ApprovalNeeded]:
        """The calls that wait for approval."""
        return awaiting_approval(self._log.last_run)

    @property
    def questions(self) -> list[ev.InputNeeded]:
        """The questions that wait for an answer."""
        return awaiting_input(self._log.last_run)

    @property
    def resumable(self) -> bool:
        """True if the last run crashed, failed, was cancelled, waits for a person or was only submitted."""
        return unfinished(self._log.last_run)

    @property
    def files(self) -> list[FileInfo]:
        """What has been attached or returned, the latest last. `file` reads one."""
        return list(self._log.files.infos)

    async def file(self, name: str) -> File:
        """The latest file with that name, or the one with that id. Raises `ConfigError` if there is none."""
        await self._writer.catch_up()
        return await self._log.files.get(self._log.files.find(name))

    async def refresh(self) -> None:
        """Read the store, without running anything."""
        await self._writer.catch_up()
        self._shown = self._log.last_run[:]

    async def run(
        self,
        message: Input,
        *,
        files: Iterable[File] = (),
        state: Data | None = None,
        values: Data | None = None,
        on_event: OnEvent | None = None,
        by: str = "",
    ) -> RunResult[Output]:
        """Send a message, and wait until the team is done. If a question waits, this is the answer `by` that person."""
        opening = await opening_events(message, self.team, self._log.files, files)
        async with self._writer.exclusive(self.team) as clock:
            if self.questions:
                given = await self._writer.answer(self.team, opening, state, by=by)
                return await self._go_on(clock, given, {}, on_event, values)
            id, opened = await self._writer.open(self.team, opening, state)
            return await self._play(self._scope(id, clock, (), on_event, values, {}), opened, resumed=False)

    def stream(
        self,
        message: Input,
        *,
        files: Iterable[File] = (),
        state: Data | None = None,
        values: Data | None = None,
        by: str = "",
    ) -> AsyncGenerator[ev.AnyEvent, None]:
        """Send a message, and yield what happens. The last event is `run_ended`. Leaving early cancels the run."""
        return self._writer.streams.stream(
            lambda on_event: self.run(message, files=files, state=state, values=values, on_event=on_event, by=by)
        )

    def run_sync(
        self, message: Input, *, files: Iterable[File] = (), state: Data | None = None, values: Data | None = None
    ) -> RunResult[Output]:
        """`run`, for scripts and notebooks."""
        return block_on(self.run(message, files=files, state=state, values=values))

    async def submit(
        self,
        message: Input,
        *,
        files: Iterable[File] = (),
        state: Data | None = None,
        question: str | None = None,
        by: str = "",
    ) -> str:
        """Only store the message, for `resume` to run in any process. Returns the run's id.

        If a question waits, it is the answer to that one, or to the `question` with that id.
        """
        opening = await opening_events(message, self.team, self._log.files, files)
        async with self._writer.exclusive(self.team):
            if question or self.questions:
                return (await self._writer.answer(self.team, opening, state, question, by))[0].run
            return (await self._writer.open(self.team, opening, state))[0]

    async def answer(
        self,
        question: str,
        answer: Any,
        *,
        files: Iterable[File] = (),
        by: str = "",
        values: Data | None = None,
        on_event: OnEvent | None = None,
    ) -> RunResult[Output]:
        """Answer the waiting question with that `id`, with text or data, and go on."""
        opening = await opening_events(as_text(answer), self.team, self._log.files, files)
        async with self._writer.exclusive(self.team) as clock:
            given = await self._writer.answer(self.team, opening, None, question, by)
            return await self._go_on(clock, given, {}, on_event, values)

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
        async with self._writer.exclusive(self.team) as clock:
            run = await self._writer.resumable_run(self.team)
            if run_id not in (None, run[0].run):
                raise ResumeError(f'run {run_id} is not the last run of session "{self.id}"')
            answers = await checked(decisions or {}, run, self.team)
            on_start()
            return await self._go_on(clock, (), answers, on_event, values)

    def stream_resume(
        self, decisions: Mapping[str, Decision] | None = None, *, values: Data | None = None
    ) -> AsyncGenerator[ev.AnyEvent, None]:
        """`resume`, as a stream of what happens from here on."""
        return self._writer.streams.stream(lambda on_event: self.resume(decisions, values=values, on_event=on_event))

    async def approve(
        self,
        call: str | None = None,
        *,
        arguments: Data | None = None,
        by: str = "",
        values: Data | None = None,
        on_event: OnEvent | None = None,
    ) -> RunResult[Output]:
        """Say yes to the waiting call with that id, or to all that this object has shown, and go on.

        `arguments` replace the call's own of those names, and are checked as a model's are. `by` goes into the log.
        """
        decisions = await self.decide(Decision(True, "", arguments, by), call)
        return await self.resume(decisions, values=values, on_event=on_event)

    async def deny(
        self,
        call: str | None = None,
        *,
        reason: str = "",
        by: str = "",
        values: Data | None = None,
        on_event: OnEvent | None = None,
    ) -> RunResult[Output]:
        """Say no, and go on. The model is told the reason."""
        return await self.resume(
            await self.decide(Decision(False, reason, by=by), call), values=values, on_event=on_event
        )

    async def decide(self, decision: Decision, call: str | None = None) -> dict[str, Decision]:
        """`resume`'s argument for giving one answer to the call with that id, or to all that this object has shown.

        Those are the calls that waited when it first read the session, was last refreshed or last ended a run.
        """
        if call:
            return {call: decision}
        if self._shown is None:
            await self.refresh()
        if not (waiting := awaiting_approval(self._shown or ())):
            raise ResumeError(f'session "{self.id}" has no call that waits for approval')
        if decision.arguments and len(waiting) > 1:
            raise ConfigError(f"{len(waiting)} calls wait, so name the one whose arguments are to change")
        return {it.id: decision for it in waiting}

    async def dismiss(self) -> None:
        """Leave the waiting questions unanswered, so that the next message is a new request."""
        async with self._writer.exclusive(self.team):
            if self.questions:
                await self._writer.end_wait(self.team)

    async def abandon(self, run_id: str) -> None:
        """End that run as cancelled, if it is the last and waits for a person. Its waiting calls will never run."""
        async with self._writer.exclusive(self.team):
            if (self.questions or self.pending) and (run := self._log.last_run)[0].run == run_id:
                await self._writer.end_wait(self.team, results_for_open_calls(run))

    async def fork(
        self,
        before: str | None = None,
        *,
        id: str | None = None,
        through: int | None = None,
        store: Store | Literal["same"] | None = "same",
    ) -> Session[Output]:
        """A new session with this one's conversation and state: all of it, or as it was `before` the run with that id.

        To edit an earlier message, fork before its run and send the new one. Nothing that the fork holds is run again.
        `through` is the `seq` of a `run_ended`, after which nothing is copied. The fork may have another `store`.
        """
        await self._writer.catch_up()
        events = events_before(self._log.runs, before, through)
        kept_in = self._writer.store if isinstance(store, str) else store
        shared = kept_in if isinstance(kept_in, SharedStore) else self._writer.shared
        other: Session[Output] = Session(self.team, id, kept_in, {}, self._values, self.user, shared)
        other.settings = self.settings
        async with other._writer.exclusive(self.team):
            if other._log.runs:
                raise ConfigError(f'there is already a session "{id}"', code="session_exists")
            await other._log.files.share(self._log.files, files_in(events), self.user)
            await other._log.start_with(events)
        try:
            await self._writer.catch_up()
        except SessionChangedError:  # The original was erased meanwhile, and its copy must not outlive it.
            if delete := getattr(kept_in, "delete", None):
                await delete(other.id)
            raise
        return other

    def expect(self, seq: int) -> None:
        """Have the next message or answer raise `SessionBusyError`, unless the log still ends at that `seq`."""
        self._writer.expected = seq

    def cancel(self) -> None:
        """Stop the current run, which then ends with the reason `cancelled`."""
        self._writer.cancel()

    @property
    def _log(self) -> SessionLog:
        return self._writer.log

    async def _go_on(
        self,
        clock: Clock,
        opened: Sequence[ev.Event],
        decisions: Mapping[str, Decision],
        on_event: OnEvent | None,
        values: Data | None,
    ) -> RunResult[Output]:
        run = self._log.last_run
        scope = self._scope(run[0].run, clock, run, on_event, values, decisions)
        result = await self._play(scope, opened, resumed=True)
        for call in result.pending if decisions else ():
            if call.id in decisions and call.problem:
                (error := refused_edit(call, call.problem)).result = result
                raise error
        return result

    async def _play(self, scope: Scope, opened: Sequence[ev.Event], *, resumed: bool) -> RunResult[Output]:
        try:
            with self.team.traced(scope, resumed=resumed):
                return await attempt(scope, opened)
        finally:
            self._shown = self._log.last_run[:]

    def _scope(
        self,
        id: str,
        clock: Clock,
        earlier: Sequence[ev.Event],
        on_event: OnEvent | None,
        values: Data | None,
        decisions: Mapping[str, Decision],
    ) -> Scope:
        journal = Journal(earlier) if earlier else _NOTHING_DONE
        spent = [it.usage for it in earlier if isinstance(it, ev.ModelCalled)]
        meter, given = Meter(self.team.limits, spent), {**self._values, **(values or {})}
        own = self.copies, self.settings, self.reply_format
        return Scope(id, self.team, self._log, journal, meter, clock, on_event, given, decisions, *own)
