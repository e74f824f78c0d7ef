"""Locks by key, which hold across the threads and event loops of one process."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Hashable
from concurrent.futures import Future
from contextlib import asynccontextmanager

_guard = threading.RLock()
_queues: dict[Hashable, deque[Future[None]]] = {}
_AT_ONCE: Future[None] = Future()
_AT_ONCE.set_result(None)


@asynccontextmanager
async def exclusive(key: Hashable) -> AsyncIterator[None]:
    """Wait until all who asked for `key` earlier are done with it."""
    with _guard:
        queue = _queues.setdefault(key, deque())
        if (mine := Future[None]() if queue else _AT_ONCE) is not _AT_ONCE:
            mine.set_running_or_notify_cancel()
        queue.append(mine)
    try:
        if not mine.done():
            await asyncio.wrap_future(mine)
        yield
    finally:
        with _guard:
            if _queues.get(key) is queue:  # It is not in a child that was forked meanwhile.
                queue.remove(mine)
                if not queue:
                    del _queues[key]
                elif not queue[0].done():
                    queue[0].set_result(None)


def is_taken(key: Hashable) -> bool:
    return key in _queues


def _forget_holders() -> None:
    """A forked child has none of the threads that held the locks or waited for them."""
    global _guard
    _guard = threading.RLock()
    _queues.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_holders)
