"""Executing jobs. Every attempt, the first or a retry, resumes the stored run."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from kernel_app.background.jobs import ACTIVITY, HEARTBEAT_TIMEOUT, Job, TurnWorkflow
from kernel_app.errors import KernelAppError, ModelError, SessionBusyError, StoreError
from kernel_app.events import RunEnded
from kernel_app.store.sql import SqlStore
from kernel_app.teamfile.stored import team_for

logger = logging.getLogger("kernel_app")

_BEAT = HEARTBEAT_TIMEOUT / 5


@dataclass(frozen=True)
class Resumer:
    store: SqlStore
    model: str | None = None
    base_url: str | None = None
    report: Callable[[str], None] = logger.info

    def worker(self, client: Client, queue: str, concurrency: int = 20) -> Worker:
        return Worker(
            client,
            task_queue=queue,
            workflows=[TurnWorkflow],
            activities=[self.resume],
            max_concurrent_activities=concurrency,
            max_heartbeat_throttle_interval=timedelta(seconds=_BEAT),
            graceful_shutdown_timeout=timedelta(seconds=10),
            max_cached_workflows=0,  # Or else a dead worker's workflows would wait for it a while.
        )

    @activity.defn(name=ACTIVITY)
    async def resume(self, job: Job) -> str:
        beating = asyncio.create_task(_beat())
        try:
            reason = await self._resume(job)
        except KernelAppError as error:
            logger.warning('session "%s", attempt %d: %s', job.session, activity.info().attempt, error)
            raise ApplicationError(str(error), type=type(error).__name__, non_retryable=not _passing(error)) from None
        finally:
            beating.cancel()
        self.report(f'session "{job.session}": {reason}')
        return reason

    async def _resume(self, job: Job) -> str:
        async with await team_for(
            self.store, job.session, None, job.model or self.model, job.base_url or self.base_url
        ) as team:
            session = team.session(job.session, store=self.store)
            await session.refresh()
            last = next((event for event in reversed(session.events) if event.run == job.run), None)
            if isinstance(last, RunEnded) and not last.resumable:  # An earlier attempt died just before saying so.
                return last.reason
            decisions = {call.id: job.decisions[call.id] for call in session.pending if call.id in job.decisions}
            return (await session.resume(decisions, run_id=job.run)).reason


def _passing(error: KernelAppError) -> bool:
    """True if trying again may help."""
    if isinstance(error, ModelError):
        return error.status is None or not 400 <= error.status < 500 or error.status in (408, 409, 429)
    return isinstance(error, StoreError | SessionBusyError)


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(_BEAT)
