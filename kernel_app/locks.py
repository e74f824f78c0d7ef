"""Locks by key, which hold across the threads and event loops of one process."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Hashable
from concurrent.futures import Future

_guard = threading.RLock()
_queues: dict[Hashable, deque[Future[None]]] = {}
_AT_ONCE: Future[None] = Future()
_AT_ONCE.set_result(None)


class exclusive:
    """`async with` waits until all who asked for `key` earlier are done with it."""

    __slots__ = ("_key", "_mine", "_queue")

    def __init__(self, key: Hashable) -> None:
        self._key = key

    async def __aenter__(self) -> None:
        with _guard:
            queue = self._queue = _queues.setdefault(self._key, deque())
            mine = self._mine = Future[None]() if queue else _AT_ONCE
            queue.append(mine)
            if mine is _AT_ONCE:
                return
            mine.set_running_or_notify_cancel()
        try:
            await asyncio.wrap_future(mine)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *error: object) -> None:
        with _guard:
            if _queues.get(self._key) is (queue := self._queue):  # It is not in a child that was forked meanwhile.
                queue.remove(self._mine)
                if not queue:
                    del _queues[self._key]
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
