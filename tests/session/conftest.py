import copy
from contextlib import nullcontext

import pytest

from kernel_app import events, tool


class ListStore:
    """Keeps what it held after each commit, which is what a crash at that moment would leave."""

    def __init__(self, stored=()):
        self.events = list(stored)
        self.snapshots = []

    def lock(self, session):
        return nullcontext()

    async def load(self, session, after=0):
        return [events.event_from_dict(copy.deepcopy(it)) for it in self.events if it["seq"] > after]

    async def append(self, session, new, *, team, source, erase=()):
        added = [copy.deepcopy(it.to_dict()) for it in new]
        self.events = [it for it in self.events if it["seq"] not in erase] + added
        self.snapshots.append(self.events)

    def crashed_after(self, holds):
        """The store as it was right after the first commit of such an event."""
        return ListStore(next(kept for kept in self.snapshots if any(map(holds, kept))))


@pytest.fixture
def list_store():
    return ListStore


@pytest.fixture
def effects():
    return []


@pytest.fixture
def publisher(chat_agent, effects):
    """An agent whose one call waits for approval."""

    @tool(approval=True)
    def publish() -> str:
        effects.append("publish")
        return "published"

    return chat_agent("Publisher", plugins=[publish])
