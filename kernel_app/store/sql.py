"""The store that comes with kernel-app."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Literal, Self, TypeVar

import sqlalchemy as sa
from platformdirs import user_data_path
from sqlalchemy import Connection

from kernel_app.errors import ConfigError, SessionBusyError, SessionChangedError, StoreError
from kernel_app.events import Event
from kernel_app.locks import exclusive, is_taken
from kernel_app.log.shared import SharedWrite
from kernel_app.log.state import Stored
from kernel_app.log.store import check_session_id, check_user
from kernel_app.store import file_queries, queries, shared_state
from kernel_app.store.queries import SessionInfo as SessionInfo
from kernel_app.store.queries import UserData
from kernel_app.store.search import search
from kernel_app.store.sqlite import Sqlite

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

    from kernel_app.store.postgres import Postgres

A = TypeVar("A")
T = TypeVar("T")
_EXAMPLES = "Use sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE."


class SqlStore:
    """Sessions in SQLite or PostgreSQL, given by a SQLAlchemy URL or the host's own engine.

    With neither, it is SQLite in the user's data folder. Its tables are made on first use.
    """

    def __init__(self, url_or_engine: str | AsyncEngine | None = None) -> None:
        host = _as_engine(url_or_engine)
        url = host.url if host else _parsed(url_or_engine)
        if (kind := url.get_backend_name()) not in ("sqlite", "postgresql", "postgres"):
            raise ConfigError(f'sessions cannot be kept in "{kind}". {_EXAMPLES}')
        self._database = Sqlite(url, host) if kind == "sqlite" else _postgres(url, host)

    @property
    def in_memory(self) -> bool:
        """True if its sessions end with this process, and no other can see them."""
        return isinstance(self._database, Sqlite) and self._database.in_memory

    @asynccontextmanager
    async def lock(self, session: str) -> AsyncIterator[None]:
        """Be the session's only writer: wait for others in this process, raise `SessionBusyError` for any other."""
        database = self._database
        async with exclusive((database.identity, session)), AsyncExitStack() as held:
            taken = await self._use(held.enter_async_context, database.try_lock(session))
            if not taken:
                raise SessionBusyError(f'session "{session}" is busy in another process. Try again when it is done.')
            yield

    async def is_busy(self, session: str) -> bool:
        """True while any process runs the session."""
        key = self._database.identity, session
        async with exclusive(("is_busy", key)):  # Two who ask must not take each other for a run.
            return is_taken(key) or await self._use(self._database.is_locked, session)

    async def load(self, session: str, after: int = 0) -> list[Event]:
        """The events whose `seq` is above `after`, in order. An unknown session has none."""
        if not session.isprintable():
            return []
        return await self._read(lambda it: queries.load(it, session, min(after, 2**31 - 1)))

    async def append(
        self,
        session: str,
        events: Sequence[Event],
        *,
        team: str,
        source: str,
        erase: Sequence[int] = (),
        writes: Sequence[SharedWrite] = (),
        state: Mapping[str, bytes] | None = None,
    ) -> None:
        """Commit `events` and their shared `writes`, and remove the events whose `seq` is in `erase`, all or nothing.

        With the session's `state` ahead of them, a value that has grown is stored as what was added.
        Raises `SessionChangedError` unless the first `seq` follows the last one stored.
        """

        def commit(connection: Connection) -> None:
            queries.append(connection, session, events, team, source, erase, state or {})
            if writes:
                shared_state.write(connection, team, writes)

        if events:
            await self._write(commit)
            if erase:
                await self._wipe()

    async def erase(self, session: str, seq: int) -> None:
        """Remove one event of the host's own, which no run depends on. It must not be the session's last."""
        await self._write(lambda it: queries.erase_events(it, session, [seq]))
        await self._wipe()

    async def shared(self, team: str, user: str | None) -> dict[str, Stored]:
        """The team's `app:` state and that user's `user:` state, as JSON. A key that was deleted has None."""
        return await self._read(lambda it: shared_state.read(it, team, user))

    async def share(self, team: str, writes: Sequence[SharedWrite]) -> None:
        """Commit the shared writes of a session that is not itself kept here."""
        await self._write(lambda it: shared_state.write(it, team, writes))

    async def held_about(self, user: str) -> UserData:
        """The user's sessions and `user:` state, with every team."""
        check_user(user)
        state = await self._read(lambda it: shared_state.of_user(it, user))
        return UserData(await self.sessions(user, None), state)

    async def erase_user(self, user: str) -> UserData:
        """Remove all of that for good, and return it. Raises `SessionBusyError` while a session of theirs runs."""
        check_user(user)
        locked: set[str] = set()

        def erase(connection: Connection) -> UserData:
            state = shared_state.erase(connection, user)  # First, so that a run which has copied it is seen below.
            theirs = queries.latest(connection, user, None, None, 0, ())
            for info in theirs:
                if info.id not in locked:
                    raise SessionChangedError(f'session "{info.id}" has just begun')
                queries.delete(connection, info.id)
            return UserData(theirs, state)

        async with AsyncExitStack() as locks:
            while True:
                for id in {info.id for info in await self.sessions(user, None)} - locked:
                    await locks.enter_async_context(self._lock_at_once(id))
                    locked.add(id)
                with suppress(SessionChangedError):
                    held = await self._write(erase)
                    await self._wipe(rebuild="now")
                    return held

    async def save_files(
        self, session: str, files: Mapping[str, bytes], *, team: str, source: str, owner: str | None = None
    ) -> None:
        """Commit the bytes under their ids, for this session. Those that another session has are not stored again."""
        await self._write_for(session, team, source, owner, lambda it: file_queries.save(it, session, files))

    async def share_files(
        self, session: str, origin: str, ids: Sequence[str], *, team: str, source: str, owner: str | None = None
    ) -> None:
        """Let a fork have those files of `origin` too."""
        await self._write_for(session, team, source, owner, lambda it: file_queries.share(it, session, origin, ids))

    async def read_file(self, session: str, id: str, limit: int | None = None) -> bytes | None:
        """The bytes, or the first `limit` of them. None unless this session has the file."""
        if not (session + id).isprintable():
            return None
        return await self._read(lambda it: file_queries.read(it, session, id, limit))

    async def sessions(
        self,
        owner: str | None = None,
        limit: int | None = 100,
        *,
        offset: int = 0,
        team: str | None = None,
        status: Sequence[str] = (),
    ) -> list[SessionInfo]:
        """The sessions, the last used first. Without `owner`, they are everybody's; without `status`, in any."""
        return await self._read(lambda it: queries.latest(it, owner, team, limit, offset, status))

    async def search(self, text: str, owner: str, team: str, limit: int = 100) -> list[tuple[SessionInfo, str]]:
        """The sessions in which one message has all the words of `text`, the last used first, each with an excerpt."""
        return await self._read(lambda it: search(it, text, owner, team, limit))

    async def info(self, id: str) -> SessionInfo | None:
        """That session, or None."""
        if not id.isprintable():
            return None
        return await self._read(lambda it: queries.info(it, id))

    async def require(self, id: str) -> SessionInfo:
        """That session. Raises `ConfigError` if there is none."""
        if info := await self.info(id):
            return info
        raise ConfigError(f'no session "{id}" in the store ({self._database.name}). See "kernel-app sessions list".')

    async def create(self, id: str, *, team: str, source: str = "", owner: str | None = None) -> SessionInfo:
        """Make an empty session. `owner` is any text. Raises `SessionChangedError` if the id is in use."""
        check_session_id(id)
        if made := await self._write(lambda it: queries.create(it, id, team, source, owner)):
            return made
        raise SessionChangedError(f'session "{id}" already exists')

    async def delete(self, id: str) -> bool:
        """Remove a session for good. False if there is none. Raises `SessionBusyError` while it runs."""
        if not id.isprintable():
            return False
        async with self._lock_at_once(id):
            if found := await self._write(lambda it: queries.delete(it, id)):
                await self._wipe(rebuild="if due")
            return found

    async def aclose(self) -> None:
        """Close the store's own connections, never a host's engine. Using the store again reopens it."""
        await self._database.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def _lock_at_once(self, id: str) -> AbstractAsyncContextManager[None]:
        if is_taken((self._database.identity, id)):
            raise SessionBusyError(f'session "{id}" is busy. Try again when it is done.')
        return self.lock(id)

    async def _write_for(
        self, session: str, team: str, source: str, owner: str | None, work: Callable[[sa.Connection], None]
    ) -> None:
        """The session is created too, so that whatever a crash leaves behind is deleted with it or its owner."""

        def both(connection: sa.Connection) -> None:
            queries.create(connection, session, team, source, owner)
            work(connection)

        await self._write(both)

    async def _wipe(self, rebuild: Literal["no", "if due", "now"] = "no") -> None:
        """Remove the traces of what was erased. PostgreSQL's own vacuum reclaims its rows."""
        if isinstance(database := self._database, Sqlite):
            if rebuild != "no":
                await self._use(database.rebuild, rebuild == "now")
            await self._read(database.wipe_log)

    def _read(self, work: Callable[[Connection], T]) -> Awaitable[T]:
        return self._use(self._database.read, work)

    def _write(self, work: Callable[[Connection], T]) -> Awaitable[T]:
        return self._use(self._database.write, work)

    async def _use(self, method: Callable[[A], Awaitable[T]], argument: A) -> T:
        """Call it once the database is open, and make any failure a `StoreError`."""
        database = self._database
        try:
            if not database.ready:
                async with exclusive(database):
                    if not database.ready:
                        await database.open()
            return await method(argument)
        except (ConfigError, SessionChangedError):
            raise
        except Exception as error:  # Drivers raise their own types, and SQLAlchemy's wrapper quotes the user's data.
            cause = getattr(error, "orig", None) or error
            reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
            raise StoreError(f"the session store ({database.name}) failed: {reason}") from cause


def _as_engine(given: object) -> AsyncEngine | None:
    """SQLAlchemy's asyncio takes long to import, and SQLite by its URL does without it."""
    if given is None or isinstance(given, str):
        return None
    from sqlalchemy.ext.asyncio import AsyncEngine

    return given if isinstance(given, AsyncEngine) else None


def _postgres(url: sa.URL, host: AsyncEngine | None) -> Postgres:
    from kernel_app.store.postgres import Postgres

    return Postgres(url, host)


def _parsed(given: object) -> sa.URL:
    """No message here repeats the URL, since it may hold a password."""
    if given is None:
        return sa.URL.create("sqlite", database=str(user_data_path("kernel-app", appauthor=False) / "sessions.db"))
    if not isinstance(given, str):
        raise ConfigError(f"a store is a URL or an AsyncEngine, not a {type(given).__name__}. {_EXAMPLES}")
    try:
        url = sa.make_url(given)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError(f"the store's URL cannot be read. {_EXAMPLES}") from None
    if url.get_backend_name() == "sqlite":
        if url.host or url.query:
            raise ConfigError("a SQLite URL is sqlite:///relative/file or sqlite:////absolute/file, with no options")
    elif "@" in f"{url.host}{url.database}":
        raise ConfigError('the store\'s URL has more than one "@". In a password, write it as %40.')
    return url
