"""Agents that work at the same time."""

from collections.abc import Sequence

from pydantic import Field

from kernel_app import events as ev
from kernel_app.agents.agent import Agent
from kernel_app.agents.traits import Traits
from kernel_app.concurrency import together
from kernel_app.errors import AgentError, KernelAppError
from kernel_app.log.paths import BRANCH
from kernel_app.run.place import Place
from kernel_app.run.run import Run, take_turn


class ParallelAgent(Agent):
    """Runs its `sub_agents` at once, none seeing another's messages or state. What follows sees all, in member order.

    If a branch fails, the others finish and keep their output, and then the run fails.
    """

    kind = "parallel"
    traits = Traits(speaks=False, at_once=True)
    replays = True

    sub_agents: Sequence[Agent] = Field(min_length=1)

    async def speak(self, run: Run) -> None:
        branches = [(member, run.place.fork(f"{BRANCH}{number}")) for number, member in enumerate(self.sub_agents, 1)]
        await together([self._branch(member, branch) for member, branch in branches])
        writers: dict[str, tuple[Agent, bytes | None]] = {}
        for member, branch in branches:
            run.transcript.join(branch.events_in_branch())
            for change in branch.branch.events:
                if isinstance(change, ev.StateChanged):
                    value = branch.branch.values.logged.get(change.key)
                    first, theirs = writers.setdefault(change.key, (member, value))
                    if theirs != value:
                        raise AgentError(conflict(self, first, member, change.key), code="state_conflict")
                    run.place.apply(change)

    async def _branch(self, member: Agent, branch: Place) -> None:
        try:
            await take_turn(branch, member)
        except KernelAppError as error:
            error.args = (f'branch "{member.name}" of "{self.name}": {error.args[0]}',)
            raise


def conflict(parallel: Agent, first: Agent, second: Agent, key: str) -> str:
    return f'"{first.name}" and "{second.name}" run at once in "{parallel.name}" and both write "{key}". Use two keys.'
