"""Handing a request down to a sub-agent, across to a peer, and back up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernel_app import events as ev
from kernel_app.agents.agent import Agent
from kernel_app.agents.conversation import Conversation
from kernel_app.agents.speculation.guesser import Guesser
from kernel_app.agents.strategy import Choice, Floor, Forecast, Selection
from kernel_app.errors import ConfigError, ToolError, unknown
from kernel_app.run.place import Place
from kernel_app.run.run import Run
from kernel_app.run.scope import TeamLike
from kernel_app.tools.tool import Tool

TRANSFER = "transfer_to_agent"
_HAND_ON = "Hand the user's request to the agent best suited to it, who then answers the user."
_HAND_BACK = "Hand back a request that is outside your own field. Answer any other yourself, with no call."
_EXAMPLES = 2
_SPARE_HOPS = 4
"""Transfers allowed beyond those that it takes to reach the deepest agent."""


async def converse_by_transfer(root: Agent, run: Run, guesser: Guesser | None, *, sticky: bool) -> None:
    """Whoever holds the request speaks, until one answers it without handing it on."""
    members, targets = {root.name: root}, dict[str, Sequence[Agent]]()
    reached, hops, team = [root], _SPARE_HOPS - 1, run.place.scope.team
    while reached:
        for agent in reached:
            if agent.traits.transfers:
                parent = next((it for it in members.values() if any(sub is agent for sub in it.sub_agents)), None)
                back = [parent] if parent and getattr(agent, "hand_back", True) else []
                targets[agent.name] = [
                    *{it.name: it for it in (*agent.sub_agents, *peers_of(agent, team), *back)}.values()
                ]
        found = {it.name: it for agent in reached for it in targets.get(agent.name, ()) if it.name not in members}
        members, reached, hops = members | found, [*found.values()], hops + 1
    run.place.parents = replace(run.place.parents, targets=targets, transfers_at=run.path)
    holder = run.transcript.speakers.get(root.name) if sticky else None
    first = holder if holder in targets else root.name  # An agent that cannot hand back does not keep the floor.
    at_limit = f'"{root.name}" stopped after {hops} transfers with no answer'
    floor = await Conversation(
        [*members.values()], _Holder(first=first), None, hops + 1, at_limit, guesser=guesser
    ).converse(run)
    run.place.capped = run.place.capped or floor.turns[-1].capped


def peers_of(agent: Agent, team: TeamLike) -> list[Agent]:
    """The agents in its `transfer_to`."""
    peers = []
    for peer in getattr(agent, "transfer_to", ()):
        if isinstance(peer, str) and peer not in team.agents:
            raise ConfigError(f"transfer_to: {unknown('agent', peer, team.agents)}")
        peers.append(team.agents[peer] if isinstance(peer, str) else peer)
    return peers


def check_peers(agent: Agent, team: TeamLike) -> None:
    """A workflow that is handed a request by its own member would run inside itself."""
    for peer in peers_of(agent, team):
        if peer.name == agent.name or (not peer.traits.transfers and peer.find_agent(agent.name)):
            where = "itself" if peer.name == agent.name else f'"{peer.name}", which it is part of'
            raise ConfigError(f"transfer_to: it cannot transfer to {where}")


def targets_at(place: Place) -> Sequence[Agent] | None:
    """Whom the agent at that place may transfer to, or None if transfers have not begun just above it."""
    parents = place.parents
    return parents.targets.get(place.agent.name) if place.path[:-2] == parents.transfers_at else None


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


def transfer_tool(owner: str, targets: Sequence[Agent]) -> Tool:
    only_back = all(any(sub.name == owner for sub in target.sub_agents) for target in targets)
    listing = "\n".join(line for target in targets for line in _introduction(target))
    name = {"type": "string", "enum": [target.name for target in targets]}
    mark = {"x-hands-back": True} if only_back else {}
    return Tool.from_schema(
        TRANSFER,
        f"{_HAND_BACK if only_back else _HAND_ON}\n{listing}",
        {"properties": {"agent_name": {**name, **mark}}, "required": ["agent_name"]},
        _transfer,
        idempotent=True,
        guard_result=False,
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
