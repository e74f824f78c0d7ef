"""What keeps a new request from waiting behind hundreds of open streams. Only the command's own process does this."""

import asyncio
import gc
import selectors
import sys
import time
from collections import deque
from typing import TypeAlias

_Ready: TypeAlias = tuple[selectors.SelectorKey, int]

_SOCKETS_A_PASS, _POLL_SECONDS, _QUIET_SECONDS = 8, 0.02, 1
_GROWTH, _GROWTH_WHEN_BUSY, _MANY_REQUESTS = 1.25, 3, 50
_FULL_SECONDS = 300


def new_event_loop() -> asyncio.AbstractEventLoop:
    return asyncio.new_event_loop() if sys.platform == "win32" else asyncio.SelectorEventLoop(_NewcomersFirst())


class _NewcomersFirst(selectors.DefaultSelector):
    """Gives the event loop the ready sockets a few at a time, and first those that have been quiet.

    A request takes a dozen passes of the loop to get to its first token. If each pass served every stream that has a
    token, a server that is a little behind would keep the request waiting several times as long as any token.
    """

    def __init__(self) -> None:
        super().__init__()
        self._ready: deque[_Ready] = deque()
        self._polled, self._last_ready = 0.0, dict[int, float]()

    def select(self, timeout: float | None = None) -> list[_Ready]:
        if not self._ready or time.monotonic() - self._polled > _POLL_SECONDS:
            self._poll(0 if self._ready else timeout)
        few = [self._ready.popleft() for _ in range(min(len(self._ready), _SOCKETS_A_PASS))]
        return [it for it in few if self.get_map().get(it[0].fd) is it[0]]  # Less those closed or changed since.

    def _poll(self, timeout: float | None) -> None:
        queued, ready = {key.fd for key, _ in self._ready}, super().select(timeout)
        self._polled = now = time.monotonic()
        for it in ready:
            if (fd := it[0].fd) not in queued:
                was_quiet = now - self._last_ready.get(fd, 0) > _QUIET_SECONDS
                (self._ready.appendleft if was_quiet else self._ready.append)(it)
            self._last_ready[fd] = now


class Collector:
    """Collects garbage so that open streams hardly ever wait for it.

    Python collects when the number of objects has grown. In a steady server it hardly does, so a collection that comes
    at last must walk all that every open stream holds, which takes a sixth of a second for 500.
    """

    def __init__(self) -> None:
        gc.freeze()  # What was imported is never garbage.
        self._note_size()

    def step(self, requests: int) -> None:
        """Takes what is new since the last step. Taking all is put off while many `requests` are in progress."""
        growth, overdue = sys.getallocatedblocks() / self._blocks, time.monotonic() > self._due
        if overdue or growth > (_GROWTH if requests < _MANY_REQUESTS else _GROWTH_WHEN_BUSY):
            gc.collect()
            self._note_size()
        else:
            gc.collect(1)

    def _note_size(self) -> None:
        self._blocks, self._due = sys.getallocatedblocks() or 1, time.monotonic() + _FULL_SECONDS
