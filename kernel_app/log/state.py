"""The state that agents and tools share. Each change becomes an event."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from pydantic_core import from_json, to_json

from kernel_app.errors import ConfigError
from kernel_app.events import StateChanged
from kernel_app.values import jsonable

TEMP = "temp:"
MISSING: Any = object()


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


class Values:
    """The state of one branch of a run. Logged values are kept as JSON, so a fork shares them safely."""

    def __init__(self, parent: Values | None = None) -> None:
        self.logged: dict[str, bytes] = dict(parent.logged) if parent else {}
        self.live: dict[str, Any] = {}
        self.written: set[str] = set()
        self.stale: frozenset[str] = parent.stale - parent.written if parent else frozenset()
        self._seqs: dict[str, int] = {}

    def for_next_run(self) -> Values:
        fork = Values(self)
        fork.stale = frozenset(self.logged)
        return fork

    def is_stale(self, key: str) -> bool:
        """True if the value is one that an earlier run left, and this run has not written."""
        own = key if key in self.logged else key.split(".")[0]
        return own in self.stale and own not in self.written

    def apply(self, event: StateChanged) -> None:
        """Take a change from the log. Concurrent calls replay in any order, so the later write stands."""
        if (event.seq or 0) >= self._seqs.get(event.key, 0):
            self._seqs[event.key] = event.seq or 0
            self.live.pop(event.key, None)
            self.record(event.key, None if event.deleted else to_json(event.value))

    def record(self, key: str, value: bytes | None) -> None:
        self.written.add(key)
        if value is None:
            self.logged.pop(key, None)
        else:
            self.logged[key] = value

    def join(self, fork: Values) -> None:
        for key in fork.written:
            self.live.pop(key, None)
            self.record(key, fork.logged.get(key))

    def snapshot(self) -> dict[str, Any]:
        return {key: from_json(value) for key, value in self.logged.items()}


class State(MutableMapping[str, Any]):
    """A dictionary of JSON values. Changes made in place, such as `state["notes"].append(x)`, count too."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._touched: dict[str, bool] = {}

    def __getitem__(self, key: str) -> Any:
        live = self._values.live
        value = live[key] if key in live else live.setdefault(key, from_json(self._values.logged[key]))
        if value is MISSING:
            raise KeyError(key)
        if isinstance(value, list | dict):
            self._touched.setdefault(key, False)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        self._values.live[key] = _storable(key, value)
        self._touched[key] = True

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._values.live[key] = MISSING
        self._touched[key] = True

    def __iter__(self) -> Iterator[str]:
        return iter([key for key, value in (self._values.logged | self._values.live).items() if value is not MISSING])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def changes(self) -> list[StateChanged]:
        """An event for each key that was set, or changed in place, since the last call."""
        found = []
        for key, was_set in list(self._touched.items()):
            if key not in self._values.live:
                continue
            value = self._values.live[key]
            event = StateChanged(key, None, True) if value is MISSING else StateChanged(key, _storable(key, value))
            encoded = None if event.deleted else to_json(event.value)
            if was_set or encoded != self._values.logged.get(key):
                self._values.record(key, encoded)
                found.append(event)
            self._touched[key] = False
        return found


def _storable(key: str, value: Any) -> Any:
    if not isinstance(key, str):
        raise ConfigError(f"a state key must be text, not {key!r}")
    try:
        return jsonable(value)
    except ValueError as error:
        raise ConfigError(f'state "{key}" must be JSON data or a pydantic model: {error}') from None
