"""Driving a session from a terminal: one event loop, Ctrl-C, approval, and the exit code."""

from __future__ import annotations

import asyncio
import shlex
import sys
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kernel_app.cli.display import Display, call_text, print_json
from kernel_app.cli.terminal import complain, console, inert, note
from kernel_app.errors import ConfigError, KernelAppError
from kernel_app.run.pause import Decision

if TYPE_CHECKING:
    from kernel_app.events import ApprovalNeeded
    from kernel_app.run.scope import TeamLike
    from kernel_app.session.result import RunResult
    from kernel_app.session.session import Session
    from kernel_app.store.sql import SqlStore
    from kernel_app.team.team import Team

_EXIT_CODES = {"completed": 0, "max_iterations": 0, "awaiting_approval": 3}


def announce_model(team: TeamLike) -> None:
    service = team.model()
    address = service.service_url()
    note(f"model: {service.ai_model_id}" + (f" at {address}" if address else ""))


@contextmanager
def event_loop(*owners: Team | SqlStore) -> Iterator[asyncio.Runner]:
    """A loop in which Ctrl-C cancels the current job alone. The owners are closed at the end."""
    with asyncio.Runner() as runner:
        try:
            yield runner
        finally:
            for owner in owners:
                runner.run(owner.aclose())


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
) -> Iterator[tuple[asyncio.Runner, Session]]:
    """A stored session, with `team` or else the team that it remembers."""
    from kernel_app.store.sql import SqlStore

    with event_loop(sessions := SqlStore(store)) as runner:
        if must_exist:
            runner.run(sessions.require(id or ""))
        from kernel_app.store.teams import team_for

        loaded = runner.run(team_for(sessions, id, team, model, base_url, state or ()))
        try:
            yield runner, loaded.session(id, store=sessions, state=state)
        finally:
            runner.run(loaded.aclose())


class Driver:
    def __init__(self, runner: asyncio.Runner, session: Session, *, json: bool, quiet: bool, flags: list[str]) -> None:
        self._runner, self._session, self._flags = runner, session, flags
        self._asks = not json and sys.stdin.isatty() and sys.stderr.isatty()
        self._show = print_json if json else Display(quiet=quiet)

    def play(self, start: Callable[..., Coroutine[Any, Any, RunResult]]) -> int:
        """Run `start(on_event=...)` to its end, asking for approvals on a terminal. Returns the exit code."""
        try:
            result = self._runner.run(start(on_event=self._show))
            while result.reason == "awaiting_approval" and self._asks:
                decisions = {call.id: _ask(call) for call in result.pending}
                result = self._runner.run(self._session.resume(decisions, on_event=self._show))
        except (KeyboardInterrupt, EOFError):
            note(f"cancelled. To go on: {self._command('resume')}")
            return 130
        except KernelAppError as error:
            if error.result and not isinstance(error, ConfigError):
                error.args = (f"{error} (To try again from here: {self._command('resume')})",)
            raise
        if result.reason == "budget":
            complain(result.detail)
        for call in result.pending:
            console(stderr=True).print(inert(f"{call.agent} waits for approval of {call_text(call)} [{call.id}]"))
        if result.pending:
            shown = [word for call in result.pending for word in ("--call", call.id)]
            note(f"To go on: {self._command('approve', *shown)} (or deny)")
        return _EXIT_CODES.get(result.reason, 1)

    def _command(self, verb: str, *more: str) -> str:
        return shlex.join(["kernel-app", "sessions", verb, self._session.id, *self._flags, *more])


def repeated_flags(model: str | None, base_url: str | None, store: str | None) -> list[str]:
    """The flags that a later command needs too. One that may hold a password is named, not shown."""
    given = {"--model": model, "--base-url": base_url, "--store": store}
    return [word for flag, it in given.items() if it for word in (flag, "URL" if "@" in it or "?" in it else it)]


def _ask(call: ApprovalNeeded) -> Decision:
    terminal = console(stderr=True)
    terminal.print(f"{inert(call.agent)} wants to run {call_text(replace(call, preview=''))}", style="bold yellow")
    if call.preview:
        terminal.print(f"  {inert(call.preview)}", style="bold")
    answer = terminal.input("Allow? y, n, or a reason to refuse: ").strip()
    return (
        Decision(True)
        if answer.lower() in ("y", "yes")
        else Decision(False, "" if answer.lower() in ("n", "no") else answer)
    )
