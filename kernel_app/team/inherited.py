"""What each agent gets from the agents above it."""

from kernel_app.agents.agent import Agent
from kernel_app.run.guardrails import chained
from kernel_app.run.scope import Inherited


def within(above: Inherited, agent: Agent) -> Inherited:
    known = any(kernel is agent.kernel for kernel in above.kernels)
    own = agent.global_instructions
    repeated = not own.strip() or any(
        f"\n\n{own.strip()}\n\n" in f"\n\n{text.strip()}\n\n" for text in above.instructions
    )
    return Inherited(
        above.kernels if known else (agent.kernel, *above.kernels),
        above.instructions if repeated else (*above.instructions, own),
        chained(agent.team_on_output, above.on_output),
    )


def inherited_by_name(root: Agent, given: Inherited) -> dict[str, Inherited]:
    """One that several agents call inherits from the first."""
    found: dict[str, Inherited] = {}

    def visit(agent: Agent, above: Inherited) -> None:
        if agent.name not in found:
            found[agent.name] = own = within(above, agent)
            # A kernel that nobody gave it has nothing to hand down, and would only lengthen every look-up below.
            hands_down = agent is root or "kernel" in agent.model_fields_set
            for child in agent.children:
                visit(child, own if hands_down else Inherited(above.kernels, own.instructions, own.on_output))

    visit(root, given)
    return found
