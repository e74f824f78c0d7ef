"""The two ways to reach a server, on the official client."""

import asyncio
import logging
import os
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from yarl import URL

from kernel_app import Secrets

logger = logging.getLogger("kernel_app.mcp")
# With no handler, Python would print the client's traceback for each stray line that a server writes.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())

OnBreak = Callable[[Exception], None]
MAX_RESPONSE_BYTES = 20_000_000


@dataclass(slots=True)
class Child:
    """A program that is spoken to through its standard streams. It inherits only HOME, PATH and the like."""

    parameters: StdioServerParameters = field(repr=False)
    secrets: Secrets
    last_words: str = ""
    """The latest error on its standard error, or else the latest line."""

    def __str__(self) -> str:
        return self.parameters.command

    @asynccontextmanager
    async def streams(self, on_break: OnBreak) -> AsyncIterator[Any]:
        self.last_words = ""
        reading, writing = os.pipe()
        listener = threading.Thread(target=self._listen, args=(reading,), daemon=True)
        listener.start()
        try:
            with os.fdopen(writing, "w") as errors, self.secrets.hidden_in_logs("mcp"):
                async with stdio_client(self.parameters, errors) as streams:
                    yield streams
        finally:
            await asyncio.to_thread(listener.join, 0.5)  # A grandchild may hold the pipe open for good.

    def _listen(self, descriptor: int) -> None:
        with os.fdopen(descriptor, encoding="utf-8", errors="replace") as pipe:
            while line := pipe.readline(10_000):
                logger.debug("%s: %s", self, self.secrets.hide(line.rstrip()))
                if line.strip() and ("error" in line.lower() or "error" not in self.last_words.lower()):
                    self.last_words = line.strip()


@dataclass(slots=True)
class Remote:
    """A server that speaks streamable HTTP."""

    url: URL = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    secrets: Secrets
    last_words: str = ""

    def __str__(self) -> str:
        return str(self.url.origin())

    @asynccontextmanager
    async def streams(self, on_break: OnBreak) -> AsyncIterator[Any]:
        async def watch(response: httpx.Response) -> None:
            if response.request.method == "POST":
                response.stream = _Watched(response.stream, on_break)

        # Each call and the start have deadlines of their own, so a silence is not timed here.
        timeout = httpx.Timeout(30, read=None)
        client = httpx.AsyncClient(headers=self.headers, timeout=timeout, event_hooks={"response": [watch]})
        with self.secrets.hidden_in_logs("httpx", "httpcore", "mcp"):
            async with client, streamable_http_client(str(self.url), http_client=client) as (reading, writing, _):
                yield reading, writing


class _Watched(httpx.AsyncByteStream):
    """Reports an answer that breaks off. The client only logs that, and leaves its caller waiting."""

    def __init__(self, stream: Any, on_break: OnBreak) -> None:
        self._stream, self._on_break = stream, on_break

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        try:
            async for chunk in self._stream:
                if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
                    raise httpx.ReadError(f"its answer is larger than the limit of {MAX_RESPONSE_BYTES:,} bytes")
                yield chunk
        except httpx.TransportError as error:
            self._on_break(error)
            raise

    async def aclose(self) -> None:
        await self._stream.aclose()
