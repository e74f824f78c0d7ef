"""What the store does not know of a turn in progress: the replies that are still being written, and its progress."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from kernel_app import events as ev
from kernel_app.errors import ResumeError
from kernel_app.run.pause import Decision
from kernel_app.run.scope import OnEvent
from kernel_app.serve.outcomes import log_retry
from kernel_app.session.result import RunResult
from kernel_app.session.session import Session

_NOTES_KEPT = 256


@dataclass(eq=False, slots=True)
class Draft:
    """A reply so far. It began `after` the stored event with that `seq`."""

    first: ev.TextDelta
    after: int
    pieces: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Note:
    """The turn's progress event with that `number`. It came `after` the stored event with that `seq`."""

    event: ev.Progress
    number: int
    after: int


class LiveTurn:
    """Followers read this and the store at their own pace, so nothing is queued for a slow one."""

    def __init__(
        self, session: Session, on_begin: Callable[[str], None], wake: Callable[[str], None], listener: OnEvent | None
    ) -> None:
        self.session, self._on_begin, self._wake, self._listener = session, on_begin, wake, listener
        self.drafts: dict[ev.Path, Draft] = {}
        self.notes: deque[Note] = deque(maxlen=_NOTES_KEPT)
        self.seq = 0
        """The last stored event."""
        self.after = 0
        """The last stored event before this turn."""
        self.run = ""
        self.begun, self.ended = asyncio.Event(), asyncio.Event()
        self.error: Exception | None = None
        """What ended the turn or, if it has no `run`, kept it from beginning."""
        self._decided = asyncio.Event()
        self._cancelled = False

    async def resume(self, decisions: Mapping[str, Decision] | None = None) -> RunResult:
        def begin() -> None:
            last = self.session.events[-1]
            self._begin(last.run, last.seq or 0)

        return await self.session.resume(decisions, on_event=self.hear, on_start=begin)

    async def hear(self, event: ev.AnyEvent) -> None:
        if not self.begun.is_set():
            self._begin(event.run, (event.seq or 1) - 1)
        if isinstance(event, ev.TextDelta):
            if event.path not in self.drafts:
                self.drafts[event.path] = Draft(event, self.seq)
            self.drafts[event.path].pieces.append(event.text)
        elif isinstance(event, ev.AgentMessage):
            self.drafts.pop(event.path, None)
        elif isinstance(event, ev.Progress):
            self.notes.append(Note(event, self.notes[-1].number + 1 if self.notes else 1, self.seq))
        elif isinstance(event, ev.Retried):
            log_retry(event)
        elif isinstance(event, ev.ApprovalDecided):
            self._decided.set()
        elif isinstance(event, ev.RunEnded):
            self.drafts.clear()
        self.seq = max(self.seq, event.seq or 0)
        self._wake(self.session.id)
        if self._listener:
            await self._listener(event)

    async def decision_on(self, call: str) -> ev.ApprovalDecided:
        """Waits until the answer that this turn brought is in the log, or raises what kept it out."""
        await self._decided.wait()
        for event in reversed(self.session.events):
            if isinstance(event, ev.ApprovalDecided) and event.id == call:
                return event
        raise self.error or ResumeError("the run stopped before it came to the call, which has not been answered")

    async def cancel(self) -> None:
        """Returns once the turn has ended."""
        self._cancelled = True
        self.session.cancel()
        await self.ended.wait()

    def end(self) -> None:
        self.begun.set()
        self._decided.set()
        self.ended.set()
        self._wake(self.session.id)

    def _begin(self, run: str, after: int) -> None:
        self.run, self.after, self.seq = run, after, after
        self._on_begin(self.session.id)
        self.begun.set()
        if self._cancelled:
            self.session.cancel()
