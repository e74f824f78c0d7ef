"""What a session needs from the place where its log is kept."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

from kernel_app.errors import ConfigError
from kernel_app.events import Event


def check_session_id(id: str) -> None:
    if not (0 < len(id) <= 200 and id.isprintable()):
        raise ConfigError("a session id is 1 to 200 printable characters")


def check_user(user: str) -> None:
    if not (isinstance(user, str) and 0 < len(user) <= 1000 and user.isprintable()):
        raise ConfigError("a user is named by 1 to 1,000 printable characters")


class Store(Protocol):
    """Where sessions are kept, as logs of events. `SqlStore` is one, and so is any object with these methods.

    Give it to `team.session(id, store=...)`. Every method raises `StoreError` when the storage fails.
    """

    def lock(self, session: str) -> AbstractAsyncContextManager[None]:
        """Be the session's only writer: wait for others in this process, raise `SessionBusyError` for any other."""

    async def load(self, session: str, after: int = 0) -> list[Event]:
        """The events whose `seq` is above `after`, in order. An unknown session has none."""

    async def append(
        self, session: str, events: Sequence[Event], *, team: str, source: str, erase: Sequence[int] = ()
    ) -> None:
        """Commit `events` and remove those whose `seq` is in `erase`, all or nothing.

        The first append creates the session, with the name of its `team` and that team's `source`.
        """


@runtime_checkable
class FileStore(Protocol):
    """What a `Store` also needs for sessions with files. It erases a file's bytes with the last session to have it."""

    async def save_files(
        self, session: str, files: Mapping[str, bytes], *, team: str, source: str, owner: str | None
    ) -> None:
        """Commit the bytes under their ids, for this session. It creates the session, as `owner`'s, if need be."""

    async def read_file(self, session: str, id: str, limit: int | None = None) -> bytes | None:
        """The bytes, or the first `limit` of them. None unless this session has the file."""

    async def share_files(
        self, session: str, origin: str, ids: Sequence[str], *, team: str, source: str, owner: str | None
    ) -> None:
        """Let a fork have those files of `origin` too. It creates the session if need be."""
