"""Running a user's code so that it cannot catch what ends the run, or cancel the steps beside a pause."""

import asyncio
from collections.abc import Coroutine
from typing import Any, NoReturn, TypeVar

from kernel_app.run.pause import foremost

T = TypeVar("T")
Task = asyncio.Task[Any] | None

_PASSES = 10
"""Passes of the event loop in which a result gets through `gather` and its like, to the code that waits for it."""


class Supervisor:
    """A step that meets the run's end is parked. When no other is at work, the code is cancelled and that is raised.

    The code has a task of its own, so its timeouts and task groups cannot be taken for a cancel of the run.
    """

    def __init__(self) -> None:
        self.owner: Task = None
        """The code's task. None at a place that only our own code uses."""
        self.closed = False
        self._parent: Task = None
        self._active: dict[object, Task] = {}
        self._parked: dict[Task, BaseException] = {}
        self._idle: asyncio.Event | None = None
        self._watch: Task = None
        self._interrupted = False
        self._cancels = 0

    @property
    def cancelled(self) -> bool:
        """True once the code is being cancelled from outside."""
        return self._parent is not None and self._parent.cancelling() > self._cancels

    @property
    def is_busy(self) -> bool:
        return bool(self._active)

    async def run(self, code: Coroutine[Any, Any, T]) -> T:
        self._parent = parent = asyncio.current_task()
        self._cancels = parent.cancelling() if parent else 0
        self.owner = owner = asyncio.create_task(_outcome(code))
        try:
            result, error = await owner
        except asyncio.CancelledError as cancel:  # Before the task had begun.
            code.close()
            result, error = None, cancel
        self.closed = True
        if self._active or self._parked or self._watch:
            await self._wind_up()
        if self.cancelled:
            raise error if isinstance(error, asyncio.CancelledError) else asyncio.CancelledError
        if self._parked:
            raise foremost([*self._parked.values(), *([error] if error and not self._interrupted else [])])
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def begin(self, step: object) -> None:
        if self.closed:
            raise asyncio.CancelledError
        self._active[step] = asyncio.current_task()

    def end(self, step: object) -> None:
        del self._active[step]
        if self._idle and not self._active:
            self._idle.set()

    async def park(self, signal: BaseException) -> NoReturn:
        self._parked[task := asyncio.current_task()] = signal
        if not self.closed and (self._watch is None or self._watch.done()):
            self._watch = asyncio.create_task(self._interrupt_when_idle())
        try:
            await asyncio.Future()
        finally:
            if not self.closed:  # The code gave the step up.
                del self._parked[task]
        raise signal

    async def _interrupt_when_idle(self) -> None:
        await settle()
        while self._active:
            await self._until_idle()
            await settle()
        if self._parked and self.owner and not self.closed:
            self._interrupted = self.closed = self.owner.cancel()

    async def _wind_up(self) -> None:
        """Steps that are still running may finish, as the branches beside a failed one do."""
        try:
            while self._active and not self.cancelled:
                await self._until_idle()
        finally:
            if left := [it for it in {*self._active.values(), *self._parked, self._watch} if it and it.cancel()]:
                await asyncio.wait(left)

    async def _until_idle(self) -> None:
        self._idle = self._idle or asyncio.Event()
        self._idle.clear()
        await self._idle.wait()


async def _outcome(code: Coroutine[Any, Any, Any]) -> tuple[Any, BaseException | None]:
    """A `SystemExit` that left a task would end the event loop."""
    try:
        return await code, None
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        return None, error


async def settle() -> None:
    for _ in range(_PASSES):
        await asyncio.sleep(0)
