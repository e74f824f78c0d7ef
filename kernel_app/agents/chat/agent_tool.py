"""An agent or a whole team, called as a function."""

from typing import Any

from kernel_app.agents.agent import adopt
from kernel_app.errors import ConfigError, ToolError
from kernel_app.log.transcript import Transcript
from kernel_app.messages import Message
from kernel_app.run.run import Around, Run
from kernel_app.tools.tool import Tool

_PARAMETERS = {
    "properties": {"request": {"type": "string", "description": "The task, with all that is needed to do it."}},
    "required": ["request"],
    "additionalProperties": False,
}


class AgentTool:
    """The agent sees only the request that it is called with, shares the caller's state, and returns its last reply."""

    def __init__(self, agent: Any, *, name: str | None = None, description: str | None = None) -> None:
        self.agent = adopt(agent)
        about = description or self.agent.description or f"Ask the agent {self.agent.name}."
        self.tool = Tool.from_schema(
            name or self.agent.name, about, _PARAMETERS, self._call, nested=True, idempotent=True, timeout=None
        )

    async def _call(self, arguments: dict[str, Any], caller: Run | None) -> Any:
        if caller is None:
            raise ConfigError(f'"{self.agent.name}" can be called as a function only within a run')
        transcript = Transcript(depth=len(caller.path))
        transcript.instructions = caller.transcript.instructions
        transcript.hear(Message("user", arguments["request"]))
        run = caller.apart(transcript, caller.state_values)
        run.around = Around()
        turn = await run.enter(self.agent)
        if turn.reply is None:
            raise ToolError(f"{self.agent.name} gave no reply. {turn.capped}".strip())
        if turn.reply.incomplete:
            return f"{turn.text}\n[The reply was cut off.]"
        return (self.agent.find_agent(turn.reply.agent) or self.agent).output_of(turn.text)
