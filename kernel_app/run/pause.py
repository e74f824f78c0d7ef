"""The one way to wait for a person: log what is asked, stop the run, and find the answer when it is resumed."""

import asyncio
from collections.abc import Awaitable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from kernel_app.errors import ResumeError, StoreError
from kernel_app.run.limits import Stop

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Decision:
    """Yes or no, and `by` whom. The model is told the `reason` for a no.

    With a yes, `arguments` replace those of the call that have the same names.
    """

    approved: bool
    reason: str = ""
    arguments: Mapping[str, Any] | None = None
    by: str = ""


class Pause(Stop):
    """Ends the attempt once all that runs beside it has finished, or waits too. A user's code never sees it."""

    def __init__(self, detail: str, *ids: str) -> None:
        super().__init__("awaiting_approval", detail)
        self.ids = ids
        """Those of the calls and questions that wait."""


def foremost(endings: Collection[BaseException]) -> BaseException:
    """What comes of work that ran at once. A failure lets its siblings finish, so a pause goes ahead of it."""
    fatal = [it for it in endings if isinstance(it, ResumeError | StoreError)]
    if not fatal and (pauses := [it for it in endings if isinstance(it, Pause)]):
        return Pause(pauses[0].detail, *(id for pause in pauses for id in pause.ids))
    return min(fatal or endings, key=lambda it: not isinstance(it, Exception))


async def together(jobs: Sequence[Awaitable[T]]) -> list[T]:
    """Run the jobs at once and let all of them finish. Then raise the `foremost` ending, if any did not succeed."""
    if len(jobs) == 1:
        return [await jobs[0]]
    outcomes: list[Any] = await asyncio.gather(*jobs, return_exceptions=True)
    if endings := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
        raise foremost(endings)
    return outcomes
