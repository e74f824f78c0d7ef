"""Runs one after another, each readable as a stream."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from kernel_app.concurrency import stop
from kernel_app.events import AgentMessage, Event
from kernel_app.locks import exclusive
from kernel_app.run.scope import OnEvent

_BACKLOG = 256


class Relay:
    def __init__(self) -> None:
        self._pipes: set[_Pipe] = set()

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        """Wait for the runs ahead."""
        await self._close_abandoned()
        async with exclusive(self):
            yield

    async def stream(self, work: Callable[[OnEvent], Coroutine[Any, Any, Any]]) -> AsyncGenerator[Event, None]:
        """Yield the events of `work`, then raise what it raised. Closing the stream cancels it."""
        await self._close_abandoned()
        self._pipes.add(pipe := _Pipe(work))
        try:
            while await pipe.fill():
                while pipe.events:
                    yield pipe.events.popleft()
            if not pipe.closed:
                pipe.task.result()
        finally:
            self._pipes.discard(pipe)
            await pipe.close()

    async def _close_abandoned(self) -> None:
        """A task that starts something new has left the stream it was reading, and would otherwise wait for itself."""
        for pipe in [pipe for pipe in self._pipes if pipe.reader is asyncio.current_task()]:
            await pipe.close()


class _Pipe:
    """Holds the run back after each reply, and when the reader lags, so `break` saves calls and memory stays flat."""

    def __init__(self, work: Callable[[OnEvent], Coroutine[Any, Any, Any]]) -> None:
        self.events: deque[Event] = deque()
        self.reader = asyncio.current_task()
        self.closed = False
        self._filled, self._drained = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(work(self._put))
        self.task.add_done_callback(lambda _: self._filled.set())

    async def fill(self) -> bool:
        """Wait for more events. False once there will be none."""
        self.reader = asyncio.current_task()
        self._drained.set()
        while not self.events and not self.task.done():
            self._filled.clear()
            await self._filled.wait()
        return bool(self.events)

    async def close(self) -> None:
        self.closed = True
        await stop(self.task)

    async def _put(self, event: Event) -> None:
        self.events.append(event)
        self._filled.set()
        if self.closed or self.task.cancelling() or event.type == "run_ended":
            return
        if len(self.events) >= _BACKLOG or (isinstance(event, AgentMessage) and event.path and not event.interim):
            self._drained.clear()
            await self._drained.wait()
