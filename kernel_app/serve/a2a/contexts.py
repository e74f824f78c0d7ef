"""Finding the sessions and runs that one caller's context and task ids stand for."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from urllib.parse import quote, unquote

from a2a.utils.errors import InvalidParamsError, TaskNotFoundError

from kernel_app import events as ev
from kernel_app.errors import SessionChangedError
from kernel_app.serve.a2a.tasks import Task
from kernel_app.serve.caller import Caller
from kernel_app.serve.service import Service
from kernel_app.store.sql import SessionInfo
from kernel_app.team.team import Team

MAX_ID_CHARS = 170


@dataclass(frozen=True, slots=True)
class Contexts:
    """A context's id is that of its session. One that the caller made up is put under a prefix of the caller's own,
    so that nobody can take another's id, or find out that it is in use."""

    service: Service
    team: Team
    caller: Caller

    async def find(self, context: str) -> SessionInfo | None:
        for id in (context, self._session_for(context)):
            info = await self.service.store.info(id)
            if info and (info.owner, info.team) == (self.caller.id, self.team.name):
                return info
        return None

    async def create(self, context: str, fresh: str) -> SessionInfo:
        """With no `context`, its id is `fresh`."""
        if len(quote(context, safe="")) > MAX_ID_CHARS:
            raise InvalidParamsError(f"A contextId is at most {MAX_ID_CHARS} characters, once it is escaped for a URL.")
        id = self._session_for(context) if context else fresh
        with suppress(SessionChangedError):  # Another request may have just made it.
            return await self.service.create(self.team, self.caller, id)
        return await self.service.find(id, self.caller)

    def id_of(self, info: SessionInfo) -> str:
        return unquote(info.id.removeprefix(self._prefix)) if info.id.startswith(self._prefix) else info.id

    async def tasks(self, info: SessionInfo) -> list[Task]:
        """Oldest first. A run may end while its log is read, and must not be taken for one that crashed."""
        session, running = await self.service.read(info), False
        if session.events and not isinstance(session.events[-1], ev.RunEnded):
            running = await self.service.is_busy(info.id)
            await session.refresh()
        if (turn := self.service.turns.get(info.id)) and turn.run and _has_ended(session.events, turn.after):
            await turn.ended.wait()  # Whoever reads the end may send the next message at once.
        runs = [list(events) for _, events in groupby(session.events, lambda it: it.run)]
        context = self.id_of(info)
        return [
            Task(info, session, context, it[0].run, [*it], is_last=it is runs[-1], running=running and it is runs[-1])
            for it in runs
        ]

    async def task(self, id: str) -> Task:
        info = await self.find(id.partition(".")[2])
        return task_among(await self.tasks(info) if info else (), id)

    def _session_for(self, context: str) -> str:
        return self._prefix + quote(context, safe="")

    @property
    def _prefix(self) -> str:
        return f"a2a-{hashlib.sha256(repr((self.caller.id, self.team.name)).encode()).hexdigest()[:20]}-"


def task_among(tasks: Sequence[Task], id: str) -> Task:
    """Another caller's task is answered like one that does not exist."""
    for task in tasks:
        if task.run == id.partition(".")[0]:
            return task
    raise TaskNotFoundError(f'There is no task "{id[:200]}".')


def _has_ended(events: Sequence[ev.Event], after: int) -> bool:
    return bool(events) and isinstance(events[-1], ev.RunEnded) and (events[-1].seq or 0) > after
