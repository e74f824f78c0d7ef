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
from kernel_app.errors import ConfigError, KernelAppError, ModelError, SessionBusyError, StoreError
from kernel_app.events import RunEnded
from kernel_app.models.failures import is_outage
from kernel_app.store.sql import SqlStore
from kernel_app.store.teams import team_for
from kernel_app.team.team import Team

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
        async with await team_for(self.store, job.session, None, self.model, self.base_url, own_model=False) as team:
            _check_model(job, team)
            session = team.session(job.session, store=self.store)
            await session.refresh()
            last = next((event for event in reversed(session.events) if event.run == job.run), None)
            if isinstance(last, RunEnded) and not last.resumable:  # An earlier attempt died just before saying so.
                return last.reason
            decisions = {call.id: job.decisions[call.id] for call in session.pending if call.id in job.decisions}
            return (await session.resume(decisions, run_id=job.run)).reason


def _check_model(job: Job, team: Team) -> None:
    """Whoever can reach the queue must not choose where a worker's keys, or a conversation, are sent."""
    if job.model or job.base_url:
        own = team.model()
        names = (None, own.ai_model_id, (team.model_choice or {}).get("model"))
        if job.model not in names or (job.base_url or "").rstrip("/") not in ("", own.service_url()):
            raise ConfigError("the turn asks for a --model or --base-url that this worker was not started with")


def _passing(error: KernelAppError) -> bool:
    """True if trying again may help."""
    if isinstance(error, ModelError):
        return is_outage(error) or error.code == "no_usable_reply"
    return isinstance(error, StoreError | SessionBusyError)


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(_BEAT)
