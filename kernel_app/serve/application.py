"""The routes, the page and the guard, put together."""

import re
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from kernel_app.errors import ConfigError
from kernel_app.serve import approvals, files, page_api, page_files, sessions
from kernel_app.serve.a2a import routes as a2a_routes
from kernel_app.serve.authentication import Authenticate
from kernel_app.serve.guard import Guard
from kernel_app.serve.mcp.endpoint import McpEndpoint
from kernel_app.serve.openai import completions, responses
from kernel_app.serve.refusals import ErrorBody, answer_errors
from kernel_app.serve.service import CurrentService, Service
from kernel_app.serve.siblings import Siblings
from kernel_app.store.sql import SqlStore
from kernel_app.team.team import Team


class TeamApp(FastAPI):
    """Made by `create_app`. It needs no lifespan events, so it can be mounted."""

    def __init__(
        self,
        service: Service,
        *,
        owned: Sequence[Team | SqlStore],
        authenticate: Authenticate | None,
        hosts: Collection[str],
        origins: Collection[str],
    ) -> None:
        super().__init__(
            title="kernel-app", version=version("kernel-app"), docs_url=None, redoc_url=None, lifespan=_lifespan
        )
        self.state.service, self._service, self._owned = service, service, owned
        hosts = _checked(hosts, r"[\w.-]+|[0-9a-f:]*:[0-9a-f:]*:[0-9a-f]*", "a host is like example.com, with no port")
        origins = _checked(origins, r"https?://[^/\s*]+", "an origin is like https://example.com, with no path")
        for router in (completions.router, responses.router, sessions.router, files.router, approvals.router):
            self.include_router(router, prefix="/v1", responses={"4XX": {"model": ErrorBody, "description": "Refused"}})
        self._mcp = McpEndpoint(service)
        for path in ("/mcp", "/mcp/{team:path}"):
            self.router.routes.append(Route(path, self._mcp))
        self.include_router(a2a_routes.router)
        self.get("/healthz", tags=["Server"], summary="Check health")(_health)
        self.include_router(page_api.router, prefix="/v1")
        self.include_router(page_files.router)
        answer_errors(self)
        self.add_middleware(Guard, authenticate, hosts, origins, service.limits.body_bytes)
        if origins:
            self.add_middleware(CORSMiddleware, origins, ["*"], ["*"], expose_headers=["Mcp-Session-Id"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._service.siblings:
            self._service.siblings.mark(scope)
        await super().__call__(scope, receive, send)

    def join_workers(self, shared_folder: Path) -> Siblings:
        """For `kernel-app serve --workers`: become one of the processes that share that folder."""
        self._service.siblings = siblings = Siblings(shared_folder)
        siblings.listen(self._service.wake)
        return siblings

    async def stop(self) -> None:
        """Take no more runs, cancel those in progress, and end all streams. A session's turn stays resumable."""
        await self._service.stop()
        await self._mcp.stop()

    async def aclose(self) -> None:
        """`stop`, and close the teams and the store that `create_app` made itself."""
        await self.stop()
        for each in self._owned:
            await each.aclose()


@asynccontextmanager
async def _lifespan(app: TeamApp) -> AsyncIterator[None]:
    app.state.service.stopping = False
    try:
        yield
    finally:
        await app.aclose()


def _checked(given: Collection[str], pattern: str, rule: str) -> list[str]:
    names = [name.lower().rstrip("/") for name in ([given] if isinstance(given, str) else given)]
    for name in names:
        if not re.fullmatch(pattern, name):
            raise ConfigError(f'{rule}, not "{name}"')
    return names


async def _health(service: CurrentService) -> dict[str, str]:
    """200 while the server takes runs and its store answers, and 503 otherwise. It needs no token."""
    service.check_open()
    await service.store.info("")
    return {"status": "ok"}
