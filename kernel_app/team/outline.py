"""A team's tree as data, as text and as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from kernel_app.agents.agent import Agent
from kernel_app.agents.chat.agent import ChatCompletionAgent
from kernel_app.agents.chat.agent_tool import AgentTool
from kernel_app.agents.fan_out import MapAgent
from kernel_app.agents.human import HumanAgent
from kernel_app.agents.traits import Traits
from kernel_app.agents.tree import walk
from kernel_app.sk.functions import plugin_name

_SHAPES = {"switch": ("{", "}"), "map": ("[[", "]]"), "human": ("[/", "/]")}


@dataclass(frozen=True, slots=True)
class Node:
    """An agent. `link` is how its parent reaches it: `member`, `transfer` or `tool`.

    `when` is the condition on which a switch goes to it, or says that a map does for each item.
    `concurrency` is how many of its branches run at a time, if that is limited.
    """

    name: str
    kind: str
    traits: Traits
    description: str
    link: str
    facts: list[str]
    children: list[Node]
    when: str = ""
    concurrency: int | None = None


def outline(root: Agent) -> Node:
    """An agent that several others reach is given in full once. A peer that is only named is so at its own place."""
    agents, seen = walk(root), set[str]()

    def node(agent: Agent, link: str, when: str = "", *, named: bool = False) -> Node:
        children = []
        if not (named or agent.name in seen):
            seen.add(agent.name)
            children = [node(it, how, agent.condition_for(it), named=flag) for it, how, flag in _links(agent, agents)]
        about, width = agent.description or "", getattr(agent, "concurrency", None)
        return Node(agent.name, agent.kind, agent.traits, about, link, list(_facts(agent)), children, when, width)

    return node(root, "member")


def _links(agent: Agent, agents: Mapping[str, Agent]) -> Iterator[tuple[Agent, str, bool]]:
    """Each agent that this one reaches, how, and whether by its name alone."""
    peers, own = getattr(agent, "transfer_to", ()), len(agent.sub_agents)
    transfers = own + sum(not isinstance(it, str) for it in peers) if agent.traits.transfers else 0
    for number, child in enumerate(agent.children):
        yield child, "transfer" if number < transfers else "member" if number < own else "tool", False
    yield from ((agents[it], "transfer", True) for it in peers if isinstance(it, str) and it in agents)


def _facts(agent: Agent) -> Iterator[str]:
    plugins = [it for it in getattr(agent, "plugins", None) or () if not isinstance(it, AgentTool)]
    if plugins:
        yield ", ".join(it if isinstance(it, str) else plugin_name(it) or getattr(it, "__name__", "") for it in plugins)
    yield from _waits(agent)
    if isinstance(agent, MapAgent):
        yield f"over {agent.over}"
    if agent.traits.at_once and (width := getattr(agent, "concurrency", None)):
        yield f"{width} at a time"
    if until := getattr(agent, "until", None):
        yield f"until {until}"
    if limit := getattr(agent, "max_iterations", None):
        fails = getattr(agent, "on_exhausted", None) == "fail"
        yield f"at most {limit} {'passes' if agent.traits.repeats else 'turns'}" + ", then fails" * fails
    if retries := getattr(agent.retry, "times", agent.retry):
        yield f"{retries} {'retry' if retries == 1 else 'retries'}"
    if agent.output_key:
        yield f"writes {agent.output_key}"


def _waits(agent: Agent) -> Iterator[str]:
    """Where it may wait for a person."""
    if isinstance(agent, ChatCompletionAgent):
        yield from ["may ask the user"] * agent.ask_user
        yield from (f"approval for {rule}" for rule in agent.approve)
    elif isinstance(agent, HumanAgent) and agent.choices:
        yield f"chooses {' / '.join(agent.choices)}"


def as_tree(node: Node, indent: str = "") -> str:
    about = "; ".join([node.kind if node.link == "member" else f"{node.kind}, by {node.link}", *node.facts])
    lines = [" ".join(f"{node.when + ': ' if node.when else ''}{node.name} ({about})".splitlines())]
    for child in node.children:
        last = child is node.children[-1]
        lines.append(indent + ("└── " if last else "├── ") + as_tree(child, indent + ("    " if last else "│   ")))
    return "\n".join(lines)


def as_mermaid(root: Node) -> str:
    ids: dict[str, str] = {}
    lines = ["flowchart TD"]

    def draw(node: Node) -> str:
        if (id := ids.get(node.name)) is None:
            ids[node.name] = id = f"a{len(ids)}"
            label = "<br>".join(map(_escaped, [node.name, *[node.kind] * (not node.traits.transfers), *node.facts]))
            opening, closing = ("[", "]") if node.traits.transfers else _SHAPES.get(node.kind, ("([", "])"))
            lines.append(f'    {id}{opening}"{label}"{closing}')
        below = [draw(child) for child in node.children]
        if node.traits.in_order and below:
            lines.extend(f"    {a} --> {b}" for a, b in pairwise([id, *below]))
            lines.extend([f"    {below[-1]} -. again .-> {below[0]}"] * node.traits.repeats)
        else:
            lines.extend(f"    {id} {_arrow(it)} {child}" for it, child in zip(node.children, below, strict=True))
        return id

    draw(root)
    return "\n".join(lines)


def _arrow(to: Node) -> str:
    if to.link != "member":
        return f"-. {to.link} .->"
    return f'-->|"{_escaped(to.when)}"|' if to.when else "-->"


def _escaped(text: str) -> str:
    return re.sub(r"""["#<>&`%|\n]""", lambda match: f"#{ord(match[0])};", text)
