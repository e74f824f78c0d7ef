"""What the routes share: the teams, the store, and the runs in progress."""

import asyncio
import uuid
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any, TypeAlias

from fastapi import Depends, Request
from starlette.types import Scope

from kernel_app.errors import ConfigError, unknown
from kernel_app.run.scope import OnEvent, TeamLike
from kernel_app.serve.approvers import Approvers
from kernel_app.serve.caller import MCP_OWNER, Caller
from kernel_app.serve.limits import ServerLimits
from kernel_app.serve.live import LiveTurn
from kernel_app.serve.outcomes import SEE_LOG
from kernel_app.serve.refusals import Refusal, busy, log_failure, no_session, stopping
from kernel_app.serve.siblings import Sibling, Siblings, is_relayed
from kernel_app.serve.speakers import Speakers
from kernel_app.session.result import RunResult
from kernel_app.session.session import Session
from kernel_app.store.sql import SessionInfo, SqlStore
from kernel_app.team.team import Team

Play: TypeAlias = Callable[[LiveTurn], Coroutine[Any, Any, RunResult]]

WAITING = ("awaiting_approval", "awaiting_input")
"""The statuses of a session in which a call can wait."""
_STOP_SECONDS = 10


class Service:
    def __init__(self, teams: Sequence[Team], store: SqlStore, limits: ServerLimits, approvers: Approvers) -> None:
        self.teams = {team.name: team for team in teams}
        if not teams:
            raise ConfigError("there is no team to serve")
        if twin := next((team for team in teams if self.teams[team.name] is not team), None):
            raise ConfigError(f'two teams are named "{twin.name}". Give one of them another `name`.')
        self.speakers = {team.name: Speakers(team) for team in teams}
        self.store, self.limits, self.approvers = store, limits, approvers
        self.stopping = False
        self.turns: dict[str, LiveTurn] = {}
        """The stored sessions that this process is running."""
        self.followers: dict[str, set[asyncio.Event]] = {}
        """For each session, what wakes each of its open streams."""
        self.siblings: Siblings | None = None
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

    async def find(self, id: str, caller: Caller, *, anyones: bool = False) -> SessionInfo:
        """Another caller's session is answered like one that does not exist."""
        info = await self.store.info(id)
        if info is None or not self._serves(info) or not (anyones or info.owner == caller.id):
            raise no_session(id)
        return info

    async def sessions(
        self, owner: str | None, team: str | None, limit: int | None, status: Sequence[str] = ()
    ) -> list[SessionInfo]:
        """The last used first, and at most `limit` of each team's. With no `owner`, they are every caller's."""
        names = list(self.teams) if team is None else [self.team(team, "team").name]
        found = [it for name in names for it in await self.store.sessions(owner, limit, team=name, status=status)]
        return sorted(filter(self._serves, found), key=lambda info: (-info.updated, info.id))

    async def create(self, team: TeamLike, owner: Caller, id: str | None = None) -> SessionInfo:
        return await self.store.create(id or uuid.uuid4().hex[:16], team=team.name, source=team.source, owner=owner.id)

    def session(self, info: SessionInfo, owner: Caller) -> Session:
        return self.teams[info.team].session(info.id, store=self.store, values=owner.values, user=owner.user)

    async def read(self, info: SessionInfo) -> Session:
        """The session as it is stored, to be looked at."""
        session = self.teams[info.team].session(info.id, store=self.store)
        await session.refresh()
        return session

    def runner_of(self, id: str, scope: Scope) -> Sibling | None:
        """The other worker that runs the session, if one does and this request can be passed on to it."""
        return self.siblings.running(id) if self.siblings and not (id in self.turns or is_relayed(scope)) else None

    def has_turn(self, id: str) -> bool:
        """True while any worker of this server runs the session."""
        return id in self.turns or bool(self.siblings and self.siblings.running(id))

    async def is_busy(self, id: str) -> bool:
        """True while any process runs the session."""
        return id in self.turns or await self.store.is_busy(id)

    async def check_idle(self, id: str) -> None:
        if await self.is_busy(id):
            raise busy()

    @contextmanager
    def admitted(self, session: Session) -> Iterator[None]:
        """Count a run toward the limit, and cancel it at shutdown."""
        self.check_open()
        most = self.limits.runs
        with self.siblings.slot(most) if self.siblings else nullcontext(len(self._running) < most) as has_room:
            if not has_room:
                raise Refusal(429, "too_many_runs", f"The server is at its limit of {most} runs at once.")
            self._running.add(session)
            try:
                yield
            finally:
                self._running.discard(session)

    @contextmanager
    def attending(self, session: Session, owner: Caller, listener: OnEvent | None) -> Iterator[LiveTurn]:
        """For a turn of a stored session that a request runs itself. What the turn is told, its followers see."""
        turn = self._new_turn(session, listener)
        try:
            with self.admitted(session):
                yield turn
        finally:
            self._end(turn, owner)

    async def start(self, info: SessionInfo, owner: Caller, play: Play) -> LiveTurn:
        """Run a stored session in the background. Returns once the run has begun, or raises what kept it from that."""
        turn = self._new_turn(self.session(info, owner), None)
        self._tasks.add(task := asyncio.create_task(self._play(turn, owner, play)))
        task.add_done_callback(self._tasks.discard)
        await turn.begun.wait()
        if turn.error and not turn.run:
            raise turn.error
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

    def _serves(self, info: SessionInfo) -> bool:
        return info.team in self.teams and info.owner not in (None, MCP_OWNER)

    def _new_turn(self, session: Session, listener: OnEvent | None) -> LiveTurn:
        if session.id in self.turns:
            raise busy()
        announce = self.siblings.announce if self.siblings else lambda id: None
        self.turns[session.id] = turn = LiveTurn(session, announce, self.wake, listener)
        return turn

    async def _play(self, turn: LiveTurn, owner: Caller, play: Play) -> None:
        session = turn.session
        try:
            with self.admitted(session):
                if await self.store.is_busy(session.id):
                    raise busy()
                await self.prepare(session.team)
                self.check_open()
                await play(turn)
        except Exception as error:
            if turn.begun.is_set() and getattr(error, "code", "") != "invalid_arguments":
                log_failure(error)
            turn.error = error
        finally:
            self._end(turn, owner)

    def _end(self, turn: LiveTurn, owner: Caller) -> None:
        session = turn.session
        if session.pending:
            self.approvers.remember(session.id, owner)
        elif turn.run:
            self.approvers.forget(session.id)
        del self.turns[session.id]
        if self.siblings:
            self.siblings.withdraw(session.id)
        turn.end()


def server_url(scope: Scope) -> str:
    """The address of the page, as this request's sender knows it."""
    return str(Request(scope).base_url.replace(path=scope.get("root_path", ""))).rstrip("/")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service)]
