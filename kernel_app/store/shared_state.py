"""Reading and writing the state that sessions share. Each function runs inside one transaction."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import sqlalchemy as sa

from kernel_app.log.shared import EVERYONE, SharedWrite
from kernel_app.log.state import Stored, decoded
from kernel_app.store.tables import shared

_DELETED = ""
_READ = sa.select(shared.c.key, shared.c.value).where(
    shared.c.team == sa.bindparam("team"), shared.c.owner.in_([EVERYONE, sa.bindparam("user")])
)


def read(connection: sa.Connection, team: str, user: str | None) -> dict[str, Stored]:
    rows = connection.execute(_READ, {"team": team, "user": user or EVERYONE})
    return {key: value.encode() or None for key, value in rows}


def write(connection: sa.Connection, team: str, writes: Sequence[SharedWrite]) -> None:
    """Each row is locked before it is read. All writers lock in one order, so that none waits for another for ever."""
    insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert
    for it in sorted(writes, key=lambda it: (it.user, it.key)):
        row = {"owner": it.user, "team": team, "key": it.key}
        first = (it.onto(None, known=False) or b"").decode()
        if not connection.execute(insert(shared).values(**row, value=first).on_conflict_do_nothing()).rowcount:
            current = connection.execute(sa.select(shared.c.value).filter_by(**row).with_for_update()).scalar_one()
            value = it.onto(current.encode() or None, known=True)
            connection.execute(shared.update().filter_by(**row).values(value=value.decode() if value else _DELETED))


def of_user(connection: sa.Connection, user: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    rows = connection.execute(shared.select().where(shared.c.owner == user, shared.c.value != _DELETED))
    for row in rows:
        found.setdefault(row.team, {})[row.key] = decoded(row.value.encode())
    return found


def erase(connection: sa.Connection, user: str) -> None:
    connection.execute(shared.delete().where(shared.c.owner == user))
