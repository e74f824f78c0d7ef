"""What is put on Temporal's queue: the name of a stored run, without its messages."""

import uuid
from dataclasses import dataclass, field
from datetime import timedelta

from kernel_app.errors import ConfigError, KernelAppError, needs_extra
from kernel_app.run.pause import Decision

with needs_extra("temporal", "background work"):
    from temporalio import workflow
    from temporalio.client import Client
    from temporalio.common import RetryPolicy
    from temporalio.envconfig import ClientConfig
    from temporalio.service import RPCError

ACTIVITY = "kernel_app.resume"
ATTEMPTS = 10
HEARTBEAT_TIMEOUT = 10


@dataclass(frozen=True)
class Job:
    """`model` and `base_url` are what the sender asked for. A worker that was set up with others refuses the job."""

    session: str
    run: str
    model: str | None = None
    base_url: str | None = None
    decisions: dict[str, Decision] = field(default_factory=dict)


@workflow.defn(name="kernel_app.turn", sandboxed=False)
class TurnWorkflow:
    @workflow.run
    async def run(self, job: Job) -> str:
        """Returns the reason for which the run ended."""
        reason: str = await workflow.execute_activity(
            ACTIVITY,
            job,
            start_to_close_timeout=timedelta(days=30),  # The team's own limit of seconds ends a run.
            heartbeat_timeout=timedelta(seconds=HEARTBEAT_TIMEOUT),
            retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=1), maximum_attempts=ATTEMPTS),
        )
        return reason


async def connect(address: str | None) -> Client:
    """Temporal's own `TEMPORAL_*` variables and profile give the rest: namespace, TLS and API key."""
    try:
        settings = ClientConfig.load_client_connect_config()
        address = settings["target_host"] = address or settings.get("target_host") or "localhost:7233"
        return await Client.connect(**settings)
    except ValueError as error:
        raise ConfigError(f"Temporal's address or settings are wrong: {error}") from error
    except RuntimeError as error:
        raise KernelAppError(f"cannot connect to Temporal at {address}: {error}") from error


async def enqueue(client: Client, queue: str, job: Job) -> str:
    """Returns the workflow's id."""
    id = f"{job.session}/{job.run}/{uuid.uuid4().hex[:8]}"
    try:
        await client.start_workflow(TurnWorkflow.run, job, id=id, task_queue=queue)
    except RPCError as error:
        raise KernelAppError(
            f'Temporal did not take the turn, which waits in session "{job.session}": {error}'
        ) from error
    return id
