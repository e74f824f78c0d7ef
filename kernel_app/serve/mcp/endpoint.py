"""The route to each team's MCP server."""

import asyncio
from contextlib import AbstractAsyncContextManager
from functools import partial

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kernel_app.serve.refusals import Refusal
from kernel_app.serve.service import Service

_CONNECTION = "mcp-session-id"


class McpEndpoint:
    """A team's server starts at its first request: `mcp` is slow to import, and a mounted app has no lifespan."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._apps: dict[str, asyncio.Future[ASGIApp]] = {}
        self._tasks: list[asyncio.Task[None]] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from kernel_app.serve.mcp.http import mcp_app

        service, name = self._service, scope["path_params"].get("team")
        service.check_open()
        if not name and len(service.teams) > 1:
            raise Refusal(404, "team_not_found", f"Name a team, as in /mcp/TEAM: {', '.join(service.teams)}.")
        team = service.team(name or next(iter(service.teams)), "team")
        if siblings := service.siblings:
            request = Request(scope, receive)
            worker, _, connection = request.headers.get(_CONNECTION, "").partition("-")
            if sibling := siblings.named(worker):
                await (await sibling.answer(request))(scope, receive, send)
                return
            if connection:
                MutableHeaders(scope=scope)[_CONNECTION] = connection
            send = partial(_send_with_name, send, siblings.name)
        if team.name not in self._apps:
            self._apps[team.name] = started = asyncio.Future[ASGIApp]()
            self._tasks.append(asyncio.create_task(_keep_open(mcp_app(team, service), started)))
        app = await asyncio.shield(self._apps[team.name])
        await app(scope, receive, send)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._apps, self._tasks = {}, []


async def _send_with_name(send: Send, worker: str, message: Message) -> None:
    """A connection lives in one worker, so its id starts with that one's name."""
    if message["type"] == "http.response.start" and _CONNECTION in (headers := MutableHeaders(scope=message)):
        headers[_CONNECTION] = f"{worker}-{headers[_CONNECTION]}"
    await send(message)


async def _keep_open(opening: AbstractAsyncContextManager[ASGIApp], started: asyncio.Future[ASGIApp]) -> None:
    """The library's task group must be entered and left by one task."""
    try:
        async with opening as app:
            started.set_result(app)
            await asyncio.Future()
    finally:
        started.cancel()
