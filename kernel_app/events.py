"""What can happen in a run. A session is the list of these, and everything else is derived from that list."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

from kernel_app.event_base import E as E
from kernel_app.event_base import Event as Event
from kernel_app.event_base import Failure as Failure
from kernel_app.event_base import Key as Key
from kernel_app.event_base import Path as Path
from kernel_app.event_base import StepId as StepId
from kernel_app.event_base import Unknown as Unknown
from kernel_app.event_base import event_from_dict as event_from_dict
from kernel_app.files import FileInfo
from kernel_app.messages import Call, Part

Reason: TypeAlias = Literal[
    "completed", "max_iterations", "budget", "awaiting_approval", "awaiting_input", "cancelled", "error"
]

Audience: TypeAlias = Literal["all", "others", "none"]
"""Which agents are shown a question and its answer. `others` leaves out the one that asked."""


@dataclass(frozen=True, slots=True)
class Usage:
    """What a run has spent, strategies and nested agents included.

    `input_tokens` includes `cached_tokens`, and `output_tokens` includes `reasoning_tokens`.
    `cost` is in US dollars, or None if a model's price is unknown.
    """

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None

    def __add__(self, other: Usage) -> Usage:
        costs = [it.cost for it in (self, other) if it.cost is not None or it.input_tokens or it.output_tokens]
        return Usage(
            self.model_calls + other.model_calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            sum(filter(None, costs), 0.0) if costs and None not in costs else None,
        )

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


@dataclass(slots=True)
class UserMessage(Event):
    """What the user said. `shape` is a digest of the team's tree, which a resume must match.

    `model` says which default model the run began on, where the team file leaves that open.
    `user` is whose session it is.
    """

    type: ClassVar[Literal["user_message"]] = "user_message"
    text: str
    images: tuple[str, ...] = ()
    agent: str = "user"
    shape: str = ""
    model: dict[str, Any] | None = None
    files: tuple[FileInfo, ...] | None = None
    user: str | None = None


@dataclass(slots=True)
class Instruction(Event):
    """A system message from the host, which every agent is given from here on or, if `once`, in this run alone."""

    type: ClassVar[Literal["instruction"]] = "instruction"
    text: str
    once: bool | None = None


@dataclass(slots=True)
class TextDelta(Event):
    """A piece of a reply as it is written. Never stored."""

    type: ClassVar[Literal["text_delta"]] = "text_delta"
    agent: str
    text: str


@dataclass(slots=True)
class AgentMessage(Event):
    """What an agent said. It is `interim` if tool calls came with it, and `incomplete` if it was cut off.

    One cut off by a failure or a cancel is also `interrupted`: a retry, or resuming the run, replaces it.
    One from a history that the host brought has `parts`, if any of them holds a provider's opaque data.
    """

    type: ClassVar[Literal["message"]] = "message"
    agent: str
    text: str
    incomplete: bool = False
    interim: bool = False
    interrupted: bool = False
    parts: tuple[Part, ...] | None = None

    @property
    def slot(self) -> str:
        return "interrupted" if self.interrupted else ""


@dataclass(slots=True)
class ModelCalled(Event):
    """One model call, with its raw reply so that a resumed run need not make it again.

    `outcome` is `complete`, `incomplete` (cut off by a limit), `failed`, or `discarded` (a wrong guess, or a reply
    that a filter asked for again). `parts` are there if any holds a provider's opaque data. A failed call has the
    error's `code`, and a `failure` if it was not tried again.
    """

    type: ClassVar[Literal["model_call"]] = "model_call"
    agent: str
    purpose: str
    model: str
    outcome: str = "complete"
    reply: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    code: str | None = None
    parts: tuple[Part, ...] | None = None
    failure: Failure | None = None

    def to_dict(self) -> dict[str, Any]:
        calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in self.calls]
        return Event.to_dict(self) | {"calls": calls}

    @property
    def answered(self) -> bool:
        """True if the model gave a reply that was used, whole or cut off."""
        return self.outcome in ("complete", "incomplete")

    @property
    def slot(self) -> str:
        return self.purpose if self.answered else self.outcome


@dataclass(slots=True)
class Selected(Event):
    """Who speaks next, which strategy said so, and why."""

    type: ClassVar[Literal["selected"]] = "selected"
    agent: str
    by: str
    reason: str = ""


@dataclass(slots=True)
class Judged(Event):
    """Whether the conversation of `agent` (a group chat, a loop) is over, who said so, and why."""

    type: ClassVar[Literal["judged"]] = "judged"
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
    """A model asked for a function, which it knows as `name`. Logged before the function runs.

    If it is interrupted, it runs again only if it was `idempotent` then and still is.
    """

    type: ClassVar[Literal["tool_call"]] = "tool_call"
    name: str = ""
    idempotent: bool = True


@dataclass(slots=True)
class ApprovalNeeded(ToolEvent):
    """The call waits for a person's yes. It will run with these `arguments`, which its function may have resolved.

    `preview` is the function's own line about what the call will do, if it gives one.
    After an edit that the function refused, the call waits again, with the `problem`.
    """

    type: ClassVar[Literal["approval_needed"]] = "approval_needed"
    preview: str = ""
    problem: str = ""


@dataclass(slots=True)
class ApprovalDecided(ToolEvent):
    """A person answered. `by` says who, and `arguments` are those that run, which they may have `edited`."""

    type: ClassVar[Literal["approval_decided"]] = "approval_decided"
    approved: bool = False
    reason: str = ""
    by: str = ""
    edited: bool = False


@dataclass(slots=True)
class ApprovalDropped(ToolEvent):
    """The call was still waiting when a new message came, so it will never run. Logged in the new message's run."""

    type: ClassVar[Literal["approval_dropped"]] = "approval_dropped"
    preview: str = ""


@dataclass(slots=True)
class ToolResult(ToolEvent):
    """What the model is told: a `result` or an `error`.

    It is `rejected` if the call itself was at fault, and `final` if a filter made it the agent's reply.
    With `outcome_unknown`, it was interrupted or ran out of time, and may have taken effect.
    """

    type: ClassVar[Literal["tool_result"]] = "tool_result"
    result: Any = None
    error: str | None = None
    rejected: bool = False
    final: bool = False
    files: tuple[FileInfo, ...] | None = None
    outcome_unknown: bool = False


@dataclass(slots=True)
class FilesAttached(Event):
    """An agent's own code added these to the session's files, with `run.attach`."""

    type: ClassVar[Literal["files_attached"]] = "files_attached"
    agent: str
    files: tuple[FileInfo, ...]


@dataclass(slots=True)
class InputNeeded(Event):
    """A question waits for a person's answer. After a wrong one, it is asked again with the `problem`."""

    type: ClassVar[Literal["input_needed"]] = "input_needed"
    agent: str
    id: str
    question: str
    choices: tuple[str, ...] = ()
    schema: dict[str, Any] | None = None
    problem: str = ""
    may_decline: bool = False
    """Whether "decline" is an answer too."""

    @property
    def prompt(self) -> str:
        """The question as plain text, with all that is needed to answer it."""
        fields = (self.schema or {}).get("properties", ())
        form = f"(Answer as JSON, with the keys {', '.join(fields)}.)" if len(fields) > 1 else ""
        choices = f"({' / '.join(self.choices)})" if self.choices else ""
        decline = '(Or answer "decline".)' if self.may_decline and not self.choices else ""
        return " ".join(filter(None, [self.problem, self.question, choices, form, decline]))


@dataclass(slots=True)
class InputGiven(Event):
    """A person answered the question with that `id`. The answer is still to be checked."""

    type: ClassVar[Literal["input_given"]] = "input_given"
    agent: str
    id: str
    text: str
    by: str = ""
    files: tuple[FileInfo, ...] | None = None


@dataclass(slots=True)
class InputAccepted(Event):
    """The answer fitted the question, and both are part of the conversation from here on."""

    type: ClassVar[Literal["input_accepted"]] = "input_accepted"
    agent: str
    id: str
    question: str
    text: str
    audience: Audience = "all"
    files: tuple[FileInfo, ...] | None = None


@dataclass(slots=True)
class Progress(Event):
    """A long function or agent says how far it is: in words, and as a `fraction` from 0 to 1 if it knows.

    `id` is that of the function call, if it is in one. Never stored.
    """

    type: ClassVar[Literal["progress"]] = "progress"
    agent: str
    text: str
    fraction: float | None = None
    id: str = ""


@dataclass(slots=True)
class Retried(Event):
    """An agent with `retry` failed with that `error`, and takes its turn again after `seconds`."""

    type: ClassVar[Literal["retried"]] = "retried"
    agent: str
    attempt: int
    error: str
    code: str
    seconds: float


@dataclass(slots=True)
class BranchFailed(Event):
    """A parallel branch or an item of a map ended in an error of `agent`'s, with that `code`. The others go on."""

    type: ClassVar[Literal["branch_failed"]] = "branch_failed"
    agent: str
    code: str


@dataclass(slots=True)
class Transfer(Event):
    """An agent handed the request to another."""

    type: ClassVar[Literal["transfer"]] = "transfer"
    agent: str
    to: str


@dataclass(slots=True)
class Escalated(Event):
    """An agent ended `loop`, the nearest loop around it."""

    type: ClassVar[Literal["escalated"]] = "escalated"
    agent: str
    loop: Path


@dataclass(slots=True)
class StateChanged(Event):
    """A state key was written, or `deleted`. It is `relative` if the writer had read the earlier value.

    A `loaded` value is no write of this session's: it came from other sessions, or is the team's default.
    `computed` names the numbers in it that changed in another way than by adding, where other work ran beside it.
    """

    type: ClassVar[Literal["state"]] = "state"
    key: str
    value: Any
    deleted: bool = False
    relative: bool = False
    loaded: bool = False
    computed: tuple[str, ...] | None = None
    base: bytes | None = field(default=None, init=False, repr=False, compare=False, metadata={"logged": False})
    """The JSON that the write built on, until the event is logged. It is not stored."""

    @property
    def slot(self) -> str:
        return self.key


@dataclass(slots=True)
class Summarized(Event):
    """A reducer summed up the first `covers` messages of a view. `digest` identifies the last of them."""

    type: ClassVar[Literal["summary"]] = "summary"
    view: str
    covers: int
    digest: int
    summary: str

    @property
    def slot(self) -> str:
        return self.view


@dataclass(slots=True)
class ContextReduced(Event):
    """A request was too long for its model, so `agent` is sent less from here on. `tokens` is about how much.

    `summary` stands for the first `covers` messages of its view, the last of which `digest` identifies. Results are
    clipped among the first `clipped`, images are left out of the first `without_images`, and none of the first
    `capped` is longer than `max_chars`. `limit` is the context that the server has stated for `model`, if it has.
    `file_limits` says how many bytes of a file's text are shown, by the file's id.
    A strategy's shortened prompt has only `tokens`, and holds for that one decision.
    """

    type: ClassVar[Literal["context_reduced"]] = "context_reduced"
    agent: str
    tokens: int = 0
    summary: str = ""
    covers: int = 0
    digest: str = ""
    clipped: int = 0
    without_images: int = 0
    capped: int = 0
    max_chars: int = 0
    model: str | None = None
    limit: int = 0
    file_limits: dict[str, int] | None = None

    @property
    def slot(self) -> str:
        return self.agent


@dataclass(slots=True)
class ToolsOffered(Event):
    """`agent` has more than `max_tools` functions, and from here on is offered these, by the names that it calls them.

    Those that are always on offer, such as `find_tools`, are not listed.
    """

    type: ClassVar[Literal["tools_offered"]] = "tools_offered"
    agent: str
    functions: tuple[str, ...]

    @property
    def slot(self) -> str:
        return self.agent


@dataclass(slots=True)
class StrategyChanged(Event):
    """The fields of a Semantic Kernel strategy that keeps a position, so that a reopened session goes on from it."""

    type: ClassVar[Literal["strategy_state"]] = "strategy_state"
    strategy: str
    fields: dict[str, Any]

    @property
    def slot(self) -> str:
        return self.strategy


@dataclass(slots=True)
class StepStarted(Event):
    """Code began a `run.once`, or a delegation, whose events are under `turn:N` with N as `turn`.

    `state` has the values that a delegation starts from, of the keys that work beside it has added to.
    """

    type: ClassVar[Literal["step_started"]] = "step_started"
    agent: str
    turn: int = 0
    state: dict[str, Any] | None = None


@dataclass(slots=True)
class StepEnded(Event):
    """That step came to a `result` or a `failure`."""

    type: ClassVar[Literal["step_ended"]] = "step_ended"
    agent: str
    result: Any = None
    failure: Failure | None = None


@dataclass(slots=True)
class FailureCaught(Event):
    """Code went on after a step had failed, or it had given the step up, so a resumed run must meet the same."""

    type: ClassVar[Literal["failure_caught"]] = "failure_caught"
    agent: str


@dataclass(slots=True)
class TurnEnded(Event):
    """A custom or Semantic Kernel agent finished its turn, so a resumed run does not start it again."""

    type: ClassVar[Literal["turn_ended"]] = "turn_ended"
    agent: str


@dataclass(slots=True)
class RunEnded(Event):
    """The last event of a run, unless that is resumed. `detail` says which limit or strategy ended it.

    After an `error`, `code`, `agent` and `status` are that error's. `model` is as on `user_message`.
    After a pause, `waiting` has the ids of the calls and questions that it is for.
    `user` is whose session it is, where no `user_message` has said so.
    `state` has the keys that several unfinished branches added to, each with all their additions.
    """

    type: ClassVar[Literal["run_ended"]] = "run_ended"
    reason: Reason
    error: str | None = None
    usage: Usage = field(default_factory=Usage)
    detail: str = ""
    code: str | None = None
    agent: str | None = None
    status: int | None = None
    model: dict[str, Any] | None = None
    waiting: tuple[str, ...] | None = None
    user: str | None = None
    state: dict[str, Any] | None = None

    @property
    def resumable(self) -> bool:
        """True if the run can go on: it waits for a person, was cancelled or failed."""
        return self.reason in ("awaiting_approval", "awaiting_input", "cancelled", "error")


AnyEvent: TypeAlias = (
    UserMessage | Instruction | TextDelta | AgentMessage | ModelCalled | Selected | Judged | ToolCall | ApprovalNeeded
    | ApprovalDecided | ApprovalDropped | ToolResult | InputNeeded | InputGiven | InputAccepted | Progress | Retried
    | Transfer | Escalated | StateChanged | Summarized | ContextReduced | ToolsOffered | StrategyChanged
    | FilesAttached | StepStarted | StepEnded | FailureCaught | TurnEnded | BranchFailed | RunEnded
)  # fmt: skip
"""The built-in events, which a type checker tells apart by `type`. Find a plugin's event with `isinstance`."""
