"""Threads and tasks, used so that nothing blocks the event loop or outlives its owner."""

import asyncio
import atexit
import contextvars
import inspect
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import AsyncExitStack
from functools import cache, partial
from typing import Any, Generic, Self, TypeVar

from kernel_app.errors import ConfigError

T = TypeVar("T")
R = TypeVar("R")
logger = logging.getLogger("kernel_app")

_THREAD = "kernel-app"
_EXIT_SECONDS = 10


async def call_off_loop(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call any kind of function, a blocking one in a thread. A generator's items come back as a list."""
    try:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            result = function(*args, **kwargs)
        else:
            result = await _in_thread(partial(function, *args, **kwargs), function_name(function))
        if inspect.isasyncgen(result):
            return [item async for item in result]
        return await result if inspect.isawaitable(result) else result
    except SystemExit as error:  # It would end the event loop, and every other session with it.
        raise RuntimeError(repr(error)) from error


def function_name(function: Callable[..., Any]) -> str:
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)


def _in_thread(function: Callable[[], Any], name: str) -> Awaitable[Any]:
    """A thread of its own, since calls that hang would use up a pool."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result = function()
            outcome.set_result(list(result) if inspect.isgenerator(result) else result)
        except (StopIteration, SystemExit) as error:  # A future cannot carry these to its task.
            outcome.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            outcome.set_exception(error)

    _FunctionThread(target=contextvars.copy_context().run, args=(work,), name=name, daemon=True).start()
    return asyncio.wrap_future(outcome)


class _FunctionThread(threading.Thread):
    pass


def wait_for_functions(seconds: float | None = None) -> None:
    """Wait for blocking functions that outlived their timeout or their run, so that an exit does not cut one in two."""
    deadline = time.monotonic() + (seconds or 0)
    for thread in threading.enumerate():
        if isinstance(thread, _FunctionThread):
            thread.join(0.05)
            if thread.is_alive():
                logger.warning("waiting for %s to finish. Ctrl-C leaves at once.", thread.name)
                thread.join(None if seconds is None else deadline - time.monotonic())


atexit.register(wait_for_functions, _EXIT_SECONDS)


class Pipe(Generic[T, R]):
    """Runs a job in a task, and gives what it `put`s as it goes. `result` is then what it returned or raised.

    If `holds_back(item, unread)` is true, the job waits until the reader has read all and asks for more.
    """

    def __init__(
        self,
        job: Callable[[Callable[[T], Awaitable[None]]], Coroutine[Any, Any, R]],
        holds_back: Callable[[T, int], bool] = lambda item, unread: False,
    ) -> None:
        self._items: deque[T] = deque()
        self._holds_back = holds_back
        self._filled, self._drained = asyncio.Event(), asyncio.Event()
        self.reader = asyncio.current_task()
        self.closed = False
        self.task = asyncio.create_task(job(self._put))
        self.task.add_done_callback(lambda _: self._filled.set())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if not self._items:
            self.reader = asyncio.current_task()
            self._drained.set()
            while not self._items and not self.task.done():
                self._filled.clear()
                await self._filled.wait()
            if not self._items:
                raise StopAsyncIteration
        return self._items.popleft()

    def result(self) -> R:
        return self.task.result()

    async def aclose(self) -> None:
        self.closed = True
        await stop(self.task)

    async def _put(self, item: T) -> None:
        self._items.append(item)
        self._filled.set()
        if self._holds_back(item, len(self._items)) and not (self.closed or self.task.cancelling()):
            self._drained.clear()
            await self._drained.wait()


def on_loop(loop: asyncio.AbstractEventLoop, job: Coroutine[Any, Any, None]) -> Awaitable[None]:
    """The job, for code on that loop to await. From another thread, it is done before this returns."""
    if asyncio._get_running_loop() is loop:
        return job
    asyncio.run_coroutine_threadsafe(job, loop).result()
    (done := loop.create_future()).set_result(None)
    return done


async def stop(task: asyncio.Task[Any]) -> None:
    """Cancel the task and wait until it is gone."""
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def close_all(owners: Iterable[object]) -> None:
    """Call `aclose` on those that have it, in order. One that fails does not leave the rest open."""
    async with AsyncExitStack() as stack:
        for owner in reversed(list(owners)):
            if close := getattr(owner, "aclose", None):
                stack.push_async_callback(close)


def block_on(job: Coroutine[Any, Any, T]) -> T:
    """Wait for a coroutine from blocking code, also where a loop is already running, as in a notebook."""
    if threading.current_thread().name == _THREAD:
        job.close()
        raise ConfigError("run_sync cannot be called from async code inside another run_sync: await run instead")
    outcome = asyncio.run_coroutine_threadsafe(job, _background_loop(os.getpid()))
    try:
        return outcome.result()
    finally:
        outcome.cancel()


@cache
def _background_loop(process: int) -> asyncio.AbstractEventLoop:
    """One loop for all blocking calls, so that connections and open plugins last from one call to the next.

    A forked child has no thread of its parent's, so each process has its own.
    """
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    thread = threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True)
    thread.start()

    @atexit.register
    def close() -> None:
        if thread.is_alive():
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            runner.close()

    return loop
