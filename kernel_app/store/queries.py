"""What is read and written. Each function runs inside one transaction, the same on every database."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import sqlalchemy as sa

from kernel_app import events as ev
from kernel_app.errors import SessionChangedError, StoreError
from kernel_app.store import file_queries
from kernel_app.store.growth import EarlierValueNeeded, made_whole, rows_of
from kernel_app.store.tables import events, sessions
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


# Built once, since building a statement costs more than running it.
_INFO = sa.select(*(sessions.c[field.name] for field in fields(SessionInfo)))
_ADD_EVENTS = events.insert()
_ADVANCE = (
    sessions.update()
    .where(sessions.c.id == sa.bindparam("session"), sessions.c.last_seq == sa.bindparam("after"))
    .values(title=sa.func.coalesce(sa.func.nullif(sessions.c.title, ""), sa.bindparam("asked")))
    .values(owner=sa.func.coalesce(sa.bindparam("user", type_=sa.Text), sessions.c.owner))
)
_ERASED = (events.c.session == sa.bindparam("id")) & (events.c.seq == sa.bindparam("gone"))
_ERASE = events.delete().where(_ERASED)
# Deleting rows makes SQLite move their neighbours, and leaves copies of those in the file that no later delete wipes.
_BLANK = events.update().where(_ERASED).values(data=sa.text("printf('%*s', length(CAST(data AS BLOB)), '')"))
_LOAD = (
    sa.select(events.c.data)
    .where(events.c.session == sa.bindparam("session"), events.c.seq > sa.bindparam("after"))
    .order_by(events.c.seq)
)


def load(connection: sa.Connection, session: str, after: int) -> list[ev.Event]:
    rows = connection.scalars(_LOAD, {"session": session, "after": after}).all()
    try:
        return [*map(ev.event_from_dict, made_whole(json.loads(row) for row in rows if not row.isspace()))]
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
    advance = {
        "session": session,
        "after": after,
        "asked": well_formed(" ".join(asked[:_TITLE_LENGTH].replace("\0", " ").split())),
        "user": next((event.user for event in batch if isinstance(event, _NAME_USER) and event.user), None),
        "last_seq": last.seq,
        "team": team,
        "source": source,
        "updated": time.time(),
        "status": last.reason if isinstance(last, ev.RunEnded) else "unfinished",
    }
    if after == 0:
        create_if_new(connection, session, team, source, None)
    if not connection.execute(_ADVANCE, advance).rowcount:
        raise SessionChangedError(f'session "{session}" was changed or deleted by another process. Open it again.')
    connection.execute(
        _ADD_EVENTS, [{"session": session, "seq": it["seq"], "data": _encoded(it)} for it in rows_of(batch, state)]
    )
    if erase:
        erase_events(connection, session, erase)


def erase_events(connection: sa.Connection, session: str, seqs: Sequence[int]) -> None:
    statement = _BLANK if connection.dialect.name == "sqlite" else _ERASE
    connection.execute(statement, [{"id": session, "gone": seq} for seq in seqs])


def create_if_new(connection: sa.Connection, id: str, team: str, source: str, owner: str | None) -> None:
    if info(connection, id) is None:
        create(connection, id, team, source, owner)


def create(connection: sa.Connection, id: str, team: str, source: str, owner: str | None) -> SessionInfo:
    now = time.time()
    made = SessionInfo(id, team, source, owner, now, now, "new", "")
    try:
        connection.execute(
            sessions.insert(), {it.name: getattr(made, it.name) for it in fields(made)} | {"last_seq": 0}
        )
    except sa.exc.IntegrityError:
        raise SessionChangedError(f'session "{id}" already exists') from None
    return made


def delete(connection: sa.Connection, id: str) -> bool:
    found = connection.execute(sessions.delete().where(sessions.c.id == id)).rowcount
    connection.execute(events.delete().where(events.c.session == id))
    file_queries.release(connection, id)
    return bool(found)


def info(connection: sa.Connection, id: str) -> SessionInfo | None:
    row = connection.execute(_INFO.where(sessions.c.id == id)).first()
    return SessionInfo(*row) if row else None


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
    return well_formed(json.dumps(row, ensure_ascii=False, separators=(",", ":")))
