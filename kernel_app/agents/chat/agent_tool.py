"""An agent or a whole team, called as a function."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from kernel_app.agents.agent import Agent, adopt
from kernel_app.errors import ConfigError, ToolError
from kernel_app.log.transcript import Transcript
from kernel_app.messages import Message
from kernel_app.run.place import ParentContext, Place
from kernel_app.run.run import Run, Turn, take_turn
from kernel_app.tools.tool import Tool

_REQUEST = {"type": "string", "description": "The task, with all that is needed to do it."}
_MESSAGES = {
    "anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}, "minItems": 1}],
    "description": "The user messages for the agent.",
}


class AgentTool:
    """The agent sees only the request that it is called with, shares the caller's state, and returns its last reply."""

    plugin = ""
    _parameters: ClassVar[dict[str, Any]] = {"properties": {"request": _REQUEST}, "required": ["request"]}

    def __init__(self, agent: Any, *, name: str | None = None, description: str | None = None) -> None:
        self.agent = adopt(agent)
        about = description or self.agent.description or f"Ask the agent {self.agent.name}."
        schema = {**self._parameters, "additionalProperties": False}
        self.tool = Tool.from_schema(
            name or self.agent.name, about, schema, self._call, nested=True, idempotent=True, timeout=None
        )

    async def _call(self, arguments: dict[str, Any], caller: Run | None) -> Any:
        if caller is None:
            raise ConfigError(f'"{self.agent.name}" can be called as a function only within a run')
        asked = arguments["request" if "request" in arguments else "messages"]
        messages = [Message("user", text) for text in ([asked] if isinstance(asked, str) else asked)]
        turn = await speak_apart(caller.place, self.agent, messages, arguments.get("instructions_override"))
        if turn.reply is None:
            raise ToolError(f"{self.agent.name} gave no reply. {turn.capped}".strip())
        return replace(turn, agent=self.agent.find_agent(turn.reply.agent) or self.agent).output


class AgentPlugin(AgentTool):
    """An agent among `plugins`, under the name and parameters that Semantic Kernel gives it."""

    _parameters: ClassVar[dict[str, Any]] = {
        "properties": {
            "messages": _MESSAGES,
            "instructions_override": {"type": "string", "description": "Further instructions for the agent."},
        },
        "required": ["messages"],
    }

    def __init__(self, agent: Any) -> None:
        super().__init__(adopt(agent, as_plugin=True))
        self.plugin, check = self.agent.name, self.tool.check
        # A stored call may still have `request`, which is what format 1 called the messages.
        self.tool.check = lambda given: check(
            {"messages" if key == "request" else key: it for key, it in given.items()}
        )


async def speak_apart(place: Place, agent: Agent, messages: Sequence[Message], instructions: str | None = None) -> Turn:
    """Give the agent a turn in a conversation of its own. `place` must be a fork."""
    transcript = Transcript(depth=len(place.path))
    transcript.instructions = (*place.branch.transcript.instructions, *filter(None, [instructions]))
    for message in messages:
        transcript.add(message)
    place.branch.transcript, place.parents = transcript, ParentContext()
    return await take_turn(place, agent)
