"""SQLite: one connection in one thread, where the writes that wait together share a commit."""

import asyncio
import logging
import os
import sqlite3
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa

from kernel_app.errors import StoreError
from kernel_app.locks import exclusive
from kernel_app.store import file_locks, tables, wiping
from kernel_app.store.statement import Statement
from kernel_app.store.worker import Job, Worker

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

T = TypeVar("T")
logger = logging.getLogger("kernel_app")

_WRITE_WAIT = 60
_READER_WAIT = 50
"""The milliseconds for which wiping waits for an ordinary read. After a longer one, it is done later."""
_WIPE_AGAIN = 0.25
_BEGIN = Statement("BEGIN IMMEDIATE")
_creating = threading.RLock()
_databases: "weakref.WeakSet[Sqlite]" = weakref.WeakSet()
_paused: list[ExitStack] = []


class Sqlite:
    def __init__(self, url: sa.URL, host: "AsyncEngine | None") -> None:
        file = (url.database or "").removeprefix("file:" if "uri" in url.query else "")
        in_memory = file in ("", ":memory:") or url.query.get("mode") == "memory"
        self._path = None if in_memory else Path(file).expanduser().absolute()
        self.name = str(self._path or "in memory")
        self._host, self.in_memory = host, in_memory
        self._file: tuple[int, int] | None = None
        self.ready = False
        self._workers: dict[int, Worker] = {}
        self._connection: sa.Connection | None = None
        self._later: threading.Timer | None = None
        self._in_use = threading.RLock()
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(self._path or ":memory:")),
            poolclass=sa.StaticPool,
            pool_reset_on_return=None,
            connect_args={"check_same_thread": False, "timeout": _WRITE_WAIT},
        )
        sa.event.listen(self._engine, "connect", _set_pragmas)
        weakref.finalize(self, self._engine.dispose)
        with _creating:
            _databases.add(self)

    @cached_property
    def identity(self) -> str:
        return os.path.realpath(self._path) if self._path else f"memory {id(self._host or self)}"

    async def open(self) -> None:
        if self._path:
            with _creating, suppress(FileExistsError):  # Closing a file that is in use would drop SQLite's locks.
                self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                os.close(os.open(self.identity, os.O_CREAT | os.O_EXCL, 0o600))
        self._file = self._identify()
        left = self._path and self._host is None and Path(f"{self.identity}-wal").exists()
        if not await self.read(tables.is_current):
            async with exclusive(tables.migrate):
                await self.write(tables.migrate)
        await self.read(self._configure)
        if left:  # A process may have ended before it could wipe the log.
            await self.read(lambda connection: self.wipe_log(connection, 0))
        self.ready = True

    async def read(self, work: Callable[[sa.Connection], T]) -> T:
        if self._host is None:
            return await self._submit(work, writes=False)
        async with exclusive(self._host), self._host.connect() as connection:  # Its pool may share one connection.
            return await connection.run_sync(work)

    async def write(self, work: Callable[[sa.Connection], T]) -> T:
        """Writes that wait for the thread together share one commit. None returns before that is on the disk."""
        if self._host:
            return (await self.read(lambda connection: self._transact(connection, [work])))[0]
        return await self._submit(work, writes=True)

    async def rebuild(self, now: bool) -> None:
        """Rebuild the file if that is due, or in any case `now`. A host's database is spared."""
        if self._host is None and not await self.read(lambda connection: wiping.rebuild(connection, now=now)):
            logger.warning(
                "the session store could not be rebuilt, so erased data may stay in it until the next delete"
            )

    def wipe_log(self, connection: sa.Connection, milliseconds: int = _READER_WAIT) -> None:
        """Remove erased rows from the write-ahead log: now, or as soon as no reader needs it."""
        waiting = self._later is not None and self._later.is_alive()
        if not wiping.empty_log(connection, 0 if waiting else milliseconds) and not waiting:
            self._wipe_later()

    @asynccontextmanager
    async def try_lock(self, session: str) -> AsyncIterator[bool]:
        with file_locks.try_lock(f"{self.identity}-lock", session) if self._path else nullcontext(True) as taken:
            yield taken

    async def is_locked(self, session: str) -> bool:
        if self._path is None:
            return False
        async with exclusive((self.identity, session)):
            with file_locks.try_lock(f"{self.identity}-lock", session, to_look=True) as free:
                return not free

    async def aclose(self) -> None:
        if self.ready:
            self.ready = False
            with suppress(StoreError):
                await self._submit(_close, writes=False)

    def pause(self, until: ExitStack) -> None:
        """Wait for the transaction in progress, close the file, and begin no other. The next one opens it again."""
        until.enter_context(self._in_use)
        if self._path:  # A database in memory has no file or locks to share, and a child gets a copy of it.
            self._disconnect()

    def _submit(self, work: Callable[[sa.Connection], T], *, writes: bool) -> asyncio.Future[T]:
        if (process := os.getpid()) not in self._workers:  # A forked child has no thread of its parent's.
            self._workers.setdefault(process, Worker())
        job = Job(work, writes, asyncio.get_running_loop().create_future())
        self._workers[process].submit(job, self._perform)
        return job.waiter

    def _perform(self, jobs: Sequence[Job]) -> None:
        with self._in_use:
            for writes in (True, False):
                if alike := [job for job in jobs if job.writes is writes]:
                    self._together(alike)
            if any(job.work is _close for job in jobs):
                self._disconnect()

    def _together(self, jobs: Sequence[Job]) -> None:
        """If one is refused, each is tried alone. A write that the database fails is the failure of all."""
        works, writes = [job.work for job in jobs], jobs[0].writes
        try:
            results = self._connected(lambda it: self._transact(it, works) if writes else [work(it) for work in works])
        except BaseException as error:
            failed = writes and isinstance(getattr(error, "orig", error), sqlite3.OperationalError)
            for job in jobs:
                if failed or len(jobs) == 1:
                    job.error = error
                else:
                    self._together([job])
        else:
            for job, result in zip(jobs, results, strict=True):
                job.result = result

    def _transact(self, connection: sa.Connection, works: Sequence[Callable[[sa.Connection], T]]) -> list[T]:
        with connection.begin():
            if self._host:
                connection.exec_driver_sql("PRAGMA secure_delete = ON")
            if not getattr(connection.connection.driver_connection, "in_transaction", False):
                _BEGIN.run(connection, {})
            return [work(connection) for work in works]

    def _connected(self, work: Callable[[sa.Connection], T]) -> T:
        if self._identify() != self._file:  # SQLite would go on writing to a file that nobody can open again.
            self.ready = False
            self._disconnect()
            raise StoreError("the file was removed or replaced while it was in use")
        connection = self._connection = self._connection or self._engine.connect()
        try:
            return work(connection)
        finally:
            connection.rollback()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()
        self._engine.dispose()

    def _identify(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            if self._path:
                found = self._path.stat()
                return found.st_dev, found.st_ino
        return None

    def _configure(self, connection: sa.Connection) -> None:
        if self._host is None:
            wiping.insist(lambda: connection.exec_driver_sql("PRAGMA journal_mode = WAL").scalar() is not None)

    def _wipe_later(self) -> None:
        self._later = threading.Timer(_WIPE_AGAIN, self._wipe_again)
        self._later.daemon = True
        self._later.start()

    def _wipe_again(self) -> None:
        with self._in_use, suppress(StoreError, sa.exc.DBAPIError):
            self._later = None
            if not self._connected(lambda connection: wiping.empty_log(connection, 0)):
                self._wipe_later()
            if self._host or not self.ready:
                self._disconnect()


def _close(connection: sa.Connection) -> None:
    """The job after which the connection is closed."""


def _set_pragmas(connection: Any, record: Any) -> None:
    record.info[wiping.OWN_FILE] = True
    connection.executescript("PRAGMA secure_delete = ON; PRAGMA synchronous = FULL")


def _before_fork() -> None:
    """A child that uses or closes an inherited connection can damage the file, so it inherits none."""
    _creating.acquire()
    _paused.append(until := ExitStack())
    until.callback(_creating.release)
    for database in list(_databases):
        database.pause(until)


def _after_fork() -> None:
    _paused.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
