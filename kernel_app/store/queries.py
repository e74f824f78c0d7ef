"""What is read and written. Each function runs inside one transaction, the same on every database."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json, to_json

from kernel_app import events as ev
from kernel_app.errors import SessionChangedError, StoreError
from kernel_app.store import file_queries, wiping
from kernel_app.store.growth import EarlierValueNeeded, made_whole, rows_of
from kernel_app.store.statement import Statement
from kernel_app.store.tables import events, sessions, titles
from kernel_app.values import well_formed

_TITLE_LENGTH = 120
_NAME_USER = (ev.UserMessage, ev.RunEnded)


@dataclass(frozen=True, slots=True)
class SessionInfo:
    """A stored session, without its events. Times are in seconds since 1970.

    `status` is the reason for which its last run ended, `unfinished` if that run has no end (it is running, queued
    or crashed), or `new` if there is no run. `title` is the start of its first message.
    """

    id: str
    team: str
    source: str
    owner: str | None
    created: float
    updated: float
    status: str
    title: str


@dataclass(frozen=True, slots=True)
class UserData:
    """All that a store holds about one user: their sessions, and their `user:` state by the name of each team."""

    sessions: list[SessionInfo]
    state: dict[str, dict[str, Any]]


_TITLE = sa.select(titles.c.title).where(titles.c.session == sessions.c.id).scalar_subquery()
INFO_COLUMNS = (
    *(sessions.c[field.name] for field in fields(SessionInfo) if field.name != "title"),
    sa.func.coalesce(_TITLE, sa.text("''")),
)
_INFO = sa.select(*INFO_COLUMNS)
_ONE = Statement(f"{_INFO} WHERE id = :id")
_CREATE = Statement(
    f"INSERT INTO {sessions.name} (id, team, source, owner, created, updated, status, last_seq)"
    " VALUES (:id, :team, :source, :owner, :now, :now, :status, :last_seq) ON CONFLICT DO NOTHING"
)
_ADVANCE = Statement(
    f"UPDATE {sessions.name} SET last_seq = :last_seq, team = :team, source = :source, updated = :now,"
    " status = :status WHERE id = :id AND last_seq = :after"
)
_SET_TITLE = Statement(f"INSERT INTO {titles.name} VALUES (:id, 0, :title) ON CONFLICT DO NOTHING")
_SET_OWNER = Statement(f"UPDATE {sessions.name} SET owner = :owner WHERE id = :id")
_ADD_EVENT = Statement(f"INSERT INTO {events.name} (session, seq, data) VALUES (:id, :seq, :data)")
_LOAD = Statement(f"SELECT data FROM {events.name} WHERE session = :id AND seq > :after ORDER BY seq")
_ERASED = (events.c.session == sa.bindparam("id")) & (events.c.seq == sa.bindparam("gone"))
_ERASE = events.delete().where(_ERASED)
# In SQLite a row is overwritten where it stands, for the reason that `wiping` gives.
_BLANK = events.update().where(_ERASED).values(data=sa.text("printf('%*s', length(CAST(data AS BLOB)), '')"))


def load(connection: sa.Connection, session: str, after: int) -> list[ev.Event]:
    rows = _LOAD.rows(connection, {"id": session, "after": after})
    try:
        return [*map(ev.event_from_dict, made_whole(_decoded(row) for (row,) in rows if not row.isspace()))]
    except EarlierValueNeeded as error:
        if after:
            return [event for event in load(connection, session, 0) if (event.seq or 0) > after]
        raise StoreError(f'session "{session}" has lost the first value of the state key "{error}"') from None
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(f'session "{session}" holds a damaged event ({type(error).__name__}: {error})') from error


def append(
    connection: sa.Connection,
    session: str,
    batch: Sequence[ev.Event],
    team: str,
    source: str,
    erase: Sequence[int],
    state: Mapping[str, bytes],
) -> None:
    last, after = batch[-1], (batch[0].seq or 0) - 1
    asked = next((_title(event) for event in batch if isinstance(event, ev.UserMessage)), "")
    row = {
        "id": session,
        "after": after,
        "title": asked and well_formed(" ".join(asked[:_TITLE_LENGTH].replace("\0", " ").split())),
        "owner": next((event.user for event in batch if isinstance(event, _NAME_USER) and event.user), None),
        "last_seq": last.seq,
        "team": team,
        "source": source,
        "now": time.time(),
        "status": last.reason if isinstance(last, ev.RunEnded) else "unfinished",
    }
    if after or not _CREATE.run(connection, row):
        if not _ADVANCE.run(connection, row):
            raise SessionChangedError(f'session "{session}" was changed or deleted by another process. Open it again.')
        if row["owner"]:
            _SET_OWNER.run(connection, row)
    if row["title"]:
        _SET_TITLE.run(connection, row)
    added = [{"id": session, "seq": it["seq"], "data": _encoded(it)} for it in rows_of(batch, state)]
    _ADD_EVENT.run_for_each(connection, added)
    if erase:
        erase_events(connection, session, erase)


def erase_events(connection: sa.Connection, session: str, seqs: Sequence[int]) -> None:
    statement = _BLANK if connection.dialect.name == "sqlite" else _ERASE
    connection.execute(statement, [{"id": session, "gone": seq} for seq in seqs])


def create(connection: sa.Connection, id: str, team: str, source: str, owner: str | None) -> SessionInfo | None:
    """None if the id is in use."""
    row = {"id": id, "team": team, "source": source, "owner": owner, "status": "new", "last_seq": 0}
    made = _CREATE.run(connection, row | {"now": (now := time.time())})
    return SessionInfo(id, team, source, owner, now, now, "new", "") if made else None


def delete(connection: sa.Connection, id: str) -> bool:
    if not connection.execute(sessions.delete().where(sessions.c.id == id)).rowcount:
        return False
    wiping.remove(connection, events, id)
    wiping.remove(connection, titles, id)
    file_queries.release(connection, id)
    return True


def info(connection: sa.Connection, id: str) -> SessionInfo | None:
    return next((SessionInfo(*row) for row in _ONE.rows(connection, {"id": id})), None)


def latest(
    connection: sa.Connection,
    owner: str | None,
    team: str | None,
    limit: int | None,
    offset: int,
    status: Sequence[str],
) -> list[SessionInfo]:
    query = _INFO.filter_by(**{name: it for name, it in {"owner": owner, "team": team}.items() if it is not None})
    query = query.where(sessions.c.status.in_(status)) if status else query
    query = query.order_by(sessions.c.updated.desc(), sessions.c.id).limit(limit).offset(offset)
    return [SessionInfo(*row) for row in connection.execute(query)]


def _title(message: ev.UserMessage) -> str:
    return message.text or ", ".join(it.name for it in message.files or ())


def _encoded(row: dict[str, Any]) -> str:
    try:
        return to_json(row).decode()
    except ValueError:  # It holds a lone surrogate.
        return well_formed(json.dumps(row, ensure_ascii=False, separators=(",", ":")))


def _decoded(row: str) -> Any:
    try:
        return from_json(row)
    except ValueError:  # It is nested too deeply for the faster reader, or is damaged.
        return json.loads(row)
