"""The two ways to reach a server. Each gives the messages that come, and a function that sends one."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import anyio
import httpx
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.os.win32 import utilities as windows
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCMessage
from yarl import URL

from kernel_app import Secrets

logger = logging.getLogger("kernel_app.mcp")
# With no handler, Python would print the client's traceback for each answer that it cannot read.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())

OnBreak = Callable[[Exception], None]
Streams = tuple[AsyncIterable[SessionMessage | Exception], Callable[[SessionMessage], Awaitable[None]]]

MAX_MESSAGE_BYTES = 20_000_000
_TOO_LARGE = f"its answer is larger than the limit of {MAX_MESSAGE_BYTES:,} bytes"
_LEAVING_SECONDS = 2


@dataclass(slots=True)
class Child:
    """A program that is spoken to through its standard streams. It inherits only HOME, PATH and the like.

    The official transport is not used for this, since it reads a line of any length.
    """

    command: list[str] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    folder: Path
    secrets: Secrets
    complaint: str = ""
    """The latest error on its standard error, or else the latest line."""

    def __str__(self) -> str:
        return self.command[0]

    @asynccontextmanager
    async def streams(self, on_break: OnBreak) -> AsyncIterator[Streams]:
        self.complaint = ""
        reading, writing = os.pipe()
        listener = threading.Thread(target=self._listen, args=(reading,), daemon=True)
        listener.start()
        try:
            with os.fdopen(writing, "w") as errors:
                async with self._running(errors) as process:
                    yield _lines(process.stdout), lambda it: process.stdin.send(_line(it))
        finally:
            await asyncio.to_thread(listener.join, 0.5)  # A grandchild may hold the pipe open for good.

    @asynccontextmanager
    async def _running(self, errors: TextIO) -> AsyncIterator[Any]:
        (program, *args), env = self.command, {**get_default_environment(), **self.env}
        process: Any
        if sys.platform == "win32":
            program, terminate = windows.get_windows_executable_command(program), windows.terminate_windows_process_tree
            process = await windows.create_windows_process(program, args, env, errors, self.folder)
        else:
            terminate = terminate_posix_process_tree
            process = await anyio.open_process(
                self.command, env=env, stderr=errors, cwd=self.folder, start_new_session=True
            )
        async with process:
            try:
                yield process
            finally:
                with suppress(OSError, anyio.BrokenResourceError):
                    await process.stdin.aclose()
                with anyio.move_on_after(_LEAVING_SECONDS) as wait:
                    await process.wait()
                if wait.cancelled_caught:
                    await terminate(process)

    def _listen(self, descriptor: int) -> None:
        with os.fdopen(descriptor, encoding="utf-8", errors="replace") as pipe:
            while line := pipe.readline(10_000):
                logger.debug("%s: %s", self, self.secrets.hide(line.rstrip()))
                if line.strip() and ("error" in line.lower() or "error" not in self.complaint.lower()):
                    self.complaint = line.strip()


async def _lines(output: Any) -> AsyncIterator[SessionMessage]:
    reader = BufferedByteReceiveStream(output)
    with suppress(anyio.IncompleteRead):
        while True:
            try:
                line = await reader.receive_until(b"\n", MAX_MESSAGE_BYTES)
            except anyio.DelimiterNotFound:
                raise ValueError(_TOO_LARGE) from None
            with suppress(ValueError):  # A stray `print`.
                yield SessionMessage(JSONRPCMessage.model_validate_json(line.decode(errors="replace")))


def _line(sent: SessionMessage) -> bytes:
    return sent.message.model_dump_json(by_alias=True, exclude_none=True).encode() + b"\n"


@dataclass(slots=True)
class Remote:
    """A server that speaks streamable HTTP."""

    url: URL = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    secrets: Secrets
    complaint: str = ""

    def __str__(self) -> str:
        return str(self.url.origin())

    @asynccontextmanager
    async def streams(self, on_break: OnBreak) -> AsyncIterator[Streams]:
        async def watch(response: httpx.Response) -> None:
            if response.request.method == "POST":
                response.stream = _Watched(response.stream, on_break)

        # Each call and the start have deadlines of their own, so a silence is not timed here.
        timeout = httpx.Timeout(30, read=None)
        limits = httpx.Limits(max_keepalive_connections=20)  # Calls that wait for people must not use up a pool.
        client = httpx.AsyncClient(
            headers=self.headers, timeout=timeout, limits=limits, event_hooks={"response": [watch]}
        )
        with self.secrets.hidden_in_logs("httpx", "httpcore", "mcp"):
            async with client, streamable_http_client(str(self.url), http_client=client) as (reading, writing, _):
                yield reading, writing.send


class _Watched(httpx.AsyncByteStream):
    """Reports an answer that breaks off. The client only logs that, and leaves its caller waiting."""

    def __init__(self, stream: Any, on_break: OnBreak) -> None:
        self._stream, self._on_break = stream, on_break

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        try:
            async for chunk in self._stream:
                if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                    raise httpx.ReadError(_TOO_LARGE)
                yield chunk
        except httpx.TransportError as error:
            self._on_break(error)
            raise

    async def aclose(self) -> None:
        await self._stream.aclose()
