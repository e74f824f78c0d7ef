"""One connection to a server, from its start to its end."""

import asyncio
from typing import Any

import anyio
import httpx
from mcp import ClientSession, McpError, types

from kernel_app_plugins.mcp.transports import Child, Remote

MAX_TOOLS = 1000
_SESSION_GONE = 32600  # What the client makes of a 404. JSON-RPC's own codes are negative.
_CLOSING_SECONDS = 6  # The client gives a child two seconds to leave, and two more after SIGTERM.


class LostError(Exception):
    """The connection is over. `delivered` is false if the server cannot have acted on the request."""

    def __init__(self, why: str, delivered: bool = True) -> None:
        super().__init__(why)
        self.delivered = delivered


class Connection:
    """A task of its own enters and leaves the client, whose cancel scopes would otherwise cancel a caller."""

    def __init__(self, server: Child | Remote, startup_timeout: float) -> None:
        self._server, self._startup_timeout = server, startup_timeout
        self._session: ClientSession | None = None
        self._tools: list[types.Tool] = []
        self._failure: BaseException | None = None
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._owner = asyncio.create_task(self._own(), name=f"mcp {server}")

    @property
    def over(self) -> bool:
        return self._owner.done() or self._scope.cancel_called

    async def tools(self) -> list[types.Tool]:
        """Wait until the server has started and said what it offers."""
        await self._settled.wait()
        if self._session is None:
            raise LostError(self._why())
        return self._tools

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        await self.tools()
        assert self._session
        call = asyncio.create_task(self._session.call_tool(name, arguments))
        try:
            # When the client's own tasks fail, it tells none of the requests that are waiting.
            await asyncio.wait([call, self._owner], return_when=asyncio.FIRST_COMPLETED)
        finally:
            call.cancel()
        error = call.exception() if call.done() else None
        code = error.error.code if isinstance(error, McpError) else None
        unsent = code == _SESSION_GONE or isinstance(error, anyio.ClosedResourceError | anyio.BrokenResourceError)
        closed = code == types.CONNECTION_CLOSED and str(error) == "Connection closed"  # Servers use the code too.
        if call.done() and not (unsent or closed):
            return call.result()
        await self.aclose()
        raise LostError(self._why(), delivered=not unsent)

    async def aclose(self) -> None:
        self._scope.cancel()
        await asyncio.wait([self._owner], timeout=_CLOSING_SECONDS)
        self._owner.cancel()
        await asyncio.wait([self._owner])

    async def _own(self) -> None:
        try:
            async with (
                self._server.streams(self._break) as (reading, writing),
                ClientSession(reading, writing, message_handler=self._on_message) as session,
            ):
                with self._scope:
                    await self._start(session)
                    await anyio.sleep_forever()
        except Exception as error:
            self._failure = self._failure or error
        finally:
            self._settled.set()

    async def _start(self, session: ClientSession) -> None:
        try:
            with anyio.fail_after(self._startup_timeout):
                offers = (await session.initialize()).capabilities
                self._tools = await _all_tools(session) if offers.tools else []
        except Exception as error:
            self._break(error)  # Leaving by the scope lets the client stop its child in order.
        else:
            self._session = session
            self._settled.set()

    async def _on_message(self, message: object) -> None:
        """Over HTTP, what cannot be read was somebody's answer. From a child it is only a stray `print`."""
        if isinstance(message, Exception) and isinstance(self._server, Remote) and self._session is None:
            self._break(ValueError("its answer is not MCP"))

    def _break(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._scope.cancel()

    def _why(self) -> str:
        error = self._failure
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        match error:
            case TimeoutError():
                return f"no answer within {self._startup_timeout:g} s (startup_timeout)"
            case httpx.HTTPStatusError(response=response):
                return f"HTTP {response.status_code} {response.reason_phrase}"
            case McpError() if error.error.code == _SESSION_GONE:
                return "HTTP 404 Not Found"
            case OSError(strerror=str(reason)):
                return reason
            case None | anyio.BrokenResourceError() | anyio.ClosedResourceError():
                return "the connection closed"
            case _:
                return " ".join(str(error).split()) or type(error).__name__


async def _all_tools(session: ClientSession) -> list[types.Tool]:
    page = await session.list_tools()
    tools = page.tools
    while page.nextCursor and len(tools) <= MAX_TOOLS:
        page = await session.list_tools(params=types.PaginatedRequestParams(cursor=page.nextCursor))
        tools += page.tools
    if len(tools) > MAX_TOOLS:
        raise ValueError(f"it offers more than the limit of {MAX_TOOLS:,} tools")
    return tools
