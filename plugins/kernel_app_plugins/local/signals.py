"""`transfer_to_agent` and `exit_loop` for a model that, shown either, always calls it.

Each becomes a question with fixed answers, which the model handles far better than the choice to leave a tool alone.
"""

import re
from dataclasses import dataclass
from typing import Any

from kernel_app import Message, ModelRequest, ToolSpec

_DELEGATES = re.compile(r"\b(transfer|delegat|rout(e|ing)|forward)", re.IGNORECASE)
_WHO = "You route a conversation. Choose who should answer, from these agents:\n{}\nAnswer with the name alone."
_EXAMPLE = "  For example: "
_APPROVAL = (
    Message("system", 'What is this message? Answer "approval", "criticism" or "draft".'),
    Message("user", "[Editor] said: Too long, and the ending is weak."),
    Message("assistant", "criticism"),
    Message("user", "[Writer] said: Fresh bread, every morning."),
    Message("assistant", "draft"),
    Message("user", "[Checker] said: All correct. Nothing to change."),
    Message("assistant", "approval"),
)


@dataclass(frozen=True, slots=True)
class Signal:
    """A question that stands in for a function. `calls` gives the arguments for each answer that means a call."""

    question: ModelRequest | None
    calls: dict[str, dict[str, Any]]


def signal_for(tool: ToolSpec, request: ModelRequest) -> Signal | None:
    """None if the function should be offered as it is. With no question, it is withheld."""
    instructions = " ".join(message.text for message in request.messages if message.role == "system")
    heard = [message for message in request.messages if message.role == "user"][-1:]
    if tool.name == "exit_loop":
        if tool.name not in instructions or not heard or heard[0].from_user:
            return Signal(None, {})
        return Signal(ModelRequest([*_APPROVAL, *heard], choices=("approval", "criticism", "draft")), {"approval": {}})
    must = request.tool_choice == "required"
    if tool.name == "transfer_to_agent" and (must or not _DELEGATES.search(instructions)):
        return _who_should_answer(tool, request, None if must else " ".join(instructions.split()))
    return None


def _who_should_answer(tool: ToolSpec, request: ModelRequest, own_job: str | None) -> Signal:
    """The examples in the function's description become turns, which this model follows far better."""
    targets = tool.parameters["properties"]["agent_name"]["enum"]
    own = [] if own_job is None else ["Assistant" if "Assistant" not in targets else "Yourself"]
    listing, examples, target = [f"- {name}: {own_job}" for name in own], [], ""
    for line in tool.description.splitlines()[1:]:
        if line.startswith(_EXAMPLE):
            examples += [Message("user", line.removeprefix(_EXAMPLE)), Message("assistant", target)]
        else:
            listing.append(line)
            target = max((name for name in targets if line.startswith(f"- {name}")), key=len, default="")
    asked = [message for message in request.messages if message.from_user][-1:]
    messages = [Message("system", _WHO.format("\n".join(listing))), *examples, *asked]
    return Signal(ModelRequest(messages, choices=(*own, *targets)), {name: {"agent_name": name} for name in targets})
