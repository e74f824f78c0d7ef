"""Responses whose work stops when the client leaves."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from fastapi import Response
from pydantic_core import to_json
from starlette.types import Message, Receive, Scope, Send

from kernel_app.serve.refusals import refusal_for

T = TypeVar("T")

PING_SECONDS = 10.0
STALL_SECONDS = 60.0
PING = b": \n\n"
_BURST_SECONDS = 0.0002
_BURST_BYTES = 2**16


def sse(data: Any, id: int | None = None) -> bytes:
    return (b"" if id is None else b"id: %d\n" % id) + b"data: %b\n\n" % to_json(data, inf_nan_mode="null")


async def while_connected(
    receive: Receive, work: Coroutine[Any, Any, T], *watchers: Coroutine[Any, Any, None]
) -> T | None:
    """The result of `work`. If the client leaves or a watcher returns first, it is cancelled and there is none."""

    async def leaves() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    task = asyncio.create_task(work)
    tasks = [task, *map(asyncio.create_task, (leaves(), *watchers))]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for each in tasks:
            each.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return None if task.cancelled() else task.result()


class Outlet:
    """The body of a streamed response. Its status waits for the first bytes, so that an early failure is an HTTP error.

    What trickles in is sent by the task that brought it, and a burst is gathered. Waking another task for each token,
    or a system call for each token of a burst, would cost more than all else that is done with it.
    """

    def __init__(self, send: Send, start: Message) -> None:
        self._send, self._start = send, [start]
        self._unsent, self._sent_at, self._ended = bytearray(), 0.0, False
        self._due, self._sending = asyncio.Event(), asyncio.Lock()

    @property
    def begun(self) -> bool:
        return bool(self._unsent) or not self._start

    def add(self, data: bytes) -> None:
        """Have it sent soon, however slow the reader is."""
        self._unsent += data
        self._due.set()

    async def write(self, data: bytes) -> None:
        """A slow reader holds the caller back."""
        in_burst = self._unsent or time.monotonic() - self._sent_at < _BURST_SECONDS
        self._unsent += data
        if in_burst and len(self._unsent) < _BURST_BYTES:
            self._due.set()
        else:
            await self.flush()

    async def flush(self, *, more: bool = True) -> None:
        async with self._sending:
            if self._ended:
                return
            body, self._ended = bytes(self._unsent), not more
            with suppress(OSError):  # Some servers say so that the client has left, as well as by `http.disconnect`.
                if self._start:
                    await self._send(self._start.pop())
                await self._send({"type": "http.response.body", "body": body, "more_body": more})
            del self._unsent[: len(body)]
            self._sent_at = time.monotonic()

    async def keep_sending(self) -> None:
        """Sends what has been added, and keeps proxies from closing a quiet stream. Returns if the reader stalls."""
        with suppress(TimeoutError):
            while True:
                try:
                    async with asyncio.timeout(PING_SECONDS):
                        await self._due.wait()
                except TimeoutError:
                    self._unsent += PING
                self._due.clear()
                async with asyncio.timeout(STALL_SECONDS):
                    await self.flush()


class EventStream(Response):
    """Server-sent events, which `work` writes to the outlet that it is given."""

    media_type = "text/event-stream"

    def __init__(self, work: Callable[[Outlet], Awaitable[None]], status_code: int = 200) -> None:
        self._work, self.status_code, self.background = work, status_code, None
        self.init_headers({"X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        outlet = Outlet(send, {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await while_connected(receive, self._write_all(outlet), outlet.keep_sending())

    async def _write_all(self, outlet: Outlet) -> None:
        try:
            await self._work(outlet)
        except Exception as error:
            if not outlet.begun:
                raise
            outlet.add(sse(refusal_for(error).body()))
        await outlet.flush(more=False)
