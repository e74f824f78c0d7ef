"""An agent or a whole team, called as a function."""

from typing import Any, ClassVar

from kernel_app.agents.agent import adopt
from kernel_app.errors import ConfigError, ToolError
from kernel_app.run.run import Run
from kernel_app.run.turn import speak_apart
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
        messages = [asked] if isinstance(asked, str) else asked
        turn = await speak_apart(caller.place, self.agent, messages, arguments.get("instructions_override"))
        if (output := turn.last_output) is None and turn.reply is None:
            raise ToolError(f"{self.agent.name} gave no reply. {turn.capped}".strip())
        return output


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
