"""Erasing rows so that SQLite's files keep no trace of them, at the cost of those rows alone.

When a row is deleted or grows, SQLite moves its neighbours, and leaves copies of them that no later delete wipes.
So the tables of what was said are only added to, and an erased row is overwritten with a smaller one where it stands.
The file is rebuilt without such rows once they have left half of it unused.
"""

import time
from collections.abc import Callable

import sqlalchemy as sa

from kernel_app.store.tables import events, file_chunks, titles

OWN_FILE = "kernel_app_own_file"
"""Marks a connection to a file that is the store's to rebuild, as a host's database is not."""

_SMALL_FILE = 1000
"""The kilobytes that take no longer to rebuild than a few commits."""
_REBUILD_DUE = 2**30
_RETRY_WAIT = 5
_PAGE = 4096
_ERASED = ""


def remove(connection: sa.Connection, table: sa.Table, key: str) -> None:
    """Erase the rows of that session or file from a table whose columns are its key, a number and the data."""
    owner, number, data = table.columns
    if not connection.info.get(OWN_FILE):
        connection.execute(table.delete().where(owner == key))
        return
    in_page = sa.func.min(sa.func.length(data), _PAGE)  # The pages that hold the rest are free at once.
    if size := connection.scalar(sa.select(sa.func.sum(in_page + len(key))).where(owner == key)):
        last = connection.scalar(sa.select(sa.func.max(number)).where(owner == _ERASED)) or 0
        blank = {owner: _ERASED, number: number + last + 1, data: sa.text("' '")}
        connection.execute(table.update().where(owner == key).values(blank))
        _set_unused(connection, min(_unused(connection) + round(size / 1000), _REBUILD_DUE))


def rebuild(connection: sa.Connection, *, now: bool) -> bool:
    """Rebuild the file, if that is due or cheap, or in any case `now`. False if it could not be done."""
    run = connection.exec_driver_sql
    size = run("SELECT page_count * page_size / 1000 FROM pragma_page_count, pragma_page_size").scalar_one()
    if not now and size > _SMALL_FILE + 2 * _unused(connection):
        return True

    def attempt() -> bool:
        run("BEGIN IMMEDIATE")
        try:
            for table in (events, titles, file_chunks):
                connection.execute(table.delete().where(table.columns[0] == _ERASED))
            _set_unused(connection, _REBUILD_DUE)  # Rows have moved, so each delete tries again until it is rebuilt.
            connection.commit()
        finally:
            connection.rollback()
        run("VACUUM")
        _set_unused(connection, 0)
        return True

    return insist(attempt)


def empty_log(connection: sa.Connection, milliseconds: int) -> bool:
    """Empty the write-ahead log, which holds the pages as they were. False if a reader needs it for longer."""
    run = connection.exec_driver_sql
    usual = run("PRAGMA busy_timeout").scalar()
    run(f"PRAGMA busy_timeout = {milliseconds}")
    try:
        return not run("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
    except sa.exc.OperationalError:
        return False
    finally:
        run(f"PRAGMA busy_timeout = {usual}")


def insist(attempt: Callable[[], bool]) -> bool:
    """Repeat a statement for which SQLite does not wait when another connection is in the way."""
    deadline = time.monotonic() + _RETRY_WAIT
    while time.monotonic() < deadline:
        try:
            return attempt()
        except sa.exc.OperationalError as error:
            if "locked" not in str(error.orig):
                break
        time.sleep(0.01)
    return False


def _unused(connection: sa.Connection) -> int:
    """The kilobytes that erased rows have left. The number is kept in the file's header."""
    return int(connection.exec_driver_sql("PRAGMA user_version").scalar_one())


def _set_unused(connection: sa.Connection, kilobytes: int) -> None:
    connection.exec_driver_sql(f"PRAGMA user_version = {kilobytes}")
