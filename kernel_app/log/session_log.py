"""The events of one session, in memory and, when there is a store, committed to it first."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import nullcontext

from kernel_app import events as ev
from kernel_app.errors import SessionChangedError
from kernel_app.locks import exclusive
from kernel_app.log.paths import standing
from kernel_app.log.state import TEMP, Values
from kernel_app.log.store import Store
from kernel_app.log.transcript import Transcript


class SessionLog:
    def __init__(self, session: str, team: str, source: str, store: Store | None) -> None:
        self.session, self._team, self._source, self._store = session, team, source, store
        self.runs: list[list[ev.Event]] = []
        self.call_ids: set[str] = set()
        self._seq, self._run = 0, ""
        self._temp: list[int] = []
        self._transcript, self._values, self._derived = Transcript(), Values(), 0

    @property
    def last_run(self) -> list[ev.Event]:
        return self.runs[-1] if self.runs else []

    async def catch_up(self) -> None:
        """Read what others have added to the store."""
        if self._store is None:
            return
        async with exclusive(self):
            # One known event is read again, since the session may have been deleted and its id used anew.
            known = next((it for it in reversed(self.last_run) if it.seq not in self._temp), None)
            loaded = await self._store.load(self.session, (known.seq or 1) - 1 if known else self._seq)
            if known and not (loaded and loaded[0].run == known.run):
                raise SessionChangedError(f'session "{self.session}" has been deleted. Open it again to start anew.')
            self._add([event for event in loaded if (event.seq or 0) > self._seq])

    async def append(self, run: str, events: Sequence[ev.Event], *, erase_temp: bool = False) -> None:
        """Log the events, all or none. `erase_temp` removes the `temp:` state that was logged before them."""
        if self._store is None:
            await self._commit(run, events, erase_temp)
            return
        # A cancel must not leave it unknown whether the store has them, so the commit is seen to its end.
        commit = asyncio.ensure_future(self._commit(run, events, erase_temp))
        try:
            await asyncio.shield(commit)
        except asyncio.CancelledError:
            await asyncio.gather(asyncio.shield(commit), return_exceptions=True)
            raise

    def derive(self, runs: int | None = None) -> tuple[Transcript, Values]:
        """The transcript and state after the first `runs` runs, by default all. Each run is read once."""
        runs = len(self.runs) if runs is None else runs
        if runs < self._derived:
            self._forget_derived()
        for index in range(self._derived, runs):
            self.fold(index, self._transcript, self._values)
        self._derived = runs
        return self._transcript, self._values

    def peek(self) -> tuple[Transcript, Values]:
        """`derive`, for a reader who may look while a run is building on the runs before it."""
        transcript, values = Transcript(self._transcript), Values(self._values)
        for index in range(self._derived, len(self.runs)):
            self.fold(index, transcript, values)
        return transcript, values

    def fold(self, index: int, transcript: Transcript, values: Values, *, opening: bool = False) -> None:
        """Apply what one run leaves behind or, with `opening`, what it was given to start with."""
        retried = self._repeats_request(index)
        for event in standing(self.runs[index]):
            if (opening and event.path) or (retried and isinstance(event, ev.UserMessage)):
                continue
            if not isinstance(event, ev.StateChanged):
                transcript.apply(event)
            elif opening or not event.key.startswith(TEMP):
                values.apply(event)
        transcript.settle()

    def _repeats_request(self, index: int) -> bool:
        """True if the run asks again what the one before failed to answer at all, so it is to be sent only once."""
        if index == 0 or not unfinished(self.runs[index - 1]):
            return False
        before = [it for it in self.runs[index - 1] if isinstance(it, ev.UserMessage | ev.AgentMessage | ev.ToolCall)]
        asked = [it for it in self.runs[index] if isinstance(it, ev.UserMessage)]
        match before[-1:] + asked:
            case [ev.UserMessage() as first, ev.UserMessage() as again] if before:
                return (first.text, first.images) == (again.text, again.images)
        return False

    async def _commit(self, run: str, events: Sequence[ev.Event], erase_temp: bool) -> None:
        async with exclusive(self) if self._store else nullcontext():
            now, erase = time.time(), self._temp if erase_temp else []
            for seq, event in enumerate(events, self._seq + 1):
                event.session, event.run, event.seq, event.time = self.session, run, seq, now
            if self._store:
                await self._store.append(self.session, events, team=self._team, source=self._source, erase=erase)
            if gone := set(erase):
                self.last_run[:] = [event for event in self.last_run if event.seq not in gone]
                self._temp = []
            self._add(events)

    def _add(self, events: Sequence[ev.Event]) -> None:
        for event in events:
            if not self.runs or self._run != event.run:
                self.runs.append([])
            elif self._derived == len(self.runs):
                self._forget_derived()
            self.runs[-1].append(event)
            self._seq, self._run = event.seq or 0, event.run
            if isinstance(event, ev.ModelCalled):
                self.call_ids.update(call.id for call in event.calls)
            elif isinstance(event, ev.ToolCall):
                self.call_ids.add(event.id)
            elif isinstance(event, ev.StateChanged) and event.key.startswith(TEMP):
                self._temp.append(self._seq)

    def _forget_derived(self) -> None:
        self._transcript, self._values, self._derived = Transcript(), Values(), 0


def unfinished(run: Sequence[ev.Event]) -> bool:
    """True for a run that crashed, failed, was cancelled or waits for approval."""
    return bool(run) and (not isinstance(end := run[-1], ev.RunEnded) or end.resumable)


def open_calls(run: Sequence[ev.Event]) -> list[ev.ToolEvent]:
    """The latest event of each call that has no result."""
    latest = {event.id: event for event in run if isinstance(event, ev.ToolEvent) and event.path}
    return [event for event in latest.values() if not isinstance(event, ev.ToolResult)]


def awaiting_approval(run: Sequence[ev.Event]) -> list[ev.ApprovalNeeded]:
    return [event for event in open_calls(run) if isinstance(event, ev.ApprovalNeeded)]
