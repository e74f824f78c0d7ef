"""The state that agents and tools share. Each change becomes an event."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

from pydantic_core import from_json, to_json

from kernel_app.errors import ConfigError
from kernel_app.events import Event, StateChanged
from kernel_app.log.merge import MISSING, changed_by_both, merged

TEMP, USER, APP = "temp:", "user:", "app:"
SHARED = (USER, APP)
Stored = bytes | None
"""A value as JSON, which forks can share safely. None if the key is not set."""

_CONFLICT = (
    'state "{}" was changed by other work while a new value was computed from it, so that value was not kept. '
    "Only changes made with + and - can be merged; make any other in one step at a time."
)
lock = threading.RLock()  # Blocking functions use the state from their threads.


def lookup(state: Mapping[str, Any], key: str) -> Any:
    """The value at `key`, which may reach into a value (`review.score`), or `MISSING`."""
    if key in state:
        return state[key]
    value: Any = state
    for part in key.split("."):
        if not isinstance(value, Mapping) or part not in value:
            return MISSING
        value = value[part]
    return value


@dataclass(slots=True)
class Write:
    """One writer's change to a key. It is `relative` if the writer had read the value, and then builds on others'."""

    writer: object
    before: Stored
    after: Stored
    relative: bool
    computed: frozenset[str] = frozenset()
    """The places of the numbers that it changed in another way than by adding."""

    def conflict(self, key: str, seen: Stored, now: Stored) -> ConfigError | None:
        """An error if one of those has changed since the writer had `seen` it. No order of the two gives their sum."""
        if not (self.computed and self.relative) or seen == now:
            return None
        both = self.computed.intersection(changed_by_both(decoded(seen), decoded(self.after), decoded(now), key))
        return ConfigError(_CONFLICT.format(min(both)), code="state_conflict") if both else None

    def onto(self, value: Stored) -> Stored:
        if not self.relative or value == self.before:
            return self.after
        return encoded(merged(decoded(self.before), decoded(self.after), decoded(value)))


def all_onto(value: Stored, writes: Sequence[Write]) -> Stored:
    """The value after each write in turn. It is encoded once, since a map's items may each add to one long list."""
    if len(writes) < 2:
        return writes[0].onto(value) if writes else value
    data = decoded(value)
    for write in writes:
        after = decoded(write.after)
        data = merged(decoded(write.before), after, data) if write.relative else after
    return encoded(data)


class Values:
    """The state of one branch of a run.

    Calls that run at once see each other's writes in the order made, but each write is logged only with its own call.
    """

    def __init__(self, parent: Values | None = None) -> None:
        self.logged: dict[str, bytes] = dict(parent.logged) if parent else {}
        self.stale: frozenset[str] = parent.stale if parent else frozenset()
        """The keys that an earlier run left, and this one has not written."""
        self.holders: defaultdict[str, WeakValueDictionary[int, Any]] = defaultdict(WeakValueDictionary)
        """Whoever has a list or mapping of that key, and so may change it in place."""
        self.built_on: dict[str, Stored] = {}
        """For each lasting key that a relative write has changed here, its value before the first did."""
        self._open: dict[str, tuple[Stored, list[Write]]] = {}
        """For a key with unlogged writes: its value before them, and each since. A logged write has no writer."""
        self._seqs: dict[str, int] = {}
        self._unlogged = {key: parent.current(key) for key in list(parent._open)} if parent else {}
        """What the parent had then, where that was not logged yet."""
        self.is_fork = False

    def for_next_run(self) -> Values:
        fork = Values(self)
        fork.stale = frozenset(self.logged)
        return fork

    def fork(self) -> Values:
        """A copy in which the writes that are not logged yet can be seen, but never become part of what is logged."""
        fork = Values(self)
        fork.is_fork = True
        for key, (_, writes) in self._open.items():
            fork._open[key] = self.logged.get(key), [replace(it) for it in writes if it.writer]
        return fork

    def rebase(self, key: str, value: Stored, *, alone: bool = False) -> None:
        """Take that as the key's logged value: `alone`, or under the writes that are not logged yet."""
        self._set(key, value)
        self._unlogged.pop(key, None)
        if alone:
            self._open.pop(key, None)
        if key in self._open:
            self._open[key] = value, [write for write in self._open[key][1] if write.writer]

    def is_stale(self, key: str) -> bool:
        return (key if key in self.logged else key.split(".")[0]) in self.stale

    def snapshot(self) -> dict[str, Any]:
        return {key: from_json(value) for key, value in self.logged.items()}

    def apply(self, event: StateChanged) -> None:
        """Take a change from the log. Concurrent calls replay in any order, so the later write stands."""
        if (event.seq or 0) >= self._seqs.get(event.key, 0):
            self._seqs[event.key] = event.seq or 0
            self._note(event.key, event.relative)
            self.rebase(event.key, None if event.deleted else to_json(event.value))

    def join(self, *forks: Fork, conflicts: list[ConfigError] | None = None) -> list[StateChanged]:
        """Take in what the forks wrote, in that order. Given `conflicts`, what cannot be merged is left out and noted.

        Returns an event for each key that several of them wrote, or that had changed here meanwhile.
        """
        writer, raced, changes = object(), dict[str, bool](), list[StateChanged]()
        with lock:
            for start, events in forks:
                for key, write in _writes_in(events, start, writer).items():
                    raced[key] = key in raced or self.logged.get(key) != write.before
                    if write.computed and conflicts is not None:
                        changes += self.commit(writer, [key])
                        if conflict := write.conflict(key, start._unlogged.get(key, write.before), self.current(key)):
                            conflicts.append(conflict)
                            raced[key], write.after = True, write.before
                    self.write(key, write)
            latest = {it.key: it for it in changes + self.commit(writer, raced) if raced[it.key]}
            for key, change in latest.items():  # It adds nothing: each fork's change has been logged and shared.
                change.base = self.logged.get(key)
            return list(latest.values())

    def current(self, key: str, *, logged_only: bool = False) -> Stored:
        if key not in self._open:
            return self.logged.get(key)
        value, writes = self._open[key]
        if not (logged_only and any(write.writer for write in writes)):
            return all_onto(value, writes)
        base = value
        for write in writes:
            if not write.writer:
                base = value = write.onto(base)
            elif not write.relative:  # What builds on it cannot be had without it.
                base = write.after
        return value

    def names(self) -> list[str]:
        return [key for key in self.logged | self._open if self.current(key) is not None]

    def write(self, key: str, write: Write) -> None:
        writes = self._open.setdefault(key, (self.logged.get(key), []))[1]
        last = writes[-1] if writes else None
        if last and last.writer is write.writer and last.after == write.before and last.relative >= write.relative:
            last.after, last.relative, last.computed = write.after, write.relative, last.computed | write.computed
        else:
            writes.append(write)

    def commit(
        self, writer: object, keys: Iterable[str], *, keep: bool = True, hold: bool = False
    ) -> list[StateChanged]:
        """The events that log a writer's changes. Unless `keep`, they are dropped. `hold` leaves the relative open."""
        changes = []
        for key in keys:
            writes = self._open[key][1] if key in self._open else []
            own = [write for write in writes if write.writer is writer]
            while hold and own and own[-1].relative:
                own.pop()
            if own:
                writes[:] = writes if keep else [write for write in writes if write.writer is not writer]
                for write in own:
                    write.writer = None
                value = self.current(key, logged_only=True)
                if not any(write.writer for write in writes):
                    del self._open[key]
                if keep:
                    self._note(key, relative := all(write.relative for write in own))
                    changes.append(change := StateChanged(key, value and from_json(value), value is None, relative))
                    change.base = self.logged.get(key)
                    change.computed = tuple(sorted({it for write in own for it in write.computed})) or None
                    self._set(key, value)
        return changes

    def _note(self, key: str, relative: bool) -> None:
        if relative and not key.startswith(TEMP):
            self.built_on.setdefault(key, self.logged.get(key))

    def _set(self, key: str, value: Stored) -> None:
        self.stale = self.stale - {key} if key in self.stale else self.stale
        if value is None:
            self.logged.pop(key, None)
        else:
            self.logged[key] = value


Fork = tuple[Values, Iterable[Event]]
"""The values that a branch started from, and what it logged."""


def _writes_in(events: Iterable[Event], start: Values, writer: object) -> dict[str, Write]:
    """All of a fork's changes to a key, as one."""
    writes: dict[str, Write] = {}
    for event in events:
        if isinstance(event, StateChanged):
            write = writes.setdefault(event.key, Write(writer, start.logged.get(event.key), None, True))
            write.after = None if event.deleted else to_json(event.value)
            write.relative &= event.relative
            write.computed = write.computed.union(event.computed or ())
    return writes


def encoded(value: Any) -> Stored:
    return None if value is MISSING else to_json(value)


def decoded(value: Stored) -> Any:
    return MISSING if value is None else from_json(value)
