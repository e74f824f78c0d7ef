"""Forking a session for a remote caller."""

import uuid
from contextlib import suppress

from kernel_app.errors import StoreError
from kernel_app.session.session import Session
from kernel_app.store.sql import SqlStore


async def owned_fork(
    session: Session, before: str | None, store: SqlStore, owner: str, *, through: int | None = None
) -> Session:
    """A fork of a session that has been read. It is its owner's from the moment that it exists."""
    info = await store.create(uuid.uuid4().hex[:16], team=session.team.name, source=session.team.source, owner=owner)
    try:
        return await session.fork(before, id=info.id, through=through)
    except Exception:
        with suppress(StoreError):
            await store.delete(info.id)
        raise
