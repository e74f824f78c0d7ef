"""What goes to a model and what comes back, whichever service carries it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from kernel_app.models.messages import Call, Message

JsonSchema: TypeAlias = Mapping[str, Any]
ToolChoice: TypeAlias = Literal["auto", "required", "none"]
OnText: TypeAlias = Callable[[str], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A function as a model is told of it."""

    name: str
    description: str
    parameters: JsonSchema


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """One request. `choices` and `schema` are enforced where the server can, so callers check the reply too."""

    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    tool_choice: ToolChoice = "auto"
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Passed to the server as they are: `temperature`, `max_tokens` and so on."""
    choices: Sequence[str] = ()
    """The reply should be exactly one of these."""
    schema: JsonSchema | None = None
    """The reply should be JSON that fits this."""
    purpose: str = "reply"
    """`reply`, `selection`, `termination`, `summary` or `prompt`."""


@dataclass(frozen=True, slots=True)
class ModelReply:
    """One reply. It is `incomplete` when the server cut it off."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    incomplete: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
