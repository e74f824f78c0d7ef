"""Sessions that are made for a remote caller: forks, and those that a refused request must not leave behind."""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from kernel_app.errors import KernelAppError, SessionBusyError, StoreError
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


@asynccontextmanager
async def removed_if_unused(id: str, store: SqlStore, *, made: bool, after: int = 0) -> AsyncIterator[None]:
    """If the block fails with nothing logged `after` that `seq`, a session that was `made` for it is deleted."""
    try:
        yield
    except Exception as error:
        if made and getattr(error, "code", "") != SessionBusyError.code:  # Then another request is using it.
            with suppress(KernelAppError):
                if not await store.load(id, after):
                    await store.delete(id)
        raise


def last_seq(session: Session) -> int:
    return (events[-1].seq or 0) if (events := session.events) else 0
