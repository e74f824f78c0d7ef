"""The processes of `kernel-app serve`: one that does all, or a supervisor and its workers."""

from __future__ import annotations

import logging
import sys
from asyncio import Runner
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from socket import socket
from typing import TYPE_CHECKING, Any, NamedTuple

from kernel_app.cli.driver import announce_model, event_loop
from kernel_app.cli.quick_start import defer_what_can_wait
from kernel_app.cli.terminal import complain, note, set_up_logging
from kernel_app.concurrency import wait_for_functions
from kernel_app.errors import ConfigError, KernelAppError
from kernel_app.serve.limits import ServerLimits
from kernel_app.serve.pacing import new_event_loop
from kernel_app.serve.supervisor import supervise
from kernel_app.tracing.export import export_traces

if TYPE_CHECKING:
    from kernel_app.serve.application import TeamApp
    from kernel_app.store.sql import SqlStore
    from kernel_app.team.team import Team


class _Opened(NamedTuple):
    runner: Runner
    app: TeamApp
    teams: list[Team]
    store: SqlStore


@dataclass(frozen=True, slots=True)
class Server:
    """What the command was given. A worker gets a copy, so that a token's file is read only once."""

    teams: Sequence[str]
    model: str | None
    base_url: str | None
    store: str | None
    state: Mapping[str, Any]
    tokens: Sequence[str] | None
    approver_tokens: Sequence[str] | None
    hosts: Sequence[str]
    origins: Sequence[str]
    limits: ServerLimits

    def run(self, bound: socket, url: str, workers: int) -> None:
        """The supervisor opens everything too, so that a mistake is reported once, before any worker starts."""
        from kernel_app.serve.listener import run_server

        with self._opened() as (runner, app, teams, store):
            for team in teams:
                announce_model(team)
            names = ", ".join(team.name for team in teams)
            announce = partial(note, f"serving {names} at {url} (OpenAI base URL: {url}/v1)")
            if workers == 1:
                runner.run(run_server(app, bound, announce))
                return
            _check_for_workers(teams, store)
        debug = logging.getLogger("kernel_app").isEnabledFor(logging.DEBUG)
        supervise(partial(self._work, bound, debug), workers, announce)

    def _work(self, bound: socket, debug: bool, shared_folder: Path, on_ready: Callable[[], None]) -> None:
        defer_what_can_wait()
        set_up_logging(debug=debug)
        export_traces()
        from kernel_app.serve.listener import run_server

        try:
            with self._opened() as opened:
                opened.runner.run(run_server(opened.app, bound, on_ready, shared_folder))
        except KernelAppError as error:
            complain(error)
            sys.exit(1)
        finally:
            wait_for_functions()

    @contextmanager
    def _opened(self) -> Iterator[_Opened]:
        from kernel_app.serve.app import create_app
        from kernel_app.store.sql import SqlStore
        from kernel_app.teamfile.loader import load_team

        teams = [load_team(team, self.model, self.base_url, inputs=self.state) for team in self.teams]
        store = SqlStore(self.store)
        app = create_app(
            teams,
            store=store,
            tokens=self.tokens,
            approver_tokens=self.approver_tokens,
            hosts=self.hosts,
            origins=self.origins,
            limits=self.limits,
        )
        with event_loop(*teams, store, factory=new_event_loop) as runner:
            for team in teams:
                team.state = {**team.state, **self.state}
                team.inputs = [key for key in team.inputs if key not in self.state]  # Callers may not change these.
                runner.run(team.prepare())
            runner.run(store.sessions(limit=1))  # A store that cannot be opened is better found now.
            yield _Opened(runner, app, teams, store)


def _check_for_workers(teams: Sequence[Team], store: SqlStore) -> None:
    from kernel_app.sk.service import services_of

    if sys.platform == "win32":
        raise ConfigError("--workers needs Linux or macOS. On Windows, run several servers on one store.")
    if store.in_memory:
        raise ConfigError("workers cannot share a store in memory. Give --store a SQLite file or a PostgreSQL URL.")
    for service in (it for team in teams for it in services_of(team) if not getattr(it, "speculative", True)):
        raise ConfigError(
            f'each worker would load its own copy of the model "{service.ai_model_id}". Leave out --workers, '
            "or name a model that has a server of its own, with --model and --base-url."
        )
