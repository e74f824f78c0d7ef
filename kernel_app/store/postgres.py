"""PostgreSQL: a pool for transactions, and one connection apart from it that holds every session's advisory lock."""

import asyncio
import os
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakSet

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from kernel_app.errors import needs_extra
from kernel_app.locks import exclusive
from kernel_app.store import tables

T = TypeVar("T")

_KEY = "hashtextextended(concat('kernel_app:', current_schema(), '/', CAST(:name AS text)), 0)"
_TRY_LOCK = sa.text(f"SELECT pg_try_advisory_lock({_KEY})")
_UNLOCK = sa.text(f"SELECT pg_advisory_unlock({_KEY})")
_IS_LOCKED = sa.text(
    "SELECT EXISTS (SELECT FROM pg_locks JOIN pg_database ON pg_database.oid = database"
    " WHERE datname = current_database() AND locktype = 'advisory' AND objsubid = 1 AND granted"
    f" AND (CAST(classid AS bigint) << 32) | CAST(objid AS bigint) = {_KEY})"
)
_MIGRATION_LOCK = sa.text(f"SELECT pg_advisory_xact_lock({_KEY})").bindparams(name="")
# By default the server would keep the locks of a machine that lost power for over two hours.
_NOTICE_DEATH = sa.text(
    "SELECT set_config('tcp_keepalives_idle', '15', false), set_config('tcp_keepalives_interval', '5', false),"
    " set_config('tcp_keepalives_count', '3', false)"
)

_links: dict[tuple["Postgres", asyncio.AbstractEventLoop], "_Link"] = {}
"""Connections belong to the loop that made them. They are kept here, so that it can close them when it ends."""
_connections: WeakSet[Any] = WeakSet()
"""The driver's connections that are ours, and not a host's."""


class Postgres:
    def __init__(self, url: sa.URL, host: AsyncEngine | None) -> None:
        self.name = self.identity = sa.URL.create(
            "postgresql", None, None, url.host, url.port, url.database
        ).render_as_string()
        query = {"ssl" if key == "sslmode" else key: value for key, value in url.query.items()}
        self._url, self._host = url.set(drivername="postgresql+asyncpg", query=query), host
        self.ready = False

    async def open(self) -> None:
        if not await self.read(tables.is_current):
            async with exclusive(tables.migrate):
                await self.write(_migrate)
        self.ready = True

    async def read(self, work: Callable[[sa.Connection], T]) -> T:
        return await self.write(work)

    async def write(self, work: Callable[[sa.Connection], T]) -> T:
        engine, retried = (await self._link()).engine, False
        while True:
            async with engine.connect() as connection:
                try:
                    result = await connection.run_sync(work)
                except sa.exc.DBAPIError as error:
                    if retried or not error.connection_invalidated:
                        raise
                    retried = True  # The connection died in the pool, and nothing was committed.
                else:
                    await connection.commit()
                    return result

    async def is_locked(self, session: str) -> bool:
        """It does not try the lock, since a run that another replica began in that moment would be refused."""
        return await self.read(lambda it: bool(it.scalar(_IS_LOCKED, {"name": session})))

    @asynccontextmanager
    async def try_lock(self, session: str) -> AsyncIterator[bool]:
        # Both steps are seen to their end: cancelling a query ends its connection, and everyone's locks with it.
        link = await self._link()
        taking = asyncio.ensure_future(link.take(session))
        try:
            yield await asyncio.shield(taking)
        finally:
            releasing = asyncio.ensure_future(link.release(session, taking))
            try:
                await asyncio.shield(releasing)
            except asyncio.CancelledError:
                await asyncio.wait([releasing])
                raise

    async def aclose(self) -> None:
        if link := _links.get((self, asyncio.get_running_loop())):
            await link.life.aclose()

    async def _link(self) -> "_Link":
        key = self, asyncio.get_running_loop()
        if key not in _links:
            _links[key] = _Link(self._engine(), self._host is None, lambda: _links.pop(key))
            await anext(_links[key].life)
        return _links[key]

    def _engine(self) -> AsyncEngine:
        if self._host:
            return self._host.execution_options(isolation_level="READ COMMITTED")
        with needs_extra("postgres", "a PostgreSQL store"):
            engine = create_async_engine(
                self._url,
                isolation_level="READ COMMITTED",
                pool_size=8,
                max_overflow=0,
                connect_args={"timeout": 10, "command_timeout": 60},
            )
        sa.event.listen(engine.sync_engine, "connect", lambda it, _: _connections.add(it.driver_connection))
        return engine


class _Link:
    """One event loop's connections."""

    def __init__(self, engine: AsyncEngine, owned: bool, forget: Callable[[], object]) -> None:
        self.engine = engine
        self.life = self._live(owned, forget)
        self._holder: AsyncConnection | None = None
        self._asking = asyncio.Lock()

    async def take(self, session: str) -> bool:
        async with self._asking:
            if self._holder:
                with suppress(Exception):  # It may have died while it was idle.
                    return await self._ask(_TRY_LOCK, session)
            self._holder = await self._connect()
            return await self._ask(_TRY_LOCK, session)

    async def release(self, session: str, taking: asyncio.Future[bool]) -> None:
        with suppress(Exception):  # A lost connection has released it.
            if await taking:
                async with self._asking:
                    await self._ask(_UNLOCK, session)

    async def _ask(self, query: sa.TextClause, session: str) -> bool:
        try:
            return bool(self._holder and await self._holder.scalar(query, {"name": session}))
        except BaseException:
            await self._hang_up()
            raise

    async def _connect(self, retried: bool = False) -> AsyncConnection:
        connection = await self.engine.connect()
        try:
            await connection.execution_options(isolation_level="AUTOCOMMIT")
            await connection.execute(_NOTICE_DEATH)
        except sa.exc.DBAPIError as error:
            await connection.close()
            if retried or not error.connection_invalidated:
                raise
            return await self._connect(retried=True)
        _connections.add((await connection.get_raw_connection()).driver_connection)
        await connection.run_sync(sa.Connection.detach)  # Even a pool of one is then free for transactions.
        return connection

    async def _hang_up(self) -> None:
        holder, self._holder = self._holder, None
        if holder:
            with suppress(Exception):
                await holder.close()

    async def _live(self, owned: bool, forget: Callable[[], object]) -> AsyncGenerator[None, None]:
        """A generator, because a loop closes those as it shuts down, after its tasks have ended."""
        try:
            yield
        finally:
            forget()
            async with self._asking:
                await self._hang_up()
            if owned:
                await self.engine.dispose()


def _migrate(connection: sa.Connection) -> None:
    connection.execute(_MIGRATION_LOCK)
    tables.migrate(connection)


def _cut_inherited() -> None:
    """In a forked child, put a dead socket in the place of each connection.

    The child then cannot end the parent's connections as it exits, nor keep their locks after the parent has died.
    """
    for connection in _connections:
        transport = getattr(connection, "_transport", None)  # asyncpg has no public way to its socket.
        if transport and not connection.is_closed() and (inherited := transport.get_extra_info("socket")):
            with suppress(OSError), socket.socket() as dead:
                os.dup2(dead.fileno(), inherited.fileno(), inheritable=False)
    _connections.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_cut_inherited)
