"""What goes to a model and what comes back, whichever service carries it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from kernel_app.messages import Call, Content, Message, Part, with_parts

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


@dataclass(frozen=True, init=False)
class ModelReply(Content):
    """One reply. It is `incomplete` when it reached `max_tokens`; one that broke off otherwise is a `ModelError`.

    `text`, `calls` and `reasoning` are short for parts of those kinds, in `dataclasses.replace` too.
    `input_tokens` includes `cached_tokens`, and `output_tokens` includes `reasoning_tokens`.
    """

    parts: tuple[Part, ...]
    incomplete: bool
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int
    if TYPE_CHECKING:  # So that a type checker lets `replace` take them.
        text: str
        calls: tuple[Call, ...]
        reasoning: str

    def __init__(
        self,
        text: str | None = None,
        calls: Sequence[Call] | None = None,
        reasoning: str | None = None,
        incomplete: bool = False,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cached_tokens: int = 0,
        reasoning_tokens: int = 0,
        *,
        parts: Sequence[Part] = (),
    ) -> None:
        vars(self).update(
            parts=with_parts(parts, reasoning=reasoning, text=text, calls=calls),
            incomplete=incomplete,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cached_tokens=cached_tokens,
            reasoning_tokens=reasoning_tokens,
        )
