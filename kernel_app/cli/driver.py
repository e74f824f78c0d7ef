"""Driving a session from a terminal: one event loop, Ctrl-C, what waits for a person, and the exit code."""

from __future__ import annotations

import asyncio
import shlex
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from kernel_app.cli.approvals import ask_about
from kernel_app.cli.display import Display, call_text, print_json, warn_if_dropped
from kernel_app.cli.item_order import ItemOrder
from kernel_app.cli.terminal import complain, note, tell
from kernel_app.errors import ConfigError, KernelAppError

if TYPE_CHECKING:
    from kernel_app.events import Event
    from kernel_app.run.scope import TeamLike
    from kernel_app.session.result import RunResult
    from kernel_app.session.session import Session
    from kernel_app.store.sql import SessionInfo, SqlStore
    from kernel_app.team.team import Team

T = TypeVar("T")

DISMISS = "/dismiss"
_WAITING = 3
_EXIT_CODES = {"completed": 0, "max_iterations": 0, "awaiting_approval": _WAITING, "awaiting_input": _WAITING}


def announce_model(team: TeamLike) -> None:
    service = team.model()
    address = service.service_url()
    note(f"model: {service.ai_model_id}" + (f" at {address}" if address else ""))


@contextmanager
def event_loop(
    *owners: Team | SqlStore, factory: Callable[[], asyncio.AbstractEventLoop] | None = None
) -> Iterator[asyncio.Runner]:
    """A loop in which Ctrl-C cancels the current job alone. The owners are closed at the end."""
    with asyncio.Runner(loop_factory=factory) as runner:
        try:
            yield runner
        finally:
            for owner in owners:
                runner.run(owner.aclose())


def with_store(url: str | None, job: Callable[[SqlStore], Awaitable[T]]) -> T:
    from kernel_app.store.sql import SqlStore

    async def work() -> T:
        async with SqlStore(url) as store:
            return await job(store)

    return asyncio.run(work())


def read_session(url: str | None, id: str) -> tuple[SessionInfo, list[Event]]:
    async def read(store: SqlStore) -> tuple[SessionInfo, list[Event]]:
        return await store.require(id), await store.load(id)

    return with_store(url, read)


@contextmanager
def open_session(
    id: str | None,
    team: str | None,
    model: str | None,
    base_url: str | None,
    store: str | None,
    state: Mapping[str, Any] | None = None,
    *,
    must_exist: bool = False,
    user: str | None = None,
) -> Iterator[tuple[asyncio.Runner, Session]]:
    """A stored session, with `team` or else the team that it remembers."""
    from kernel_app.store.sql import SqlStore

    with event_loop(sessions := SqlStore(store)) as runner:
        if must_exist:
            runner.run(sessions.require(id or ""))
        from kernel_app.store.teams import team_for

        loaded = runner.run(team_for(sessions, id, team, model, base_url, state or ()))
        try:
            yield runner, loaded.session(id, store=sessions, state=state, user=user)
        finally:
            runner.run(loaded.aclose())


class Driver:
    """`chat` means that the user's next line is the session's next message."""

    def __init__(
        self,
        runner: asyncio.Runner,
        session: Session,
        *,
        json: bool,
        quiet: bool,
        flags: list[str],
        by: str = "",
        chat: bool = False,
    ) -> None:
        self._runner, self._session, self._flags, self._by, self._chat = runner, session, flags, by, chat
        self._asks = not json and sys.stdin.isatty() and sys.stderr.isatty()
        runner.run(session.refresh())
        self._display = None if json else Display(quiet=quiet, items=ItemOrder(session.team.agents))

    def play(self, start: Callable[..., Coroutine[Any, Any, RunResult]], *, more: bool = False) -> int:
        """Run `start(on_event=...)` to its end, asking for approvals on a terminal. Returns the exit code.

        With `more`, another message follows, so a question is no reason to stop.
        """
        try:
            result = self._runner.run(start(on_event=self._show))
            while result.pending and self._asks and _EXIT_CODES.get(result.reason) == _WAITING:
                result = self._decide(result)
        except (KeyboardInterrupt, EOFError):
            if self._session.pending:
                self.show_waiting()
            else:
                note(f"cancelled. To go on: {self._command('resume')}")
            return 130
        except KernelAppError as error:
            if error.result and not isinstance(error, ConfigError):
                error.args = (f"{error} (To try again from here: {self._command('resume')})",)
            raise
        if result.reason == "budget":
            complain(result.detail)
        elif result.exhausted and _EXIT_CODES.get(result.reason) == 0:
            self._warn_of_loops(result)
        if result.files:
            names = ", ".join(it.name for it in result.files)
            tell(f"Files: {names}. To save them: {self._command('files', '--save', 'DIR', flags=self._store_flags)}")
        self.show_waiting(more=more)
        return 0 if more and result.questions else _EXIT_CODES.get(result.reason, 1)

    def show_waiting(self, *, more: bool = False) -> None:
        """Say what waits for a person, and how to answer it."""
        calls, questions = self._session.pending, self._session.questions
        for call in calls:
            tell(f"{call.agent} waits for approval of {call_text(call)} [{call.id}]")
        if calls:
            shown = [word for call in calls for word in ("--call", call.id)]
            tell(f"To go on: {self._command('approve', *shown)} (or deny)")
        for question in questions[:1] if self._chat or more else questions:
            if self._display:
                self._display.ask(question)
            if self._chat:
                others = f"{len(questions)} questions wait. " if len(questions) > 1 else ""
                note(f"{others}Your next line answers, and {DISMISS} drops the request.")
            elif not more:
                tell(f"To go on: {self._command('answer', '--question', question.id, 'ANSWER')}")

    def dismiss(self) -> None:
        waiting = self._session.questions
        self._runner.run(self._session.dismiss())
        note("dismissed. Your next line is a new request." if waiting else "no question waits")

    async def _show(self, event: Event) -> None:
        warn_if_dropped(event)
        await (self._display or print_json)(event)

    def _decide(self, result: RunResult) -> RunResult:
        decisions = {call.id: ask_about(call, self._session.team, self._runner, self._by) for call in result.pending}
        try:
            return self._runner.run(self._session.resume(decisions, on_event=self._show))
        except ConfigError as error:
            if error.code != "invalid_arguments":
                raise
            complain(error)
            return error.result or result

    def _warn_of_loops(self, result: RunResult) -> None:
        from kernel_app.session.result import given_up

        for reason in dict.fromkeys(it.reason for it in given_up(result.events, self._session.team.agents)):
            complain(reason, "warning")

    @property
    def _store_flags(self) -> list[str]:
        return self._flags[self._flags.index("--store") :][:2] if "--store" in self._flags else []

    def _command(self, verb: str, *more: str, flags: list[str] | None = None) -> str:
        return shlex.join(
            ["kernel-app", "sessions", verb, self._session.id, *(self._flags if flags is None else flags), *more]
        )


def repeated_flags(model: str | None, base_url: str | None, store: str | None) -> list[str]:
    """The flags that a later command needs too. One that may hold a password is named, not shown."""
    given = {"--model": model, "--base-url": base_url, "--store": store}
    return [word for flag, it in given.items() if it for word in (flag, "URL" if "@" in it or "?" in it else it)]
