"""The thread in which SQLite works. It belongs to no event loop, and takes all that waits in one go."""

import asyncio
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

_MOST_JOBS = 200


@dataclass(slots=True)
class Job:
    work: Callable[[sa.Connection], Any]
    writes: bool
    waiter: asyncio.Future[Any]
    result: Any = None
    error: BaseException | None = None


class Worker:
    """`perform` gives each job of a batch its result or error. A job is done even if its caller is cancelled."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "kernel-app-store")
        self._waiting: deque[Job] = deque()
        self._guard, self._awake = threading.Lock(), False

    def submit(self, job: Job, perform: Callable[[Sequence[Job]], None]) -> None:
        with self._guard:
            self._waiting.append(job)
            awake, self._awake = self._awake, True
        if not awake:
            try:
                self._thread.submit(self._drain, perform)
            except RuntimeError:  # Python is exiting, and has stopped the thread.
                self._drain(perform)

    def _drain(self, perform: Callable[[Sequence[Job]], None]) -> None:
        while jobs := self._take():
            perform(jobs)
            by_loop = defaultdict[asyncio.AbstractEventLoop, list[Job]](list)
            for job in jobs:
                by_loop[job.waiter.get_loop()].append(job)
            for loop, done in by_loop.items():
                with suppress(RuntimeError):  # The loop has been closed.
                    loop.call_soon_threadsafe(_wake, done)

    def _take(self) -> list[Job]:
        with self._guard:
            self._awake = bool(self._waiting)
            return [self._waiting.popleft() for _ in range(min(len(self._waiting), _MOST_JOBS))]


def _wake(jobs: Sequence[Job]) -> None:
    for job in jobs:
        if job.waiter.done():
            continue
        if job.error:
            job.waiter.set_exception(job.error)
        else:
            job.waiter.set_result(job.result)
