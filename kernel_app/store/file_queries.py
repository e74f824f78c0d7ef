"""Files' bytes: kept once under their SHA-256, in chunks, for as long as any session has them."""

from collections.abc import Iterable, Mapping, Sequence

import sqlalchemy as sa

from kernel_app.errors import StoreError
from kernel_app.store import wiping
from kernel_app.store.tables import file_chunks, session_files

_CHUNK = 250_000
_LOCK = sa.text("SELECT pg_advisory_xact_lock(hashtextextended(concat('kernel_app file:', CAST(:id AS text)), 0))")


def save(connection: sa.Connection, session: str, files: Mapping[str, bytes]) -> None:
    for id in _locked(connection, files):
        if not _is_held(connection, id):
            for number, start in enumerate(range(0, len(files[id]) or 1, _CHUNK)):
                chunk = {"file": id, "number": number, "data": files[id][start : start + _CHUNK]}
                connection.execute(file_chunks.insert(), chunk)
        _link(connection, session, id)


def share(connection: sa.Connection, session: str, origin: str, ids: Sequence[str]) -> None:
    for id in _locked(connection, ids):
        if not _is_held(connection, id, origin):
            raise StoreError(f'session "{origin}" no longer has its files')
        _link(connection, session, id)


def read(connection: sa.Connection, session: str, id: str, limit: int | None) -> bytes | None:
    own = (session_files.c.session == session) & (session_files.c.file == file_chunks.c.file)
    query = sa.select(file_chunks.c.data).where(file_chunks.c.file == id, own).order_by(file_chunks.c.number)
    chunks = connection.scalars(query if limit is None else query.where(file_chunks.c.number <= limit // _CHUNK)).all()
    return b"".join(chunks)[:limit] if chunks else None


def release(connection: sa.Connection, session: str) -> None:
    """Take its files from a session, and erase those that no other has."""
    own = session_files.c.session == session
    ids = _locked(connection, connection.scalars(sa.select(session_files.c.file).where(own)).all())
    connection.execute(session_files.delete().where(own))
    for id in ids:
        if not _is_held(connection, id):
            wiping.remove(connection, file_chunks, id)


def _locked(connection: sa.Connection, ids: Iterable[str]) -> list[str]:
    """So that nobody erases a file that another is just taking. SQLite has one writer at a time anyway."""
    in_order = sorted(ids)
    for id in in_order if connection.dialect.name == "postgresql" else ():
        connection.execute(_LOCK, {"id": id})
    return in_order


def _is_held(connection: sa.Connection, id: str, session: str | None = None) -> bool:
    query = sa.select(session_files.c.session).where(session_files.c.file == id).limit(1)
    return bool(connection.scalar(query if session is None else query.where(session_files.c.session == session)))


def _link(connection: sa.Connection, session: str, id: str) -> None:
    if not _is_held(connection, id, session):
        connection.execute(session_files.insert(), {"session": session, "file": id})
