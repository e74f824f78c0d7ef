"""Forking a session for a remote caller."""

import uuid
from contextlib import suppress

from kernel_app import events as ev
from kernel_app.errors import ConfigError, ResumeError, StoreError
from kernel_app.log.runs import open_calls
from kernel_app.session.session import Session
from kernel_app.store.sql import SqlStore


async def owned_fork(session: Session, before: str | None, store: SqlStore, owner: str) -> Session:
    """A fork of a session that has been read. It is its owner's from the moment that it exists."""
    if before is not None and all(event.run != before for event in session.events):
        raise ConfigError(f'the session has no run "{before[:100]}"', code="unknown_run")
    if before is None and any(isinstance(it, ev.ApprovalDecided) and it.approved for it in open_calls(session.events)):
        raise ResumeError(  # Each copy could finish it, on the one approval.
            "a call was approved and has not finished. Let it finish, or fork before its run."
        )
    info = await store.create(uuid.uuid4().hex[:16], team=session.team.name, source=session.team.source, owner=owner)
    try:
        return await session.fork(before, id=info.id)
    except Exception:
        with suppress(StoreError):
            await store.delete(info.id)
        raise
