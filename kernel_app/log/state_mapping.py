"""The state as one agent or function has it: a dictionary that notes each change as a write."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json, to_json

from kernel_app.errors import ConfigError
from kernel_app.events import StateChanged
from kernel_app.log.amounts import computed_in, tracked
from kernel_app.log.merge import MISSING
from kernel_app.log.state import SHARED, Stored, Values, Write, decoded, lock
from kernel_app.values import jsonable

_EMPTY = (b"0", b"0.0", b"[]", b"{}")
_acting: ContextVar[tuple[object, object]] = ContextVar("acting", default=(None, None))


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
        with lock:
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
        with lock:
            return isinstance(key, str) and self._values.current(key) is not None

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise ConfigError(f"a state key must be text, not {key!r}")
        with lock:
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
        with lock:
            return iter(self._values.names())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def setdefault(self, key: str, default: Any = None) -> Any:
        """Gives the state's own copy of `default`, so that a change to it counts."""
        with lock:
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
        with lock:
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
        with lock:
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
            with lock:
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
