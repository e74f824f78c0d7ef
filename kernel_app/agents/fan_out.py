"""Agents that work at the same time."""

from pydantic import Field

from kernel_app.agents.agent import Agent
from kernel_app.concurrency import together
from kernel_app.errors import AgentError, KernelAppError
from kernel_app.log.paths import BRANCH
from kernel_app.log.state import Values
from kernel_app.log.transcript import Transcript
from kernel_app.run.run import Run


class ParallelAgent(Agent):
    """Runs its `sub_agents` at once, none seeing another's messages or state. What follows sees all, in member order.

    If a branch fails, the others finish and keep their output, and then the run fails.
    """

    kind = "parallel"
    replays = True
    at_once = True

    sub_agents: list[Agent] = Field(min_length=1)

    async def speak(self, run: Run) -> None:
        branches = [
            (member, run.at(f"{BRANCH}{number}").apart(Transcript(run.transcript), Values(run.state_values)))
            for number, member in enumerate(self.sub_agents, 1)
        ]
        await together([self._branch(member, branch) for member, branch in branches])
        writers: dict[str, tuple[Agent, bytes | None]] = {}
        for member, branch in branches:
            for key in sorted(branch.state_values.written):
                value = branch.state_values.logged.get(key)
                first, theirs = writers.setdefault(key, (member, value))
                if theirs != value:
                    raise AgentError(conflict(self, first, member, key))
            run.transcript.join(branch.transcript)
            run.state_values.join(branch.state_values)

    async def _branch(self, member: Agent, branch: Run) -> None:
        try:
            await branch.enter(member)
        except KernelAppError as error:
            error.args = (f'branch "{member.name}" of "{self.name}": {error}',)
            raise


def conflict(parallel: Agent, first: Agent, second: Agent, key: str) -> str:
    return f'"{first.name}" and "{second.name}" run at once in "{parallel.name}" and both write "{key}". Use two keys.'
