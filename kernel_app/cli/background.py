"""`kernel-app worker`, and the `--detach` that feeds it."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from kernel_app.cli import options
from kernel_app.cli.display import print_json, warn_if_dropped
from kernel_app.cli.terminal import note
from kernel_app.errors import KernelAppError, ResumeError, SessionBusyError, unknown
from kernel_app.events import RunEnded
from kernel_app.files import File
from kernel_app.run.pause import Decision

if TYPE_CHECKING:
    from temporalio.client import Client

    from kernel_app.session.session import Session

QUEUE = "kernel-app"
Detach = Annotated[bool, typer.Option("--detach", help="Leave the turn to a worker, and print the session's id.")]
Temporal = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Temporal's address. Else TEMPORAL_ADDRESS, or localhost:7233.")
]
Queue = Annotated[str, typer.Option(envvar="KERNEL_APP_QUEUE", help="Temporal's task queue. Use one for each store.")]


def worker(
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    store: options.Store = None,
    temporal: Temporal = None,
    queue: Queue = QUEUE,
    concurrency: Annotated[int, typer.Option(min=1, help="The most turns to run at once.")] = 20,
) -> None:
    """Run the turns that were sent with --detach, until stopped."""
    from kernel_app.background.jobs import connect
    from kernel_app.background.worker import Resumer
    from kernel_app.store.sql import SqlStore

    async def work() -> None:
        async with SqlStore(store) as sessions:
            await sessions.sessions(limit=1)  # A wrong URL should show now, not in every job.
            client, stopped = await connect(temporal), asyncio.Event()
            for stop in (signal.SIGINT, signal.SIGTERM):
                with suppress(NotImplementedError):  # On Windows, Ctrl-C cancels this task instead.
                    asyncio.get_running_loop().add_signal_handler(stop, stopped.set)
            try:
                async with Resumer(sessions, model, base_url, note).worker(client, queue, concurrency):
                    note(f'waiting for turns on queue "{queue}". Ctrl-C stops.')
                    await stopped.wait()
            except RuntimeError as error:
                raise KernelAppError(f"the worker failed: {error}") from error

    asyncio.run(work())


@dataclass(frozen=True)
class Detached:
    """Hands a session's run to the workers. Temporal is reached first, so that a failure there stores nothing."""

    session: Session
    temporal: str | None
    queue: str
    json: bool

    async def submit(self, message: str, question: str | None = None, by: str = "", files: Sequence[File] = ()) -> None:
        client = await self._connect()
        await self.session.refresh()
        if (earlier := self.session.events) and not (question or isinstance(earlier[-1], RunEnded)):
            raise SessionBusyError(
                f'session "{self.session.id}" is busy: its last turn has not ended. Wait, or use "sessions resume".'
            )
        run = await self.session.submit(message, files=files, question=question, by=by)
        await self._enqueue(client, run, {})
        for event in self.session.events:
            if event.run == run and (not earlier or (event.seq or 0) > (earlier[-1].seq or 0)):
                warn_if_dropped(event)
                if self.json:
                    await print_json(event)

    async def resume(self, decisions: Mapping[str, Decision]) -> None:
        await self.session.refresh()
        if not self.session.resumable:
            raise ResumeError(f'session "{self.session.id}" has no interrupted run to resume')
        waiting = [call.id for call in self.session.pending]
        if gone := next((id for id in decisions if id not in waiting), None):
            raise ResumeError(f'session "{self.session.id}" has {unknown("waiting call", gone, waiting)}')
        await self._enqueue(await self._connect(), self.session.events[-1].run, decisions)

    async def _connect(self) -> Client:
        from kernel_app.background.jobs import connect

        return await connect(self.temporal)

    async def _enqueue(self, client: Client, run: str, decisions: Mapping[str, Decision]) -> None:
        from kernel_app.background.jobs import Job, enqueue

        choice = self.session.team.model_choice or {}
        asked = choice if choice.get("given") else {}
        job = Job(self.session.id, run, asked.get("model"), asked.get("base_url"), dict(decisions))
        note(f"queued as workflow {await enqueue(client, self.queue, job)}")
        if not self.json:
            print(self.session.id)
