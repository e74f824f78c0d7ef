"""Runs one after another, each readable as a stream."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from kernel_app.concurrency import Pipe
from kernel_app.events import AgentMessage, AnyEvent
from kernel_app.locks import exclusive
from kernel_app.run.scope import OnEvent

_BACKLOG = 256


class Streams:
    def __init__(self) -> None:
        self._pipes: set[Pipe[AnyEvent, Any]] = set()

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        """Wait for the runs ahead."""
        await self._close_abandoned()
        async with exclusive(self):
            yield

    async def stream(self, work: Callable[[OnEvent], Coroutine[Any, Any, Any]]) -> AsyncGenerator[AnyEvent, None]:
        """Yield the events of `work`, then raise what it raised. Closing the stream cancels it.

        The run is held back after each reply, and when the reader lags, so `break` saves calls and memory stays flat.
        """
        await self._close_abandoned()
        self._pipes.add(pipe := Pipe(work, _holds_back))
        try:
            async for event in pipe:
                yield event
            if not pipe.closed:
                pipe.result()
        finally:
            self._pipes.discard(pipe)
            await pipe.aclose()

    async def _close_abandoned(self) -> None:
        """A task that starts something new has left the stream it was reading, and would otherwise wait for itself."""
        for pipe in [pipe for pipe in self._pipes if pipe.reader is asyncio.current_task()]:
            await pipe.aclose()


def _holds_back(event: AnyEvent, unread: int) -> bool:
    if type(event) is AgentMessage and event.path and not event.interim:
        return True
    return unread >= _BACKLOG and event.type != "run_ended"
