"""The one fan-out: branches that run at once, each on a fork, and are joined in the order given."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from kernel_app import events as ev
from kernel_app.errors import ConfigError, KernelAppError
from kernel_app.log.paths import BRANCH
from kernel_app.log.state import encoded
from kernel_app.run.pause import together
from kernel_app.run.place import Place
from kernel_app.run.scope import Speaker
from kernel_app.run.steps import ENDS_RUN
from kernel_app.run.turn import Turn, speak_apart
from kernel_app.values import as_text

MAX_ITEMS = 10_000
_JOIN = ev.Key(1, "join", lane="join")


class Job(NamedTuple):
    label: str
    """What an error calls the branch."""
    work: Callable[[Place], Awaitable[Turn]]


async def fan_out(
    place: Place, jobs: Sequence[Job], concurrency: int, check: Callable[[Sequence[Place]], object] = len
) -> list[Turn]:
    """A failure lets the others finish. `check` sees the finished branches before they are joined."""
    slots, branches = asyncio.Semaphore(concurrency), list[Place]()

    async def run(number: int, job: Job) -> Turn:
        async with slots:
            branches.append(branch := place.fork(f"{BRANCH}{number}"))  # Slots are given in the order of asking.
            try:
                return await job.work(branch)
            except KernelAppError as error:
                error.args = (f'{job.label} of "{place.agent.name}": {error.args[0]}',)
                raise

    try:
        turns = await together([run(number, job) for number, job in enumerate(jobs, 1)])
    except ENDS_RUN:
        raise
    except Exception:  # Code above may go on from it, with what the branches did.
        await _join(place, branches)
        raise
    check(branches)
    await _join(place, branches)
    return turns


async def _join(place: Place, branches: Sequence[Place]) -> None:
    """Logs the keys that several branches wrote, unless an earlier attempt did so after the last of their events."""
    raced: dict[str, ev.StateChanged] = {}
    for branch in branches:
        place.branch.transcript.join(branch.events_in_branch())
        raced |= {it.key: it for it in place.branch.values.join(branch.branch.start, branch.branch.events)}
    logged = place.scope.journal.steps(place.path).get(_JOIN.id)
    latest = max((it.branch.events[-1].seq or 0 for it in branches if it.branch.events), default=0)
    if not (logged and (logged.changes[-1].seq or 0) > latest):
        place.queue([*raced.values()], _JOIN, anew=True)
        await place.commit()


async def map_over(place: Place, agent: Speaker, items: Sequence[Any], key: str, concurrency: int) -> list[Turn]:
    """Each item, which is JSON data, is the agent's whole request, and is in its state under `key`."""
    if len(items) > MAX_ITEMS:
        raise ConfigError(f'"{place.agent.name}" has more items to map than the limit of {MAX_ITEMS:,}')

    def one(item: Any, branch: Place) -> Awaitable[Turn]:
        branch.branch.start_from(key, encoded(item), alone=True)
        return speak_apart(branch, agent, [as_text(item)])

    return await fan_out(place, [Job(f"item {n}", partial(one, it)) for n, it in enumerate(items, 1)], concurrency)
