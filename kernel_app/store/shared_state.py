"""Reading and writing the state that sessions share. Each function runs inside one transaction."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from kernel_app.errors import SessionChangedError
from kernel_app.log.shared import EVERYONE, SharedWrite
from kernel_app.log.state import Stored, decoded
from kernel_app.store.statement import Statement
from kernel_app.store.tables import shared

_DELETED = ""
_READ = Statement(f"SELECT key, value FROM {shared.name} WHERE team = :team AND owner IN (:everyone, :user)")
_ROW = "owner = :owner AND team = :team AND key = :key"
# Where the row exists, this locks it and leaves it as it is.
_ADD = Statement(
    f"INSERT INTO {shared.name} (owner, team, key, value) VALUES (:owner, :team, :key, :value)"
    " ON CONFLICT (owner, team, key) DO UPDATE SET value = excluded.value WHERE 1 = 0"
)
_GET = Statement(f"SELECT value FROM {shared.name} WHERE {_ROW}")
_KEEP = Statement(f"UPDATE {shared.name} SET value = value WHERE {_ROW}")
_SET = Statement(f"UPDATE {shared.name} SET value = :value WHERE {_ROW}")


def read(connection: sa.Connection, team: str, user: str | None) -> dict[str, Stored]:
    rows = _READ.rows(connection, {"team": team, "everyone": EVERYONE, "user": user or EVERYONE})
    return {key: value.encode() or None for key, value in rows}


def write(connection: sa.Connection, team: str, writes: Sequence[SharedWrite]) -> None:
    """Each row is locked before it is read. All writers lock in one order, so that none waits for another for ever."""
    for it in sorted(writes, key=lambda it: (it.user, it.key)):
        row = {"owner": it.user, "team": team, "key": it.key}
        if it.copied:
            if not _KEEP.run(connection, row):
                raise SessionChangedError("this user's data was erased as the run began. Send the message again.")
            continue
        first = (it.onto(None, known=False) or b"").decode()
        if not _ADD.run(connection, row | {"value": first}):
            [[current]] = _GET.rows(connection, row)
            value = it.onto(current.encode() or None, known=True)
            _SET.run(connection, row | {"value": value.decode() if value else _DELETED})


def of_user(connection: sa.Connection, user: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    rows = connection.execute(shared.select().where(shared.c.owner == user, shared.c.value != _DELETED))
    for row in rows:
        found.setdefault(row.team, {})[row.key] = decoded(row.value.encode())
    return found


def erase(connection: sa.Connection, user: str) -> dict[str, dict[str, Any]]:
    """Returns what was there."""
    found, theirs = of_user(connection, user), shared.c.owner == user
    connection.execute(sa.select(shared.c.key).where(theirs).order_by(shared.c.key).with_for_update()).all()
    connection.execute(shared.delete().where(theirs))
    return found
