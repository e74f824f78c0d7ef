"""What the routes share: the teams, the store, and the runs in progress."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, TypeAlias

from fastapi import Depends, Request

from kernel_app.errors import ConfigError, unknown
from kernel_app.run.scope import TeamLike
from kernel_app.serve.caller import Caller
from kernel_app.serve.limits import ServerLimits
from kernel_app.serve.live import LiveTurn
from kernel_app.serve.outcomes import SEE_LOG
from kernel_app.serve.refusals import Refusal, busy, log_failure, stopping
from kernel_app.serve.speakers import Speakers
from kernel_app.session.result import RunResult
from kernel_app.session.session import Session
from kernel_app.store.sql import SessionInfo, SqlStore
from kernel_app.team.team import Team

Play: TypeAlias = Callable[[LiveTurn], Coroutine[Any, Any, RunResult]]

_STOP_SECONDS = 10


class Service:
    def __init__(self, teams: Sequence[Team], store: SqlStore, limits: ServerLimits) -> None:
        self.teams = {team.name: team for team in teams}
        if not teams:
            raise ConfigError("there is no team to serve")
        if twin := next((team for team in teams if self.teams[team.name] is not team), None):
            raise ConfigError(f'two teams are named "{twin.name}". Give one of them another `name`.')
        self.speakers = {team.name: Speakers(team) for team in teams}
        self.store, self.limits = store, limits
        self.stopping = False
        self.turns: dict[str, LiveTurn] = {}
        """The stored sessions that this process is running."""
        self.followers: dict[str, set[asyncio.Event]] = {}
        """For each session, what wakes each of its open streams."""
        self._running: set[Session] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def check_open(self) -> None:
        if self.stopping:
            raise stopping()

    def team(self, name: str, param: str) -> Team:
        if name not in self.teams:
            raise Refusal(404, f"{param}_not_found", f"There is {unknown(param, name[:100], self.teams)}", param)
        return self.teams[name]

    async def prepare(self, team: TeamLike) -> None:
        """Apart from the run, because a mistake in a plugin's setup is not the caller's to read."""
        try:
            await team.prepare()
        except Exception as error:
            log_failure(error)
            raise Refusal(500, "team_unavailable", f'The team "{team.name}" cannot start. {SEE_LOG}') from None

    async def find(self, id: str, caller: Caller) -> SessionInfo:
        """Another caller's session is answered like one that does not exist."""
        info = await self.store.info(id)
        if info is None or info.owner != caller.id or info.team not in self.teams:
            raise Refusal(404, "session_not_found", f'There is no session "{id[:200]}".')
        return info

    def session(self, info: SessionInfo, caller: Caller) -> Session:
        return self.teams[info.team].session(info.id, store=self.store, values=caller.values)

    @contextmanager
    def admitted(self, session: Session) -> Iterator[None]:
        """Count a run toward the limit, and cancel it at shutdown."""
        self.check_open()
        if len(self._running) >= self.limits.runs:
            raise Refusal(429, "too_many_runs", f"The server is at its limit of {self.limits.runs} runs at once.")
        self._running.add(session)
        try:
            yield
        finally:
            self._running.discard(session)

    async def start(self, session: Session, play: Play) -> LiveTurn:
        """Run a stored session in the background. Returns once the run has begun, or raises what kept it from that."""
        if session.id in self.turns:
            raise busy()
        self.turns[session.id] = turn = LiveTurn(session, lambda: self.wake(session.id))
        self._tasks.add(task := asyncio.create_task(self._play(turn, play)))
        task.add_done_callback(self._tasks.discard)
        await turn.begun.wait()
        if turn.refused:
            raise turn.refused
        return turn

    def wake(self, id: str) -> None:
        for follower in self.followers.get(id, ()):
            follower.set()

    async def stop(self) -> None:
        self.stopping = True
        for session in self._running:
            session.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_STOP_SECONDS)
        for id in self.followers:
            self.wake(id)

    async def _play(self, turn: LiveTurn, play: Play) -> None:
        session = turn.session
        try:
            with self.admitted(session):
                if await self.store.is_busy(session.id):
                    raise busy()
                await self.prepare(session.team)
                self.check_open()
                await play(turn)
        except Exception as error:
            if turn.begun.is_set():
                log_failure(error)
            else:
                turn.refused = error
        finally:
            del self.turns[session.id]
            turn.end()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service)]
