"""The team files of `width.py`, each wide in one way."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from side_by_side import work

_PLUGIN = "from kernel_app import tool\n\n\nclass Weather:\n"
_TOOL = """
    @tool(description="Looks up the forecast for a city in source {number}.")
    async def lookup_{number}(self, city: str, days: int) -> str:
        return f"sun in {{city}} for {{days}} days"
"""


@dataclass(frozen=True)
class Load:
    """A team, a request, and the reply and number of model calls that should come of it in each session."""

    agents: dict[str, Any]
    request: str
    reply: str
    calls: int
    tools: int = 0
    history: int = 0
    sessions: int = 1
    items: int = 0

    def write(self, path: Path, url: str) -> Path:
        models = {name: {"name": name, "base_url": url} for name in (work.ASSISTANT, work.SPEAKER, work.DECIDER)}
        team: dict[str, Any] = {"models": models, "agents": self.agents}
        if self.items:
            team |= {
                "state": {"topics": [f"Topic {n}" for n in range(self.items)]},
                "limits": {"model_calls": self.calls},
            }
        if self.tools:
            plugin = path.with_name(f"weather_{self.tools}.py")
            plugin.write_text(_PLUGIN + "".join(_TOOL.format(number=number) for number in range(self.tools)))
            team["plugins"] = {"Weather": {"type": f"{plugin.name}:Weather"}}
        path.write_text(json.dumps(team, indent=1))
        return path


def _around(size: int, **root: Any) -> dict[str, Any]:
    names = [f"Member{number}" for number in range(1, size + 1)]
    agents = {
        name: {
            "model": work.SPEAKER,
            "description": f"Knows what {name} knows.",
            "instructions": work.instructions(name),
        }
        for name in names
    }
    return {**agents, "Root": {**root, "members": names}}


def members(size: int) -> Load:
    selection = {"type": "moderator", "model": work.DECIDER}
    agents = _around(size, type="group_chat", selection=selection, termination="answered")
    return Load(agents, f"Ask Member{size}", work.speech(1, f"Member{size}"), calls=2)


def tools(size: int) -> Load:
    """Every function is offered in each request."""
    agents = {
        "Root": {"model": work.ASSISTANT, "instructions": work.INSTRUCTIONS, "plugins": ["Weather"], "max_tools": size}
    }
    return Load(agents, work.QUESTION, work.answer(3), calls=2, tools=size)


def messages(size: int) -> Load:
    return replace(tools(10), history=size, reply=work.answer(size + 3))


def branches(size: int) -> Load:
    """Branches end in any order, so the reply is whichever's."""
    return Load(_around(size, type="parallel"), work.QUESTION, "[turn 1]", calls=size)


def items(size: int) -> Load:
    agents = _around(1, type="map", over="topics", member="Member1", concurrency=8, output_key="notes")
    del agents["Root"]["members"]
    return Load(agents, work.QUESTION, "[turn 1]", calls=size, items=size)


def sessions(size: int) -> Load:
    return replace(tools(10), sessions=size)


LOADS: dict[str, tuple[Callable[[int], Load], int]] = {
    "members": (members, 5),
    "tools": (tools, 20),
    "messages": (messages, 1000),
    "branches": (branches, 10),
    "items": (items, 100),
    "sessions": (sessions, 100),
}
"""Each kind of width, and its small size."""
