"""Responses whose work stops when the client leaves."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing, suppress
from typing import Any, TypeVar

from fastapi import Response
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from kernel_app.serve.refusals import refusal_for

T = TypeVar("T")

PING_SECONDS = 10.0
STALL_SECONDS = 60.0
PING = b": \n\n"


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


class EventStream(Response):
    """Server-sent events. The status waits for the first, so that an early failure is an HTTP error.

    An event is made only when the one before has been taken, so a slow reader holds the source back.
    """

    media_type = "text/event-stream"

    def __init__(self, events: AsyncGenerator[bytes, None], status_code: int = 200) -> None:
        self._events, self._started = events, False
        self.status_code, self.background = status_code, None
        self.init_headers({"X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await while_connected(receive, self._write_all(send), self._keep_alive(send))

    async def _write_all(self, send: Send) -> None:
        try:
            async with aclosing(self._events) as events:
                async for event in events:
                    await self._write(send, event)
        except Exception as error:
            if not self._started:
                raise
            await self._write(send, sse(refusal_for(error).body()))
        await self._write(send, b"", more=False)

    async def _keep_alive(self, send: Send) -> None:
        """Keeps proxies from closing a quiet stream. Returns if the client has stopped reading."""
        with suppress(TimeoutError):
            while True:
                await asyncio.sleep(PING_SECONDS)
                async with asyncio.timeout(STALL_SECONDS):
                    await self._write(send, PING)

    async def _write(self, send: Send, body: bytes, *, more: bool = True) -> None:
        try:
            if not self._started:
                self._started = True
                await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": body, "more_body": more})
        except OSError:  # How some servers say that the client has left.
            raise asyncio.CancelledError from None
