"""State that sessions share: `user:` keys among one user's sessions with a team, and `app:` keys among all of them.

A run logs the shared values that it starts with, so that it sees the same when it is resumed. What it writes is
handed on as a change against what the writer saw, so that sessions and branches which run at once lose none.
"""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from kernel_app import events as ev
from kernel_app.log.state import APP, SHARED, USER, Stored, Write, decoded, encoded
from kernel_app.values import jsonable

EVERYONE = ""
_lock = threading.Lock()


class SharedWrite(NamedTuple):
    user: str
    key: str
    write: Write
    default: Stored
    """What it builds on if the key has been deleted."""
    first: Stored
    """What it builds on if the key is not `known`: it was never shared, or was erased with its user."""
    copied: bool = False
    """True if nothing is written, but the session takes the user's value, which must not have been erased since."""

    def onto(self, current: Stored, *, known: bool) -> Stored:
        if known and (conflict := self.write.conflict(self.key, self.write.before, current or self.default)):
            raise conflict
        return self.write.onto((current or self.default) if known else self.first)


@runtime_checkable
class SharedStore(Protocol):
    async def shared(self, team: str, user: str | None) -> Mapping[str, Stored]:
        """The team's `app:` keys and that user's `user:` keys, as JSON. One that was deleted is None."""

    async def share(self, team: str, writes: Sequence[SharedWrite]) -> None: ...


class SharedInMemory:
    """For the sessions that have no store."""

    def __init__(self) -> None:
        self._values: dict[str, dict[str, Stored]] = {}

    async def shared(self, team: str, user: str | None) -> Mapping[str, Stored]:
        with _lock:
            return self._values.get(EVERYONE, {}) | self._values.get(user or EVERYONE, {})

    async def share(self, team: str, writes: Sequence[SharedWrite]) -> None:
        with _lock:
            changed: dict[str, dict[str, Stored]] = {}
            for it in writes:
                own = changed[it.user] = changed.get(it.user) or dict(self._values.get(it.user, {}))
                own[it.key] = it.onto(own.get(it.key), known=it.key in own)
            self._values |= changed


def loaded(shared: Mapping[str, Stored], own: Mapping[str, bytes]) -> list[ev.StateChanged]:
    """The events that bring a session's state up to the shared values."""
    differing = [(key, value) for key, value in shared.items() if own.get(key) != value]
    return [ev.StateChanged(key, value and decoded(value), value is None, loaded=True) for key, value in differing]


def writes_in(
    events: Sequence[ev.Event], user: str | None, defaults: Mapping[str, Any], *, stored: bool
) -> list[SharedWrite]:
    """With no user, a `user:` key stays in its session. So a `stored` one may have a value that was never shared."""
    writes = []
    for event in events:
        if type(event) is ev.StateChanged and not event.loaded and event.key.startswith(SHARED if user else APP):
            key, before, after = event.key, event.base, None if event.deleted else encoded(event.value)
            relative = event.relative and bool(event.path)  # What the host gives is simply set.
            if not (relative and before == after):
                whose = user if user and key.startswith(USER) else EVERYONE
                default = encoded(jsonable(defaults[key])) if before and key in defaults else None
                write = Write(None, before, after, relative, frozenset(event.computed or ()))
                writes.append(SharedWrite(whose, key, write, default, before if stored else default))
    return writes


def copies_in(events: Sequence[ev.Event], user: str, defaults: Mapping[str, Any]) -> list[SharedWrite]:
    taken = [it for it in events if type(it) is ev.StateChanged and it.loaded and it.key.startswith(USER)]
    keys = [it.key for it in taken if not (it.key in defaults and it.value == jsonable(defaults[it.key]))]
    return [SharedWrite(user, key, Write(None, None, None, True), None, None, copied=True) for key in keys]
