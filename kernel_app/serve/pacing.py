"""What keeps a new request from waiting behind hundreds of open streams. Only the command's own process does this."""

import asyncio
import gc
import selectors
import sys
import time
from collections import deque

_SOCKETS_A_PASS = 8
_GROWTH, _GROWTH_WHEN_BUSY, _MANY_REQUESTS = 1.25, 3, 50
_FULL_SECONDS = 300


def new_event_loop() -> asyncio.AbstractEventLoop:
    return asyncio.new_event_loop() if sys.platform == "win32" else asyncio.SelectorEventLoop(_ShortPasses())


class _ShortPasses(selectors.DefaultSelector):
    """Gives the event loop the ready sockets a few at a time.

    A request takes a dozen passes of the loop to get to its first token, and only two or three of those wait for a
    socket. The rest need not each wait for every stream that has a token.
    """

    def __init__(self) -> None:
        super().__init__()
        self._ready: deque[tuple[selectors.SelectorKey, int]] = deque()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if not self._ready:
            if len(ready := super().select(timeout)) <= _SOCKETS_A_PASS:
                return ready
            self._ready.extend(ready)
        few = [self._ready.popleft() for _ in range(min(len(self._ready), _SOCKETS_A_PASS))]
        return [it for it in few if self.get_map().get(it[0].fd) is it[0]]  # Less those closed or changed since.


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
