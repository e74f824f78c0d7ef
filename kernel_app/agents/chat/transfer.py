"""Handing a request down to a sub-agent, and back up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernel_app import events as ev
from kernel_app.agents.agent import Agent
from kernel_app.agents.conversation import Conversation
from kernel_app.agents.speculation.guesser import Guesser
from kernel_app.agents.strategy import Choice, Floor, Forecast, Selection
from kernel_app.errors import ToolError
from kernel_app.run.run import Run
from kernel_app.tools.tool import Tool

TRANSFER = "transfer_to_agent"
_EXAMPLES = 2
_SPARE_HOPS = 4
"""Transfers allowed beyond those that it takes to reach the deepest agent."""


async def converse_by_transfer(root: Agent, run: Run, guesser: Guesser | None, *, sticky: bool) -> None:
    """Whoever holds the request speaks, until one answers it without handing it on."""
    members: list[Agent] = []
    targets: dict[str, Sequence[Agent]] = {}

    def gather(agent: Agent, parent: Agent | None) -> int:
        members.append(agent)
        if not agent.traits.transfers:
            return 0
        targets[agent.name] = [*agent.sub_agents, *([parent] if parent and getattr(agent, "hand_back", True) else [])]
        return max((1 + gather(child, agent) for child in agent.sub_agents), default=0)

    hops = gather(root, None) + _SPARE_HOPS
    run.place.parents = replace(run.place.parents, targets=targets)
    holder = run.transcript.speakers.get(root.name) if sticky else None
    first = holder if holder in targets else root.name  # An agent that cannot hand back does not keep the floor.
    at_limit = f'"{root.name}" stopped after {hops} transfers with no answer'
    floor = await Conversation(members, _Holder(first=first), None, hops + 1, at_limit, guesser=guesser).converse(run)
    run.place.capped = run.place.capped or floor.turns[-1].capped


class _Holder(Selection):
    finishes = True
    announces = False

    first: str

    async def choose(self, floor: Floor) -> Choice:
        name = floor.last.transferred_to if floor.last else self.first
        return Choice(floor.member(name) if name else None, "transfer")

    async def foresee(self, floor: Floor) -> Forecast | None:
        """It is the holder's own model call that decides who comes after it."""
        holder = (await self.choose(floor)).agent
        if holder is None or not holder.traits.transfers or not holder.sub_agents:
            return None
        question = await holder.first_question(Run(floor.run.place.at(holder.name, holder)))
        return Forecast(question.service, holder.sub_agents, distance=1) if question else None


def transfer_tool(targets: Sequence[Agent]) -> Tool:
    listing = "\n".join(line for target in targets for line in _introduction(target))
    name = {"type": "string", "enum": [target.name for target in targets]}
    return Tool.from_schema(
        TRANSFER,
        f"Hand the user's request to the agent best suited to it, who then answers the user.\n{listing}",
        {"properties": {"agent_name": name}, "required": ["agent_name"]},
        _transfer,
        idempotent=True,
    )


def _introduction(agent: Agent) -> list[str]:
    about = " ".join((agent.description or "").split())
    examples = [f"  For example: {' '.join(text.split())}" for text in agent.examples[:_EXAMPLES]]
    return [f"- {agent.name}: {about}" if about else f"- {agent.name}", *examples]


async def _transfer(arguments: Mapping[str, Any], run: Run | None) -> str:
    assert run
    turn, target = run.path[:-1], arguments["agent_name"]
    if chosen := run.transcript.transfers.get(turn):
        raise ToolError(f"The request has already gone to {chosen}.")
    run.transcript.transfers[turn] = target
    run.place.signal(ev.Transfer(run.agent.name, target))
    return f"Transferred to {target}."
