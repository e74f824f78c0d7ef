"""What the store does not know of a turn in progress: the replies that are still being written."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from kernel_app import events as ev
from kernel_app.session.session import Session


@dataclass(eq=False, slots=True)
class Draft:
    """A reply so far. It began `after` the stored event with that `seq`."""

    first: ev.TextDelta
    after: int
    pieces: list[str] = field(default_factory=list)


class LiveTurn:
    """Followers read this and the store at their own pace, so nothing is queued for a slow one."""

    def __init__(self, session: Session, wake: Callable[[], None]) -> None:
        self.session, self._wake = session, wake
        self.drafts: dict[ev.Path, Draft] = {}
        self.seq = 0
        """The last stored event."""
        self.after = 0
        """The last stored event before this turn."""
        self.run = ""
        self.begun, self.ended = asyncio.Event(), asyncio.Event()
        self.refused: Exception | None = None
        self._cancelled = False

    def resumed(self) -> None:
        last = self.session.events[-1]
        self._begin(last.run, last.seq or 0)

    async def hear(self, event: ev.Event) -> None:
        if not self.begun.is_set():
            self._begin(event.run, (event.seq or 1) - 1)
        if isinstance(event, ev.TextDelta):
            if event.path not in self.drafts:
                self.drafts[event.path] = Draft(event, self.seq)
            self.drafts[event.path].pieces.append(event.text)
        elif isinstance(event, ev.AgentMessage):
            self.drafts.pop(event.path, None)
        elif isinstance(event, ev.RunEnded):
            self.drafts.clear()
        self.seq = max(self.seq, event.seq or 0)
        self._wake()

    def cancel(self) -> None:
        self._cancelled = True
        self.session.cancel()

    def end(self) -> None:
        self.begun.set()
        self.ended.set()
        self._wake()

    def _begin(self, run: str, after: int) -> None:
        self.run, self.after, self.seq = run, after, after
        self.begun.set()
        if self._cancelled:
            self.session.cancel()
