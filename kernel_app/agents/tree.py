"""The tree that agents form."""

from collections.abc import Sequence
from typing import Protocol, Self, TypeVar

from kernel_app.errors import ConfigError

MAX_DEPTH = 100


class Node(Protocol):
    id: str
    name: str

    @property
    def sub_agents(self) -> Sequence[Self]: ...

    @property
    def children(self) -> Sequence[Self]: ...


N = TypeVar("N", bound=Node)


def walk(root: N) -> dict[str, N]:
    """Every agent in the tree, by name. Refuses a cycle, a second parent and two agents with one name."""
    found: dict[str, N] = {}
    parents: dict[str, N] = {}

    def visit(agent: N, above: tuple[str, ...]) -> None:
        known = found.get(agent.name)
        if known is not None and known.id != agent.id:
            raise ConfigError(f'two agents are called "{agent.name}"', agent=agent.name)
        check_nesting(above, agent.name)
        if known is None:
            found[agent.name] = agent
            for child in agent.children:
                visit(child, (*above, agent.name))
            for member in agent.sub_agents:
                if (parent := parents.setdefault(member.name, agent)) is not agent:
                    raise second_parent(member, parent, agent)

    visit(root, ())
    return found


def check_nesting(above: Sequence[str], name: str) -> None:
    if name in above:
        raise ConfigError(f"agents form a cycle: {' -> '.join((*above[above.index(name) :], name))}")
    if len(above) > MAX_DEPTH:
        raise ConfigError(f"agents are nested deeper than the limit of {MAX_DEPTH}")


def second_parent(child: Node, first: Node, second: Node) -> ConfigError:
    message = f'"{child.name}" has two parents, "{first.name}" and "{second.name}". An agent can have one.'
    return ConfigError(message, agent=second.name)
