"""The one fan-out: branches that run at once, each on a fork, and are joined in the order given."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from kernel_app import events as ev
from kernel_app.errors import ConfigError, KernelAppError, ResumeError, StoreError
from kernel_app.log.paths import BRANCH
from kernel_app.log.state import encoded
from kernel_app.run.limits import Stop
from kernel_app.run.pause import Pause, together
from kernel_app.run.place import Place
from kernel_app.run.scope import Speaker
from kernel_app.run.turn import Turn, speak_apart
from kernel_app.values import as_text

MAX_ITEMS = 10_000
_JOIN = ev.Key(1, "join", lane="join")


class Job(NamedTuple):
    label: str
    """What an error calls the branch."""
    work: Callable[[Place], Awaitable[Turn]]


async def fan_out(
    place: Place, jobs: Sequence[Job], concurrency: int, check: Callable[[Sequence[Place]], object] | None = None
) -> list[Turn]:
    """A failure or a pause lets the others finish. `check` sees the finished branches before they are joined."""
    slots, begun = asyncio.Semaphore(concurrency), dict[int, Place]()

    async def run(number: int, job: Job) -> Turn:
        async with slots:
            begun[number] = place.fork(f"{BRANCH}{number}")  # Slots are given in the order of asking.
            try:
                turn = await job.work(begun[number])
            except KernelAppError as error:
                error.args = (f'{job.label} of "{place.agent.name}": {error.args[0]}',)
                await _log_failure(begun[number], error)
                raise
            begun[number] = begun[number] if check else _ended(begun[number], place)
            return turn

    try:
        turns = await together([run(number, job) for number, job in enumerate(jobs, 1)])
    except (ResumeError, StoreError):
        raise
    except (Exception, Stop, asyncio.CancelledError):  # Code above, or the next run, may go on from what they did.
        await _join(place, list(_with_work(place, begun, len(jobs))))
        raise
    branches = list(begun.values())
    if check:
        check(branches)
    if conflicts := await _join(place, branches):
        raise conflicts[0]
    return turns


def _ended(branch: Place, above: Place) -> Place:
    """All that the join needs of a branch. Kept whole, a long map's would slow every garbage collection."""
    own = branch.branch
    return replace(branch, branch=replace(own, transcript=above.branch.transcript, values=own.start))


async def _log_failure(branch: Place, error: KernelAppError) -> None:
    """The run may go on for long, so a reader is told now. A failure that a resume only meets again is no news."""
    last = branch.branch.events[-1] if branch.branch.events else None
    known = isinstance(last, ev.BranchFailed) and (last.seq or 0) > branch.scope.journal.failed_at
    if not (known or isinstance(error, ResumeError | StoreError)):
        await branch.commit(ev.BranchFailed(error.agent or branch.agent.name, error.code))


def _with_work(place: Place, begun: Mapping[int, Place], count: int) -> Iterator[Place]:
    """The branches that have begun, in this attempt or an earlier one."""
    for number in range(1, count + 1):
        if number in begun or place.scope.journal.under((*place.path, f"{BRANCH}{number}")):
            yield begun.get(number) or place.fork(f"{BRANCH}{number}")


async def _join(place: Place, branches: Sequence[Place]) -> list[ConfigError]:
    """Logs the keys that several branches wrote, unless an earlier attempt did so after the last of their events."""
    conflicts: list[ConfigError] = []
    for branch in branches:
        place.branch.transcript.join(branch.events_in_branch())
    raced = place.branch.values.join(*((it.branch.start, it.branch.events) for it in branches), conflicts=conflicts)
    logged = place.scope.journal.steps(place.path).get(_JOIN.id)
    latest = max((it.branch.events[-1].seq or 0 for it in branches if it.branch.events), default=0)
    if not (logged and (logged.changes[-1].seq or 0) > latest):
        place.queue(raced, _JOIN, anew=True)
        await place.commit()
    return conflicts


async def map_over(place: Place, agent: Speaker, items: Sequence[Any], key: str, concurrency: int) -> list[Turn]:
    """Each item, which is JSON data, is the agent's whole request, and is in its state under `key`."""
    if len(items) > MAX_ITEMS:
        raise ConfigError(f'"{place.agent.name}" has more items to map than the limit of {MAX_ITEMS:,}')

    progress = _Progress(len(items))

    async def one(item: Any, branch: Place) -> Turn:
        branch.branch.start_from(key, encoded(item), alone=True)
        try:
            turn = await speak_apart(branch, agent, [as_text(item)])
        except (KernelAppError, Pause):
            await progress.ended(branch, done=False)
            raise
        await progress.ended(branch, done=True)
        return turn

    return await fan_out(place, [Job(f"item {n}", partial(one, it)) for n, it in enumerate(items, 1)], concurrency)


class _Progress:
    """Says at an item's branch that it has ended, failed or waits. A map that is only replayed says nothing."""

    def __init__(self, total: int) -> None:
        self._total, self._done, self._unsaid = total, 0, list[Place]()

    async def ended(self, item: Place, *, done: bool) -> None:
        self._done += done
        self._unsaid.append(item)
        if not (logged := item.scope.journal.under(item.path)) or len(item.branch.events) > len(logged):
            items, self._unsaid = self._unsaid, []
            for it in items:
                await it.report_progress(f"{self._total:,} items", self._done / self._total, guard=False)
