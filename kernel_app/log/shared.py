"""State that sessions share: `user:` keys among one user's sessions with a team, and `app:` keys among all of them.

A run logs the shared values that it starts with, so that it sees the same when it is resumed. What it writes is
handed on as a change against what its session had, so that sessions which run at once lose none.
"""

import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from kernel_app import events as ev
from kernel_app.log.state import Stored, Write, decoded, encoded

USER, APP = "user:", "app:"
EVERYONE = ""
_lock = threading.Lock()


class SharedWrite(NamedTuple):
    user: str
    key: str
    write: Write

    def onto(self, current: Stored, *, known: bool) -> Stored:
        """A key that was never shared, such as a team's default, has only the session's own value to build on."""
        return self.write.onto(current) if known else self.write.after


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
            for it in writes:
                own = self._values.setdefault(it.user, {})
                own[it.key] = it.onto(own.get(it.key), known=it.key in own)


def loaded(shared: Mapping[str, Stored], own: Mapping[str, bytes]) -> list[ev.StateChanged]:
    """The events that bring a session's state up to the shared values."""
    differing = [(key, value) for key, value in shared.items() if own.get(key) != value]
    return [ev.StateChanged(key, value and decoded(value), value is None, loaded=True) for key, value in differing]


def writes_in(events: Sequence[ev.Event], own: Mapping[str, bytes], user: str | None) -> list[SharedWrite]:
    """`own` is the session's state ahead of the events. With no user, a `user:` key stays in its session."""
    writes, latest = [], dict[str, Stored]()
    for event in events:
        if type(event) is ev.StateChanged and event.key.startswith((APP, USER) if user else APP):
            key, before = event.key, latest.get(event.key, own.get(event.key))
            latest[key] = after = None if event.deleted else encoded(event.value)
            if not event.loaded:
                whose = user if user and key.startswith(USER) else EVERYONE
                writes.append(SharedWrite(whose, key, Write(None, before, after, event.relative)))
    return writes
