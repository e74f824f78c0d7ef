"""The state that agents and tools share. Each change becomes an event."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

from pydantic_core import from_json, to_json

from kernel_app.errors import ConfigError
from kernel_app.events import Event, StateChanged
from kernel_app.log.amounts import computed_in, tracked
from kernel_app.log.merge import MISSING, changed_by_both, merged
from kernel_app.values import jsonable

TEMP, USER, APP = "temp:", "user:", "app:"
SHARED = (USER, APP)
Stored = bytes | None
"""A value as JSON, which forks can share safely. None if the key is not set."""

_CONFLICT = (
    'state "{}" was changed by other work while a new value was computed from it, so that value was not kept. '
    "Only changes made with + and - can be merged; make any other in one step at a time."
)
_EMPTY = (b"0", b"0.0", b"[]", b"{}")
_acting: ContextVar[tuple[object, object]] = ContextVar("acting", default=(None, None))
_lock = threading.RLock()  # Blocking functions use the state from their threads.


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


class Values:
    """The state of one branch of a run.

    Calls that run at once see each other's writes in the order made, but each write is logged only with its own call.
    """

    def __init__(self, parent: Values | None = None) -> None:
        self.logged: dict[str, bytes] = dict(parent.logged) if parent else {}
        self.stale: frozenset[str] = parent.stale if parent else frozenset()
        """The keys that an earlier run left, and this one has not written."""
        self.holders: defaultdict[str, WeakValueDictionary[int, State]] = defaultdict(WeakValueDictionary)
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

    def join(
        self,
        start: Values,
        events: Iterable[Event],
        written: Container[str] = (),
        conflicts: list[ConfigError] | None = None,
    ) -> list[StateChanged]:
        """Take in what a fork of `start` wrote. Given `conflicts`, a write that cannot be merged is left out and noted.

        Returns an event for each key that had changed here meanwhile, or that its siblings have `written`.
        """
        writes: dict[str, Write] = {}
        for event in events:
            if isinstance(event, StateChanged):
                write = writes.setdefault(event.key, Write(start, start.logged.get(event.key), None, True))
                write.after = None if event.deleted else to_json(event.value)
                write.relative &= event.relative
                write.computed = write.computed.union(event.computed or ())
        with _lock:
            raced = {key for key, write in writes.items() if key in written or self.logged.get(key) != write.before}
            for key, write in writes.items():
                seen = start._unlogged.get(key, write.before)
                if conflicts is not None and (conflict := write.conflict(key, seen, self.current(key))):
                    conflicts.append(conflict)
                    raced.add(key)
                    write.after = write.before
                self.write(key, write)
            changes = [change for change in self.commit(start, writes) if change.key in raced]
            for change in changes:  # It adds nothing: each branch's change has been logged and shared already.
                change.base = self.logged.get(change.key)
            return changes

    def current(self, key: str, *, logged_only: bool = False) -> Stored:
        if key not in self._open:
            return self.logged.get(key)
        value, writes = self._open[key]
        base = value
        for write in writes:
            if not (logged_only and write.writer):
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


@dataclass(slots=True)
class _Copy:
    """What one writer has of a key: the `value` that its code holds, and what that was when last looked at."""

    value: Any
    seen: Stored
    read: bool = False
    reader: object = None
    """To whom a change in place is put down."""


class State(MutableMapping[str, Any]):
    """A dictionary of JSON values. Changes made in place, such as `state["notes"].append(x)`, count too."""

    def __init__(self, values: Values, *, concurrent: bool = False) -> None:
        """A `concurrent` writer may be overtaken between its read and its write, which then counts as a change."""
        self._values, self._concurrent, self._own = values, concurrent, object()
        self._copies: dict[str, _Copy] = {}
        self.has_siblings = False
        """Whether other calls of the same reply use these values."""
        self.conflicts: list[ConfigError] = []
        """For each write that was left out, since it could not be merged with another's."""

    def __getitem__(self, key: str) -> Any:
        with _lock:
            copy = self._fresh(key)
            copy.read, copy.reader = True, self._writer
            if copy.value is MISSING:
                raise KeyError(key)
            return copy.value

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return tracked(default, key) if type(default) in (int, float) and self._is_contested(key) else default

    def __contains__(self, key: object) -> bool:
        with _lock:
            return isinstance(key, str) and self._values.current(key) is not None

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise ConfigError(f"a state key must be text, not {key!r}")
        with _lock:
            known = self._copies.get(key)
            copy = known if known and known.read and self._concurrent else self._fresh(key)
            after = _checked(key, value)
            starts_empty = copy.seen is None and after in _EMPTY
            self._write(key, Write(self._writer, copy.seen, after, copy.read or starts_empty), value)
            same = value is copy.value and isinstance(value, list | dict)
            copy.value, copy.seen = copy.value if same else self._decoded(key, after), after

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self[key] = MISSING

    def __iter__(self) -> Iterator[str]:
        with _lock:
            return iter(self._values.names())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def setdefault(self, key: str, default: Any = None) -> Any:
        """Gives the state's own copy of `default`, so that a change to it counts."""
        with _lock:
            if key not in self:
                self[key] = default
            return self[key]

    def changes(self, *, hold: bool = False) -> list[StateChanged]:
        """An event for each key that was set, or changed in place, since the last call.

        With `hold`, what builds on an earlier value is left for later. Tasks make such changes in any order, so the
        log could not say which of them it has.
        """
        if not self._copies:
            return []
        with _lock:
            for key in self._copies:
                self._notice(key)
            return self._values.commit(self._writer, self._copies, hold=hold)

    def held_texts(self) -> list[tuple[str, Stored]]:
        """What was left for later, other than numbers and lists, which tasks add to together."""
        texts = [(key, it.seen) for key, it in self._copies.items() if isinstance(it.value, str)]
        return [(key, value) for key, value in texts if value != self._values.logged.get(key)]

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Inside the block, writes and `changes` are those of the block's own code, and of no task beside it."""
        token = _acting.set((self, writer := object()))
        with _lock:
            for key, copy in self._copies.items():
                self._notice(key)
                copy.reader = writer
        try:
            yield
        finally:
            _acting.reset(token)
            for copy in self._copies.values():
                copy.reader = self._own if copy.reader is writer else copy.reader

    @property
    def _writer(self) -> object:
        state, writer = _acting.get()
        return writer if state is self else self._own

    def close(self) -> None:
        """Drop what has not been logged. Nobody sees a later write, such as that of a call which timed out."""
        if self._copies:
            with _lock:
                self._values.commit(self._writer, self._copies, keep=False)
                for key in self._copies:
                    self._values.holders[key].pop(id(self), None)
        self._values = Values(self._values)

    def _fresh(self, key: str) -> _Copy:
        """Our copy, brought up to date. A list or mapping stays the same object, since code may be holding it."""
        holders = self._values.holders.get(key)
        for holder in list(holders.values()) if holders else ():
            holder._notice(key)
        now, copy = self._values.current(key), self._copies.get(key)
        if copy is None:
            copy = self._copies[key] = _Copy(self._decoded(key, now), now)
        elif copy.seen != now:
            copy.seen, value = now, self._decoded(key, now)
            if isinstance(value, list) and isinstance(copy.value, list):
                copy.value[:] = value
            elif isinstance(value, dict) and isinstance(copy.value, dict):
                copy.value.clear()
                copy.value.update(value)
            else:
                copy.value = value
        if isinstance(copy.value, list | dict):
            self._values.holders[key][id(self)] = self
        return copy

    def _notice(self, key: str) -> None:
        """Find a change that was made in place."""
        copy = self._copies[key]
        if copy.read and isinstance(copy.value, list | dict) and (now := _checked(key, copy.value)) != copy.seen:
            self._write(key, Write(copy.reader, copy.seen, now, True), copy.value)
            copy.seen = now

    def _write(self, key: str, write: Write, given: Any) -> None:
        if write.relative and self._is_contested(key):
            before = write.before and from_json(write.before)
            write.computed = frozenset(computed_in(before, decoded(write.after), given, key))
        if self._concurrent and (conflict := write.conflict(key, write.before, self._values.current(key))):
            self.conflicts.append(conflict)
        else:
            self._values.write(key, write)

    def _is_contested(self, key: str) -> bool:
        return self.has_siblings or self._values.is_fork or key.startswith(SHARED)

    def _decoded(self, key: str, value: Stored) -> Any:
        return tracked(decoded(value), key) if self._is_contested(key) else decoded(value)


def _checked(key: str, value: Any) -> Stored:
    try:
        return None if value is MISSING else to_json(jsonable(value))
    except ValueError as error:
        raise ConfigError(f'state "{key}" must be JSON data or a pydantic model: {error}') from None


def encoded(value: Any) -> Stored:
    return None if value is MISSING else to_json(value)


def decoded(value: Stored) -> Any:
    return MISSING if value is None else from_json(value)
