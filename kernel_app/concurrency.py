"""Threads and tasks, used so that nothing blocks the event loop or outlives its owner."""

import asyncio
import atexit
import contextvars
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

from kernel_app.errors import ConfigError

T = TypeVar("T")

_THREAD = "kernel-app"


async def call_off_loop(function: Callable[..., Any], /, **arguments: Any) -> Any:
    """Call any kind of function, a blocking one in a thread. A generator's items come back as a list."""
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        result = function(**arguments)
    else:
        result = await _in_thread(function, arguments)
    if inspect.isasyncgen(result):
        return [item async for item in result]
    return await result if inspect.isawaitable(result) else result


def _in_thread(function: Callable[..., Any], arguments: dict[str, Any]) -> Awaitable[Any]:
    """A thread of its own, since calls that hang would use up a pool and keep the process from exiting."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result = function(**arguments)
            outcome.set_result(list(result) if inspect.isgenerator(result) else result)
        except (StopIteration, SystemExit) as error:  # A future cannot carry these to its task.
            outcome.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return asyncio.wrap_future(outcome)


async def together(jobs: Sequence[Awaitable[T]]) -> list[T]:
    """Run the jobs at once and let all of them finish. Then raise the first failure, if any."""
    if len(jobs) == 1:
        return [await jobs[0]]
    outcomes: list[Any] = await asyncio.gather(*jobs, return_exceptions=True)
    if failures := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
        raise next((failure for failure in failures if isinstance(failure, Exception)), failures[0])
    return outcomes


async def stop(task: asyncio.Task[Any]) -> None:
    """Cancel the task and wait until it is gone."""
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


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
