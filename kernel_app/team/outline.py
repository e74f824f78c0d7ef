"""A team's tree as data, as text and as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from kernel_app.agents.agent import Agent
from kernel_app.agents.chat.agent_tool import AgentTool
from kernel_app.agents.traits import Traits
from kernel_app.sk.functions import plugin_name


@dataclass(frozen=True, slots=True)
class Node:
    """An agent. `link` is how its parent reaches it: `member`, `transfer` or `tool`."""

    name: str
    kind: str
    traits: Traits
    description: str
    link: str
    facts: list[str]
    children: list[Node]


def outline(agent: Agent, link: str = "member", seen: set[str] | None = None) -> Node:
    """An agent that several others call is given in full once."""
    seen = set() if seen is None else seen
    below = () if agent.name in seen else agent.children
    seen.add(agent.name)
    own = "transfer" if agent.traits.transfers else "member"
    children = [outline(it, own if n < len(agent.sub_agents) else "tool", seen) for n, it in enumerate(below)]
    return Node(agent.name, agent.kind, agent.traits, agent.description or "", link, list(_facts(agent)), children)


def _facts(agent: Agent) -> Iterator[str]:
    plugins = [it for it in getattr(agent, "plugins", None) or () if not isinstance(it, AgentTool)]
    if plugins:
        yield ", ".join(it if isinstance(it, str) else plugin_name(it) or getattr(it, "__name__", "") for it in plugins)
    if until := getattr(agent, "until", None):
        yield f"until {until}"
    if limit := getattr(agent, "max_iterations", None):
        yield f"at most {limit} {'passes' if agent.traits.repeats else 'turns'}"
    if agent.output_key:
        yield f"writes {agent.output_key}"


def as_tree(node: Node, indent: str = "") -> str:
    about = "; ".join([node.kind if node.link == "member" else f"{node.kind}, by {node.link}", *node.facts])
    lines = [f"{node.name} ({about})"]
    for child in node.children:
        last = child is node.children[-1]
        lines.append(indent + ("└── " if last else "├── ") + as_tree(child, indent + ("    " if last else "│   ")))
    return "\n".join(lines)


def as_mermaid(root: Node) -> str:
    ids: dict[str, str] = {}
    lines = ["flowchart TD"]

    def draw(node: Node) -> str:
        if node.name in ids:
            return ids[node.name]
        ids[node.name] = id = f"a{len(ids)}"
        label = "<br>".join(map(_escaped, [node.name, *([] if node.traits.transfers else [node.kind]), *node.facts]))
        lines.append(f'    {id}["{label}"]' if node.traits.transfers else f'    {id}(["{label}"])')
        below = [draw(child) for child in node.children]
        if node.traits.in_order:
            lines.extend(f"    {a} --> {b}" for a, b in pairwise([id, *below]))
            lines.extend([f"    {below[-1]} -. again .-> {below[0]}"] * node.traits.repeats)
        else:
            arrows = ["-->" if it.link == "member" else f"-. {it.link} .->" for it in node.children]
            lines.extend(f"    {id} {arrow} {child}" for arrow, child in zip(arrows, below, strict=True))
        return id

    draw(root)
    return "\n".join(lines)


def _escaped(text: str) -> str:
    return re.sub(r"""["#<>&`%]""", lambda match: f"#{ord(match[0])};", text)
