"""What can happen in a run. A session is the list of these, and everything else is derived from that list."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Literal, TypeAlias

from kernel_app.messages import Call

Path: TypeAlias = tuple[str, ...]
"""Agent names from the root down, with `turn:N`, `pass:N`, `branch:N` or `call:ID` between them."""

Reason: TypeAlias = Literal["completed", "max_iterations", "budget", "awaiting_approval", "cancelled", "error"]


@dataclass(frozen=True, slots=True)
class Usage:
    """What a run has spent, strategies and nested agents included."""

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.model_calls + other.model_calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
        )

    def __getitem__(self, name: str) -> int:
        return int(getattr(self, name))


@dataclass(slots=True, kw_only=True)
class Event:
    """The fields of every event. They are filled in as it is logged; treat an event as read-only."""

    type: ClassVar[str]
    session: str = ""
    run: str = ""
    path: Path = ()
    seq: int | None = None
    time: float = 0.0

    @property
    def slot(self) -> str:
        """Tells apart events of one type and path whose order may differ when a run is resumed."""
        return ""

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON data: what `--json` prints and the store keeps."""
        data = {"type": self.type, **{name: getattr(self, name) for name in _FIELDS[self.type]}}
        if "usage" in data:
            data["usage"] = asdict(data["usage"])
        if "calls" in data:
            data["calls"] = [{"id": it.id, "name": it.name, "arguments": it.arguments} for it in data["calls"]]
        if self.seq is None:
            del data["seq"]
        return data


@dataclass(slots=True)
class UserMessage(Event):
    """What the user said. `shape` is a digest of the team's tree, which a resume must match."""

    type = "user_message"
    text: str
    images: tuple[str, ...] = ()
    agent: str = "user"
    shape: str = ""


@dataclass(slots=True)
class Instruction(Event):
    """A system message from the host, which every agent is given from here on."""

    type = "instruction"
    text: str


@dataclass(slots=True)
class TextDelta(Event):
    """A piece of a reply as it is written. Never stored."""

    type = "text_delta"
    agent: str
    text: str


@dataclass(slots=True)
class AgentMessage(Event):
    """What an agent said. It is `interim` if tool calls came with it, and `incomplete` if it was cut off.

    One cut off by a failure or a cancel is also `interrupted`: resuming the run replaces it.
    """

    type = "message"
    agent: str
    text: str
    incomplete: bool = False
    interim: bool = False
    interrupted: bool = False

    @property
    def slot(self) -> str:
        return "interrupted" if self.interrupted else ""


@dataclass(slots=True)
class ModelCalled(Event):
    """One model call, with its raw reply so that a resumed run need not make it again.

    `outcome` is `complete`, `incomplete` (cut off by the server), `failed`, or `discarded` (a wrong guess).
    """

    type = "model_call"
    agent: str
    purpose: str
    model: str
    outcome: str = "complete"
    reply: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0

    @property
    def slot(self) -> str:
        return self.purpose if self.outcome in ("complete", "incomplete") else self.outcome


@dataclass(slots=True)
class Selected(Event):
    """Who speaks next, which strategy said so, and why."""

    type = "selected"
    agent: str
    by: str
    reason: str = ""


@dataclass(slots=True)
class Judged(Event):
    """Whether the conversation of `agent` (a group chat, a loop) is over, who said so, and why."""

    type = "judged"
    agent: str
    done: bool
    by: str
    reason: str = ""


@dataclass(slots=True)
class ToolEvent(Event):
    """The fields that all the events about one function call share."""

    agent: str
    id: str
    function: str
    arguments: dict[str, Any]

    @property
    def slot(self) -> str:
        return self.id


@dataclass(slots=True)
class ToolCall(ToolEvent):
    """A model asked for a function, which it knows as `name`. Logged before the function runs."""

    type = "tool_call"
    name: str = ""


@dataclass(slots=True)
class ApprovalNeeded(ToolEvent):
    """The call waits for a person's yes."""

    type = "approval_needed"


@dataclass(slots=True)
class ApprovalDecided(ToolEvent):
    """A person answered."""

    type = "approval_decided"
    approved: bool = False
    reason: str = ""


@dataclass(slots=True)
class ToolResult(ToolEvent):
    """What the model is told: a `result` or an `error`.

    It is `rejected` if the call itself was at fault, and `final` if a filter made it the agent's reply.
    """

    type = "tool_result"
    result: Any = None
    error: str | None = None
    rejected: bool = False
    final: bool = False


@dataclass(slots=True)
class Transfer(Event):
    """An agent handed the request to another."""

    type = "transfer"
    agent: str
    to: str


@dataclass(slots=True)
class Escalated(Event):
    """An agent ended `loop`, the nearest loop around it."""

    type = "escalated"
    agent: str
    loop: Path


@dataclass(slots=True)
class StateChanged(Event):
    """A state key was written, or `deleted`."""

    type = "state"
    key: str
    value: Any
    deleted: bool = False

    @property
    def slot(self) -> str:
        return self.key


@dataclass(slots=True)
class Summarized(Event):
    """A reducer summed up the first `covers` messages of a view. `digest` identifies the last of them."""

    type = "summary"
    view: str
    covers: int
    digest: int
    summary: str

    @property
    def slot(self) -> str:
        return self.view


@dataclass(slots=True)
class TurnEnded(Event):
    """A custom or stock agent finished its turn, so a resumed run does not start it again."""

    type = "turn_ended"
    agent: str


@dataclass(slots=True)
class RunEnded(Event):
    """The last event of a run, unless that is resumed. `detail` says which limit or strategy ended it."""

    type = "run_ended"
    reason: Reason
    error: str | None = None
    usage: Usage = field(default_factory=Usage)
    detail: str = ""

    @property
    def resumable(self) -> bool:
        return self.reason in ("awaiting_approval", "cancelled", "error")


_TYPES = {
    it.type: it
    for it in list(globals().values())
    if isinstance(it, type) and issubclass(it, Event) and "type" in vars(it)
}
_FIELDS = {name: [item.name for item in fields(kind)] for name, kind in _TYPES.items()}
_NESTED: Mapping[str, Any] = {
    "path": tuple,
    "loop": tuple,
    "images": tuple,
    "calls": lambda calls: tuple(Call(**call) for call in calls),
    "usage": lambda usage: Usage(**usage),
}


def event_from_dict(data: Mapping[str, Any]) -> Event:
    """The inverse of `Event.to_dict`."""
    kind = _TYPES[data["type"]]
    values = {name: data[name] for name in _FIELDS[kind.type] if name in data}
    for name in _NESTED.keys() & values.keys():
        values[name] = _NESTED[name](values[name])
    event: Event = kind(**values)
    return event
