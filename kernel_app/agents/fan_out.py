"""Agents that work at the same time: several members on one request, or one member on each item of a list."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from pydantic import AliasChoices, Field, PositiveInt

from kernel_app import events as ev
from kernel_app.agents.agent import Agent, Member, refuse_keys
from kernel_app.agents.traits import Traits
from kernel_app.errors import AgentError, SettingError
from kernel_app.log.merge import MISSING
from kernel_app.log.state import SHARED, lookup
from kernel_app.run.fan_out import Job, fan_out, map_over
from kernel_app.run.place import Place
from kernel_app.run.run import Run
from kernel_app.run.turn import take_turn
from kernel_app.values import as_text


class ParallelAgent(Agent):
    """Runs its `sub_agents` at once, none seeing another's messages or state. What follows sees all, in member order.

    If a branch fails, the others finish and keep their output, and then the run fails.
    """

    kind = "parallel"
    traits = Traits(speaks=False, at_once=True)
    replays = True

    sub_agents: Sequence[Agent] = Field(min_length=1)
    concurrency: PositiveInt | None = None
    """How many run at a time. By default all do."""

    async def speak(self, run: Run) -> None:
        jobs = [Job(f'branch "{it.name}"', partial(take_turn, agent=it)) for it in self.sub_agents]
        await fan_out(run.place, jobs, self.concurrency or len(jobs), self._refuse_conflicts)

    def _refuse_conflicts(self, branches: Sequence[Place]) -> None:
        writers: dict[str, tuple[Agent, bytes | None]] = {}
        for member, place in zip(self.sub_agents, branches, strict=True):
            changes = (it for it in place.branch.events if isinstance(it, ev.StateChanged))
            # What is added to a shared key adds up, as it does between sessions.
            for key in (it.key for it in changes if not (it.relative and it.key.startswith(SHARED))):
                first, theirs = writers.setdefault(key, (member, value := place.branch.values.logged.get(key)))
                if theirs != value:
                    raise AgentError(conflict(self, first, member, key), code="state_conflict")


class MapAgent(Agent):
    """Runs its `member` once for each item of the list in the state key `over`, `concurrency` at a time.

    An item is the member's whole request, and is in its state under `key` (`as` in a team file).
    Its `output_key` holds the replies as a list, in the order of the items. A failure is as in a `ParallelAgent`.
    """

    kind = "map"
    traits = Traits(speaks=False, at_once=True)
    replays = True

    over: str
    key: str = Field(default="item", validation_alias=AliasChoices("key", "as", "as_"), pattern=r"^[^\W\d]\w*$")
    member: Member
    concurrency: PositiveInt = 4

    def model_post_init(self, context: Any, /) -> None:
        self.sub_agents = [self.member]
        super().model_post_init(context)

    @classmethod
    def file_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        refuse_keys(given, 'a map has one "member"')
        if not str(given.get("as", "item")).isidentifier():
            raise SettingError('as is the name of a state key, such as "topic": letters, digits and _', ["as"])
        return given

    @property
    def provides(self) -> Collection[str]:
        return [self.key]

    def reads(self, global_instructions: str) -> Collection[str]:
        return [self.over]

    def condition_for(self, member: Agent) -> str:
        return f"each {self.key}"

    async def speak(self, run: Run) -> None:
        if not isinstance(items := lookup(run.state, self.over), list):
            found = "not set" if items is MISSING else f"{as_text(items)[:80]!r}, not a list. Use an output_schema"
            raise AgentError(f'"{self.name}" maps over the state key "{self.over}", which is {found}.')
        turns = await map_over(run.place, self.member, items, self.key, self.concurrency)
        run.place.gathered = [turn.last_output for turn in turns]


def conflict(parallel: Agent, first: Agent, second: Agent, key: str) -> str:
    return f'"{first.name}" and "{second.name}" run at once in "{parallel.name}" and both write "{key}". Use two keys.'
