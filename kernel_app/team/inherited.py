"""What an agent gets from the agents above it."""

from __future__ import annotations

from dataclasses import dataclass

from semantic_kernel import Kernel

from kernel_app.agents.agent import Agent


@dataclass(frozen=True, slots=True)
class Heritage:
    kernels: tuple[Kernel, ...]
    """Nearest first. The filters of all of them run."""
    instructions: str

    def within(self, agent: Agent) -> Heritage:
        known = any(kernel is agent.kernel for kernel in self.kernels)
        instructions = "\n\n".join(filter(None, (self.instructions, agent.global_instructions)))
        return Heritage(self.kernels if known else (agent.kernel, *self.kernels), instructions)


def heritages(root: Agent, given: Heritage) -> dict[str, Heritage]:
    """Each agent's, by name. One that several agents call has that of the first."""
    found: dict[str, Heritage] = {}

    def visit(agent: Agent, above: Heritage) -> None:
        if agent.name not in found:
            found[agent.name] = own = above.within(agent)
            # A kernel that nobody gave it has nothing to hand down, and would only lengthen every look-up below.
            below = (
                own
                if agent is root or "kernel" in agent.model_fields_set
                else Heritage(above.kernels, own.instructions)
            )
            for child in agent.children:
                visit(child, below)

    visit(root, given)
    return found
