"""One connection to a server, from its start to its end.

It uses the official client's types and transport, but not its session: that reads nothing while a question waits,
cannot cancel a call, and fails a call that took effect if the result does not fit the tool's `outputSchema`.
"""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import anyio
import httpx
from mcp import McpError, types
from mcp.shared.message import SessionMessage
from mcp.shared.version import SUPPORTED_PROTOCOL_VERSIONS

from kernel_app_plugins.mcp.calls import Call, Calls, Elicitation
from kernel_app_plugins.mcp.transports import Child, Remote

_SESSION_GONE = 32600  # What the transport makes of a 404. JSON-RPC's own codes are negative.
_CLOSING_SECONDS = 6  # A child has two seconds to leave, and two more after SIGTERM.


class LostError(Exception):
    """The connection is over. `delivered` is false if the server cannot have acted on the request."""

    def __init__(self, why: str, delivered: bool = True) -> None:
        super().__init__(why)
        self.delivered = delivered


class Connection:
    """A task of its own enters and leaves the transport, whose cancel scopes would otherwise cancel a caller."""

    def __init__(self, server: Child | Remote, startup_timeout: float, on_change: Callable[[], None]) -> None:
        """`on_change` is called when what the server offers may have changed."""
        self._server, self._startup_timeout, self._on_change = server, startup_timeout, on_change
        self._outbox: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        self.calls = Calls(self._outbox.put_nowait)
        self.offers: types.ServerCapabilities | None = None
        self._failure: BaseException | None = None
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._owner = asyncio.create_task(self._own(), name=f"mcp {server}")

    @property
    def over(self) -> bool:
        return self._owner.done() or self._scope.cancel_called

    async def started(self) -> types.ServerCapabilities:
        await self._settled.wait()
        if self.offers is None:
            raise LostError(self._why(), delivered=False)
        return self.offers

    async def start(self, method: str, params: dict[str, Any], tool: str = "") -> Call:
        call = await self.calls.start(method, params, tool)
        if self.over:
            self.calls.end(call.id, LostError(self._why(), delivered=False))
        return call

    async def request(self, method: str, **params: Any) -> dict[str, Any]:
        """For a request that has no progress and no questions."""
        call = await self.start(method, params)
        try:
            while not isinstance(message := await call.inbox.get(), dict):
                if isinstance(message, Exception):
                    raise message
            return message
        finally:
            if method != "initialize":  # The protocol forbids cancelling that.
                self.calls.cancel(call, linger=False)

    async def aclose(self) -> None:
        for call in list(self.calls.open.values()):
            if call.question:
                self.calls.cancel(call)
        with anyio.move_on_after(0 if self.over else 1):
            await self._outbox.join()
        self._scope.cancel()
        await asyncio.wait([self._owner], timeout=_CLOSING_SECONDS)
        self._owner.cancel()
        await asyncio.wait([self._owner])

    async def _own(self) -> None:
        try:
            async with self._server.streams(self._break) as (messages, send):
                with self._scope:  # Leaving by the scope lets the transport stop its child in order.
                    async with anyio.create_task_group() as tasks:
                        tasks.start_soon(self._or_break, self._write, send)
                        tasks.start_soon(self._or_break, self._initialize)
                        await self._or_break(self._read, messages)
                        self._scope.cancel()
                self._end_calls()
        except Exception as error:
            self._failure = self._failure or error
        finally:
            self._scope.cancel()
            self._end_calls()
            self._settled.set()

    def _end_calls(self) -> None:
        self.calls.end_all(lambda call: LostError(self._why(), delivered=call.sent))

    async def _or_break(self, work: Callable[..., Awaitable[None]], *args: Any) -> None:
        try:
            await work(*args)
        except Exception as error:
            self._break(error)

    async def _initialize(self) -> None:
        with anyio.fail_after(self._startup_timeout):
            answer = await self.request(
                "initialize",
                protocolVersion=types.LATEST_PROTOCOL_VERSION,
                capabilities={"elicitation": {"form": {}, "url": {}}},
                clientInfo={"name": "kernel-app", "version": version("kernel-app")},
            )
        server = types.InitializeResult.model_validate(answer)
        if server.protocolVersion not in SUPPORTED_PROTOCOL_VERSIONS:
            raise ValueError(f"it speaks version {server.protocolVersion} of MCP, which is not supported")
        self._outbox.put_nowait({"method": "notifications/initialized"})
        self.offers = server.capabilities
        self._on_change()
        self._settled.set()

    async def _write(self, send: Callable[[SessionMessage], Awaitable[None]]) -> None:
        while True:
            message = await self._outbox.get()
            call = self.calls.open.get(message.get("id", "")) if "method" in message else None
            if call:
                call.sent = True
            try:
                await send(SessionMessage(types.JSONRPCMessage.model_validate({"jsonrpc": "2.0", **message})))
            except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                if call:
                    call.sent = False
                raise
            self._outbox.task_done()

    async def _read(self, messages: AsyncIterable[SessionMessage | Exception]) -> None:
        async for received in messages:
            match received if isinstance(received, Exception) else received.message.root:
                case Exception() if self.offers is None:
                    raise ValueError("its answer is not MCP")
                case types.JSONRPCResponse(id=id, result=result):
                    self.calls.end(_ours(id), result)
                case types.JSONRPCError(id=id, error=error) if error.code == _SESSION_GONE:
                    self._break(ValueError("HTTP 404 Not Found"))
                    self.calls.end(_ours(id), LostError(self._why(), delivered=False))
                case types.JSONRPCError(id=id, error=error):
                    self.calls.end(_ours(id), McpError(error))
                case types.JSONRPCRequest() as request:
                    self._on_request(request)
                case types.JSONRPCNotification(method=method, params=params):
                    with suppress(ValueError):
                        self._on_notification(method, params or {})

    def _on_request(self, request: types.JSONRPCRequest) -> None:
        reply: dict[str, Any] = {"error": {"code": types.METHOD_NOT_FOUND, "message": "Method not found"}}
        if request.method == "ping":
            reply = {"result": {}}
        elif request.method == "elicitation/create":
            try:
                asked = types.ElicitRequest.model_validate({"params": request.params})
                return self.calls.on_question(Elicitation(request.id, asked.params))
            except ValueError:
                reply = {"error": {"code": types.INVALID_PARAMS, "message": "Invalid request parameters"}}
        return self._outbox.put_nowait({"id": request.id, **reply})

    def _on_notification(self, method: str, params: dict[str, Any]) -> None:
        match method:
            case "notifications/progress":
                self.calls.on_progress(types.ProgressNotificationParams.model_validate(params))
            case "notifications/cancelled":
                self.calls.on_withdrawn(params.get("requestId"))
            case "notifications/tools/list_changed" | "notifications/resources/list_changed":
                self._on_change()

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
                hint = " (the older SSE transport is not supported)" if response.status_code == 405 else ""
                return f"HTTP {response.status_code} {response.reason_phrase}{hint}"
            case OSError(strerror=str(reason)):
                return reason
            case None | anyio.BrokenResourceError() | anyio.ClosedResourceError():
                return "the connection closed"
            case _:
                return " ".join(str(error).split()) or type(error).__name__


def _ours(id: types.RequestId) -> types.RequestId:
    """Some servers give a number back as text."""
    return int(id) if isinstance(id, str) and id.isdecimal() else id
