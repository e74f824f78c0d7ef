"""The statements that every turn runs."""

import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

Parameters = Mapping[str, Any]


class Statement:
    """SQL that is the same on every database. Python's SQLite gets it directly, at a tenth of SQLAlchemy's cost."""

    def __init__(self, sql: str) -> None:
        self._sql, self._clause = sql, sa.text(sql)

    def run(self, connection: sa.Connection, parameters: Parameters) -> int:
        """Returns the number of rows that it changed."""
        return int(self._executed(connection, parameters).rowcount)

    def run_for_each(self, connection: sa.Connection, rows: Sequence[Parameters]) -> None:
        if driver := _direct(connection):
            driver.executemany(self._sql, rows)
        else:
            connection.execute(self._clause, rows)

    def rows(self, connection: sa.Connection, parameters: Parameters) -> Sequence[Sequence[Any]]:
        found: Sequence[Sequence[Any]] = self._executed(connection, parameters).fetchall()
        return found

    def _executed(self, connection: sa.Connection, parameters: Parameters) -> Any:
        if driver := _direct(connection):
            return driver.execute(self._sql, parameters)
        return connection.execute(self._clause, parameters)


def _direct(connection: sa.Connection) -> sqlite3.Connection | None:
    driver: object = connection.connection.dbapi_connection
    return driver if isinstance(driver, sqlite3.Connection) else None
