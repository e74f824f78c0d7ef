"""The events of one session, in memory and, when there is a store, committed to it first."""

import asyncio
import time
from collections.abc import Container, Mapping, Sequence
from operator import attrgetter
from typing import Any, cast

from kernel_app import events as ev
from kernel_app.errors import SessionChangedError
from kernel_app.locks import exclusive
from kernel_app.log.paths import FINISHED
from kernel_app.log.runs import fold
from kernel_app.log.session_files import SessionFiles
from kernel_app.log.shared import SharedStore, copies_in, loaded, writes_in
from kernel_app.log.state import TEMP, Stored, Values, encoded
from kernel_app.log.state_mapping import State
from kernel_app.log.store import Store
from kernel_app.log.tally import Tally
from kernel_app.log.transcript import Transcript

_ID = attrgetter("id")
_WITH_FILES = (ev.FilesAttached, ev.ToolResult, ev.InputGiven)


class SessionLog:
    def __init__(
        self,
        session: str,
        team: str,
        source: str,
        store: Store | None,
        shared: SharedStore,
        defaults: Mapping[str, Any],
        user: str | None,
    ) -> None:
        self.session, self._team, self._source, self._store = session, team, source, store
        self._shared, self._defaults, self._opened_as = shared, defaults, user
        self._named: str | None = None
        self.runs: list[list[ev.Event]] = []
        self.files = SessionFiles(session, team, source, store)
        self.call_ids: set[str] = set()
        self._seq, self._run = 0, ""
        self._temp: list[int] = []
        self._transcript, self._folded = Transcript(), 0
        self._tally: Tally | None = None
        self._uncorrected: dict[str, Stored] = {}
        self.state, self.state_before_last_run = Values(), Values()

    @property
    def user(self) -> str | None:
        """The user that the log names, or else the one that it was opened as."""
        return self._named or self._opened_as

    @property
    def last_run(self) -> list[ev.Event]:
        return self.runs[-1] if self.runs else []

    def holds(self, event: ev.Event) -> bool:
        return event.seq is not None and event.seq <= self._seq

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
            self._add([event for event in loaded if (event.seq or 0) > self._seq], own=False)

    async def inherited_state(self, given: Container[str]) -> list[ev.StateChanged]:
        """What other sessions have changed since this one last looked, and the defaults of keys that are not set."""
        shared, own = await self._shared.shared(self._team, self.user), self.state.logged
        if not (shared or self._defaults):
            return []
        (unset := State(Values())).update(
            {key: it for key, it in self._defaults.items() if shared.get(key, own.get(key)) is None}
        )
        wanted = {**shared, **{key: encoded(value) for key, value in unset.items()}}
        return [it for it in loaded(wanted, own) if it.key not in given]

    async def append(self, run: str, events: Sequence[ev.Event], *, erase_temp: bool = False) -> None:
        """Log the events, all or none. `erase_temp` removes the `temp:` state that was logged before them."""
        if self._store is None:
            await self._commit(run, events, erase_temp)
            return
        # A cancel must not leave it unknown whether the store has them, so the commit is seen to its end.
        commit = asyncio.ensure_future(self._commit_in_turn(run, events, erase_temp))
        try:
            await asyncio.shield(commit)
        except asyncio.CancelledError:
            await asyncio.gather(asyncio.shield(commit), return_exceptions=True)
            raise

    async def start_with(self, events: Sequence[ev.Event]) -> None:
        """Take copies of another session's events as the whole log. They keep their runs and times."""
        for seq, event in enumerate(events, 1):
            event.session, event.seq, event.time = self.session, seq, event.time or time.time()
        self._name_user(events)
        if self._store is not None:
            await self._store.append(self.session, events, team=self._team, source=self._source)
        self._add(events, own=False)

    def history(self, runs: int) -> Transcript:
        """The conversation as agents are given it, after the first `runs` runs. Each run is read once."""
        if runs < self._folded:
            self._transcript, self._folded = Transcript(), 0
        for index in range(self._folded, runs):
            fold(self.runs[index], self.runs[index + 1 : index + 2], self._transcript)
        self._folded = runs
        return self._transcript

    async def _commit_in_turn(self, run: str, events: Sequence[ev.Event], erase_temp: bool) -> None:
        async with exclusive(self):
            await self._commit(run, events, erase_temp)

    async def _commit(self, run: str, events: Sequence[ev.Event], erase_temp: bool) -> None:
        now, erase = time.time(), self._temp if erase_temp else ()
        for seq, event in enumerate(events, self._seq + 1):
            event.session, event.run, event.seq, event.time = self.session, run, seq, now
        if self._tally and events and type(end := events[-1]) is ev.RunEnded and end.reason not in FINISHED:
            end.state = self._tally.corrections(self.state.logged)
        if self._named or self._opened_as:
            self._name_user(events)
        if self._store is not None or ev.StateChanged in map(type, events):
            await self._save(events, erase)
        if erase:
            gone, self._temp = set(erase), []
            self.last_run[:] = [event for event in self.last_run if event.seq not in gone]
        self._add(events)

    async def _save(self, events: Sequence[ev.Event], erase: Sequence[int]) -> None:
        """Where one store has both, the shared writes are committed with the events."""
        store = cast(Any, self._store)
        writes = writes_in(events, self.user, self._defaults, stored=store is not None)
        changes = store is self._shared and any(type(it) is ev.StateChanged for it in events)
        if changes and self.user:
            writes += copies_in(events, self.user, self._defaults)
        along = {"writes": writes, "state": self.state.logged} if changes else {}
        if store is not None:
            await store.append(self.session, events, team=self._team, source=self._source, erase=erase, **along)
        if writes and not along:
            await self._shared.share(self._team, writes)

    def _name_user(self, events: Sequence[ev.Event]) -> None:
        """A log with no message, such as that of a fork from before the first, must still say whose it is."""
        named = self._named
        for event in events if self.user else ():
            if isinstance(event, ev.UserMessage) or (isinstance(event, ev.RunEnded) and not named):
                event.user = named = self.user

    def _add(self, events: Sequence[ev.Event], *, own: bool = True) -> None:
        for event in events:
            if not self.runs or self._run != event.run:
                self.runs.append([])
                self._uncorrected.clear()
                if event.run == events[-1].run:
                    self.state_before_last_run, self._tally = Values(self.state), None
            self.runs[-1].append(event)
            self._seq, self._run = event.seq or 0, event.run
            if isinstance(event, ev.ModelCalled):
                self.call_ids.update(map(_ID, event.calls))
            elif isinstance(event, ev.UserMessage):
                self._named = self._named or event.user
                self.files.add(event.run, event.files or ())
            elif isinstance(event, ev.RunEnded):
                self._named, self._tally = self._named or event.user, None
                if event.state or self._uncorrected:
                    self._correct(event)
            elif isinstance(event, ev.ToolCall):
                self.call_ids.add(event.id)
            elif isinstance(event, _WITH_FILES) and event.files:
                self.files.add(event.run, event.files)
            elif isinstance(event, ev.StateChanged):
                self._change(event, own)
            elif isinstance(event, ev.Retried):
                self._tally = Tally(exact=False)

    def _correct(self, end: ev.RunEnded) -> None:
        """A tally stands in for a join only until the run has finished."""
        for key, value in (end.state or {}).items():
            self._uncorrected.setdefault(key, self.state.logged.get(key))
            self.state.rebase(key, encoded(value))
        while end.reason in FINISHED and self._uncorrected:
            self.state.rebase(*self._uncorrected.popitem())

    def _change(self, event: ev.StateChanged, own: bool) -> None:
        if event.key.startswith(TEMP):
            self._temp.append(self._seq)
        else:
            before = self.state.logged.get(event.key)
            self.state.apply(event)
            self._uncorrected.pop(event.key, None)
            if own:
                self._tally = self._tally or Tally()
                self._tally.note(event, before, self.state.logged.get(event.key))
            elif event.path:
                self._tally = Tally(exact=False)
        event.base = None
