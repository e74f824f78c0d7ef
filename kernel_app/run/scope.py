"""What all the places in one run share, and what a run needs from the layers that are built on it."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypeAlias

from kernel_app.concurrency import Pipe
from kernel_app.events import AgentMessage, AnyEvent, Event, ToolEvent
from kernel_app.log.journal import Journal
from kernel_app.log.session_log import SessionLog
from kernel_app.models.request import Model, ModelReply, Question, Service
from kernel_app.run.guardrails import Guardrail
from kernel_app.run.limits import Clock, Limits, Meter
from kernel_app.run.pause import Decision
from kernel_app.schemas.shape import Shape

OnEvent: TypeAlias = Callable[[AnyEvent], Awaitable[None]]


class Speaker(Protocol):
    """An `Agent`."""

    replays: ClassVar[bool]
    name: str
    output_key: str | None
    arguments: Any
    retry: Any

    async def take_turn(self, place: Any) -> None: ...

    def output_of(self, text: str) -> Any: ...


class ReplyFormat(Protocol):
    """What a host wants the last reply of a run to fit."""

    def shape_for(self, agent: Speaker) -> Shape | None:
        """What that chat agent's reply must fit, if it has no `output_schema`."""

    def formatter(self, reply: AgentMessage | None) -> Speaker | None:
        """The agent that is to speak after the team, if the team's last reply does not fit."""


@dataclass(frozen=True, slots=True)
class Inherited:
    """What an agent gets from the agents above it. `kernels` are nearest first, and the filters of all of them run."""

    kernels: tuple[Any, ...]
    instructions: tuple[str, ...] = ()
    on_output: Guardrail | None = None


class TeamLike(Protocol):
    """A `Team`, which describes each member."""

    name: str
    source: str
    shape: str
    limits: Limits
    state: Mapping[str, Any]
    root: Any
    agents: Mapping[str, Any]
    kernel: Any
    reducer: Any
    tools: dict[Any, Any]
    on_input: Guardrail | None
    model_choice: dict[str, Any] | None

    def inherited(self, agent: Any) -> Inherited: ...

    def model(self, name: str | None = None, kernels: Sequence[Any] = ()) -> Service: ...

    def as_model(self, service: Service) -> Model: ...

    def require(self, known: Iterable[str]) -> None: ...

    async def prepare(self) -> None: ...

    async def tool_of(self, call: ToolEvent) -> Any: ...

    async def check_arguments(self, call: ToolEvent, arguments: Mapping[str, Any]) -> dict[str, Any]: ...

    async def takes_files(self, *, by_any_code: bool = False) -> bool: ...

    def formats_read(self) -> Sequence[str]: ...

    def traced(self, scope: "Scope", *, resumed: bool) -> AbstractContextManager[None]: ...


@dataclass(slots=True)
class Scope:
    id: str
    team: TeamLike
    log: SessionLog
    journal: Journal
    meter: Meter
    clock: Clock
    on_event: OnEvent | None
    values: Mapping[str, Any]
    answers: Mapping[str, Decision]
    """What people have just answered, by the id of what waits."""
    copies: dict[object, Any] | None
    """The session's own copies of strategies that keep state, or None to use them as they are."""
    settings: Mapping[str, Any]
    """The session's model settings."""
    reply_format: ReplyFormat | None = None
    prepared: set[int] = field(default_factory=set)
    early: dict[Pipe[str, ModelReply], Question] = field(default_factory=dict)
    """Requests that were sent on a guess. One is used only if the run goes on to ask the very same question."""

    async def report(self, events: Sequence[Event]) -> None:
        if self.on_event:
            for event in events:
                await self.on_event(event)  # type: ignore[arg-type]
