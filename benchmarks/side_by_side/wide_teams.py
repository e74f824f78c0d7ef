"""The team files of `width.py`, each wide in one way."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from side_by_side import work

_PLUGIN = "from kernel_app import tool\n\n\nclass Weather:\n"
_TOOL = """
    @tool(description="Looks up the forecast for a city in source {number}.")
    async def lookup_{number}(self, city: str, days: int) -> str:
        return f"sun in {{city}} for {{days}} days"
"""
_CUSTOM = """
from kernel_app import agent


@agent
async def interview(run):
    return f"{len([await run.ask_user(f'Question {n}?') for n in range(run.state['size'])])} answers"


@agent
async def count(run):
    run.state["passes"] = run.state.get("passes", 0) + 1


@agent
async def visit(run):
    for n in range(run.state["size"]):
        run.state[f"user:visits_{n}"] = run.state.get(f"user:visits_{n}", 0) + 1
    return "counted"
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
    state: dict[str, Any] = field(default_factory=dict)
    earlier: int = 0
    """How often the request has been sent before it is timed."""
    files: dict[str, str] = field(default_factory=dict)
    documents: int = 0
    approves: bool = False
    forks: bool = False
    guarded: bool = False

    def write(self, path: Path, url: str) -> Path:
        models = {name: {"name": name, "base_url": url} for name in (work.ASSISTANT, work.SPEAKER, work.DECIDER)}
        limits = {"model_calls": self.calls + 2}
        team: dict[str, Any] = {"models": models, "agents": self.agents, "state": self.state, "limits": limits}
        for name, text in {"custom.py": _CUSTOM, **self.files}.items():
            path.with_name(name).write_text(text)
        if self.documents:
            (folder := path.with_suffix("")).mkdir()
            for number in range(self.documents):
                text = "The forecast is sun in Oslo for 3 days." if number == 3 else f"Rain in town {number}. " * 50
                (folder / f"{number}.md").write_text(f"# Report {number}\n\n{text}\n")
            team["plugins"] = {"Weather": {"type": "knowledge", "path": folder.name, "embeddings": False}}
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
    return Load(agents, work.QUESTION, "[turn 1]", calls=size, state={"topics": [f"Topic {n}" for n in range(size)]})


def sessions(size: int) -> Load:
    return replace(tools(10), sessions=size)


def approvals(size: int) -> Load:
    """Each branch has a call that waits. The request and all the approvals are timed: over HTTP, one for each call."""
    asking = {**tools(10).agents["Root"], "approve": ["Weather.lookup_3"]}
    agents = {f"Member{number}": asking for number in range(size)}
    agents["Root"] = {"type": "parallel", "members": list(agents)}
    return Load(agents, work.QUESTION, work.answer(3), calls=2 * size, tools=10, approves=True)


def questions(size: int) -> Load:
    """The last answer is timed, on which the agent's code starts again and goes through all the others."""
    agents = {"Root": {"type": "custom.py:interview"}}
    return Load(agents, "Yes", f"{size} answers", calls=0, state={"size": size}, earlier=size)


def attachments(size: int) -> Load:
    files = {f"notes-{number}.txt": f"Line {number} of the notes.\n" * 500 for number in range(size)}
    return replace(_one_speaker(), files=files)


def forked(size: int) -> Load:
    """A fork of a session with that many messages, and a turn in it."""
    return replace(messages(size), forks=True)


def passes(size: int) -> Load:
    """A loop, in each pass of which a switch picks the speaker."""
    agents = _around(2, type="loop", until={"state": "passes", "at_least": size}, max_iterations=size)
    cases = [{"state": "passes", "at_least": size, "to": "Member2"}]
    agents["Count"] = {"type": "custom.py:count"}
    agents["Gate"] = {"type": "switch", "cases": cases, "otherwise": "Member1"}
    agents["Pass"] = {"type": "sequential", "members": ["Count", "Gate"]}
    agents["Root"]["members"] = ["Pass"]
    return Load(agents, work.QUESTION, work.speech(size, "Member2"), calls=size, state={"passes": 0})


def shared(size: int) -> Load:
    """A turn that adds to that many `user:` keys."""
    return Load({"Root": {"type": "custom.py:visit"}}, "Hello", "counted", calls=0, state={"size": size})


def documents(size: int) -> Load:
    """One search, by words alone."""
    return replace(tools(10), tools=0, documents=size)


def functions(size: int) -> Load:
    """Too many to offer, so those that fit the request are found, by words alone."""
    agents = {"Root": {**tools(size).agents["Root"], "max_tools": 64, "tool_embeddings": False}}
    return replace(tools(size), agents=agents, request="Look up the forecast for Oslo in source 3.")


def guarded(size: int) -> Load:
    """That many replies at once, each through `on_output`."""
    return replace(branches(size), guarded=True)


def _one_speaker() -> Load:
    return Load({"Root": _around(1)["Member1"]}, work.QUESTION, work.speech(1, "Member1"), calls=1)


LOADS: dict[str, tuple[Callable[[int], Load], int]] = {
    "members": (members, 5),
    "tools": (tools, 20),
    "messages": (messages, 1000),
    "branches": (branches, 10),
    "items": (items, 100),
    "sessions": (sessions, 100),
    "approvals": (approvals, 3),
    "questions": (questions, 3),
    "attachments": (attachments, 2),
    "forked": (forked, 200),
    "passes": (passes, 10),
    "shared": (shared, 20),
    "documents": (documents, 100),
    "functions": (functions, 100),
    "guarded": (guarded, 10),
}
"""Each kind of width, and its small size."""
