"""`retry`: playing a failed turn again, with all that had succeeded in it taken from the log."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field

from kernel_app import events as ev
from kernel_app.errors import ConfigError, KernelAppError, StoreError
from kernel_app.log.journal import Journal
from kernel_app.run.place import Place
from kernel_app.run.scope import Speaker

T = TypeVar("T")

_LONGEST_WAIT = 60
_LASTING = ("outcome_unknown", "no_key", "key_refused", "context_length", "exhausted", "state_conflict")
"""The codes of failures that the same turn would meet again."""


class Retry(BaseModel):
    """A failed agent takes its turn up to `times` more. It waits `backoff` seconds, doubling each time."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    times: int = Field(ge=0, le=100)
    backoff: float = Field(default=0.5, ge=0)


async def with_retries(above: Place, agent: Speaker, take: Callable[[Place], Awaitable[T]]) -> T:
    """Each try starts from the conversation and state as they were, so it has a fork of them."""
    place, policy = above.fork(agent.name, agent), agent.retry
    policy = policy if isinstance(policy, Retry) else Retry(times=policy)
    used = above.scope.journal.retries.get(place.path, 0)
    while True:
        try:
            turn = await take(place)
            break
        except KernelAppError as error:
            if used >= policy.times or isinstance(error, ConfigError | StoreError) or error.code in _LASTING:
                raise
            wait = min(policy.backoff * 2**used, _LONGEST_WAIT) * random.uniform(0.75, 1)
            used += 1
            retried = ev.Retried(agent.name, used, str(error), error.code, round(wait, 3))
        await place.commit(retried)
        await asyncio.sleep(wait)
        so_far, place = place.branch.events, above.fork(agent.name, agent)
        place.branch.events, place.scope = so_far, replace(above.scope, journal=Journal(so_far))
    above.branch.transcript.join(place.events_in_branch())
    await above.emit(*above.branch.values.join((place.branch.start, place.branch.events)))
    return turn
