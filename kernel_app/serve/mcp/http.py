"""Each team's MCP server over streamable HTTP, for the server's own callers."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp, Receive, Scope, Send

from kernel_app import events as ev
from kernel_app.errors import ConfigError
from kernel_app.run.pause import Decision
from kernel_app.run.scope import OnEvent
from kernel_app.serve.caller import Caller
from kernel_app.serve.mcp.elicitation import Person
from kernel_app.serve.mcp.tool import TeamTool, Work
from kernel_app.serve.refusals import Refusal
from kernel_app.serve.service import Service, server_url
from kernel_app.session.result import RunResult
from kernel_app.session.session import Session
from kernel_app.session.waiting import refused_edit
from kernel_app.team.team import Team


class ServedTool(TeamTool):
    """Its sessions are the caller's, its runs count toward the server's limit, and supervisors keep their say."""

    def __init__(self, team: Team, service: Service) -> None:
        super().__init__(team, service.store)
        self._service = service

    @property
    def _caller(self) -> Caller:
        caller: Caller = self._request_scope["kernel_app.caller"]
        return caller

    @property
    def _request_scope(self) -> Scope:
        assert self.server.request_context.request is not None
        scope: Scope = self.server.request_context.request.scope
        return scope

    def _person(self) -> Person:
        person = super()._person()
        person.name = self._caller.id or person.name
        return person

    async def _play(self, session: Session, work: Work, report: OnEvent) -> RunResult:
        try:
            await self._service.prepare(self._team)
            with self._service.attending(session, self._caller, report) as turn:
                return await work(on_event=turn.hear)
        except Refusal as refusal:
            raise ConfigError(refusal.detail) from None

    async def _decide(self, person: Person, call: ev.ApprovalNeeded, problem: str) -> Decision | None:
        if not await self._allowed(call):
            return None
        decision = await person.decide(call, problem)
        if decision and decision.arguments and not await self._allowed(call, decision.arguments):
            raise refused_edit(call, "you may not approve that")
        return decision

    def _how_to_fetch(self, session: Session) -> str:
        return f"It is listed at <{server_url(self._request_scope)}/v1/sessions/{session.id}/files>."

    async def _how_to_approve(self, session: Session) -> str:
        if all([await self._allowed(call) for call in session.pending]):
            return f"The user can approve or deny it at <{server_url(self._request_scope)}/#{session.id}>."
        return "Somebody else must approve it."

    async def _allowed(self, call: ev.ApprovalNeeded, edit: Mapping[str, Any] | None = None) -> bool:
        return await self._service.approvers.allow_in(self._team, self._caller.id, self._caller, call, edit)


@asynccontextmanager
async def mcp_app(team: Team, service: Service) -> AsyncIterator[ASGIApp]:
    manager = StreamableHTTPSessionManager(
        ServedTool(team, service).server, max_request_body_size=service.limits.body_bytes
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # The library lets a connection be used only by the `user` who opened it.
        user = AuthenticatedUser(AccessToken(token="", client_id=scope["kernel_app.caller"].id, scopes=[]))
        await manager.handle_request({**scope, "user": user}, receive, send)

    async with manager.run():
        yield app
