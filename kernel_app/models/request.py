"""What goes to a model and what comes back, whichever service carries it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from pydantic import NonNegativeFloat

from kernel_app.messages import Call, Content, Message, Part, with_parts

JsonSchema: TypeAlias = Mapping[str, Any]
ToolChoice: TypeAlias = Literal["auto", "required", "none"]
OnText: TypeAlias = Callable[[str], Awaitable[None]]
"""What a service calls with each piece of a reply's text, as it arrives."""

on_retry: ContextVar[OnText | None] = ContextVar("on_retry", default=None)
"""Told, in a sentence, when a transport is about to send this task's request again."""


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A function as a model is told of it."""

    name: str
    description: str
    parameters: JsonSchema
    days: Sequence[str] = ()
    """The parameters that were marked `x-day`. The mark itself is not sent, as some servers refuse unknown keywords."""
    quoted: Sequence[str] = ()
    """The parameters that were marked `x-quoted`, likewise."""
    hands_back: bool = False
    """True for a transfer that leads only back to the agent's parent."""


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """What a model is asked, in no provider's words. `ChatService.complete` and a `model_call` filter get one.

    It is frozen, so change it with `dataclasses.replace`. `choices` and `schema` are enforced only where the server
    can do so, and callers check the reply too.
    """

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
    fixed: Sequence[str] = field(default=(), compare=False)
    """Texts that are the same in every conversation. A message that is one of them holds no user's words."""


@dataclass(frozen=True, init=False)
class ModelReply(Content):
    """One reply. It is `incomplete` when it reached `max_tokens`; one that broke off otherwise is a `ModelError`.

    `text`, `calls` and `reasoning` are short for parts of those kinds, in `dataclasses.replace` too.
    `input_tokens` includes `cached_tokens` and `cache_write_tokens`, and `output_tokens` includes `reasoning_tokens`.
    """

    parts: tuple[Part, ...]
    incomplete: bool
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int
    cache_write_tokens: int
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
        cache_write_tokens: int = 0,
    ) -> None:
        self._fill(
            with_parts(parts, reasoning=reasoning, text=text, calls=calls),
            incomplete=incomplete,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cached_tokens=cached_tokens,
            reasoning_tokens=reasoning_tokens,
            cache_write_tokens=cache_write_tokens,
        )


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars for a million tokens. `cached` is for input that was read from the cache, by default as `input`."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached: NonNegativeFloat | None = None


class Service(Protocol):
    """A `ChatService`, or any Semantic Kernel chat connector."""

    ai_model_id: str

    def service_url(self) -> str | None: ...


class Model(Service, Protocol):
    """What a run needs of a service. `ChatService` describes each member."""

    max_retries: int
    context: int | None
    reply_tokens: int | None
    price: Price | None
    fallback: list[Any]
    reads: tuple[str, ...]

    @property
    def needs_preparing(self) -> bool: ...

    async def prepare(self) -> None: ...

    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply: ...


@dataclass(frozen=True, slots=True)
class Question:
    """A request, and the service that is to answer it."""

    service: Service
    request: ModelRequest
    kernel: Any = field(default=None, compare=False)
    """One whose `model_call` filters run too, besides those of the agent's kernel and the team's."""


async def ignore(text: str) -> None:
    """For a reply that nobody watches being written."""
