"""What a run came to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from kernel_app import events as ev
from kernel_app.errors import AgentError
from kernel_app.files import File
from kernel_app.log.paths import effective_events
from kernel_app.log.runs import awaiting_approval, awaiting_input, is_reply
from kernel_app.run.scope import TeamLike
from kernel_app.sk.contents import ChatMessageContent, reply_content

T = TypeVar("T")
Output = TypeVar("Output", default=Any, covariant=True)
"""The class that a chat agent was given as its `output_schema`."""


@dataclass(frozen=True)
class RunResult(Generic[Output]):
    """The replies of one run, why it ended, what it cost, and the session's state after it."""

    reason: ev.Reason
    detail: str
    usage: ev.Usage
    state: dict[str, Any]
    events: Sequence[ev.AnyEvent] = field(repr=False)
    _team: TeamLike = field(repr=False)
    files: list[File] = field(default_factory=list)
    """The files that functions returned in this run."""
    _gathered: list[Any] | None = field(default=None, repr=False)

    @property
    def text(self) -> str:
        """The last reply or, if the run waits for an answer, the question."""
        if self.reason == "awaiting_input":
            return self.questions[0].prompt
        return self._replies[-1].text if self._replies else ""

    @property
    def incomplete(self) -> bool:
        """True if the last reply was cut off, as by `max_tokens`."""
        return bool(self._replies) and self._replies[-1].incomplete

    @property
    def output(self) -> Output:
        """The last reply as its agent's `output_schema` has it: an instance of the class, or JSON data.

        If the run ended with a map, it is the list of that map's replies.
        It is None if there is no reply yet, as while a call waits for approval.
        """
        if self._gathered is not None:
            return cast(Output, self._gathered)
        agent = self._team.agents.get(self._replies[-1].agent) if self._replies else None
        return cast(Output, agent.output_of(self._replies[-1].text) if agent else None)

    def output_as(self, kind: type[T]) -> T:
        """`output`, checked to be of that class. Raises `AgentError` if it is not."""
        if not isinstance(output := self.output, kind):
            raise AgentError(f"the last reply is a {type(output).__name__}, not a {kind.__name__}", code="wrong_output")
        return output

    @cached_property
    def messages(self) -> list[ChatMessageContent]:
        """This run's replies, each under its agent's `name`."""
        calls = {it.path: it for it in self.events if isinstance(it, ev.ModelCalled) and it.answered}
        return [reply_content(reply, None if reply.step else calls.get(reply.path)) for reply in self._replies]

    @property
    def pending(self) -> list[ev.ApprovalNeeded]:
        """The calls that wait for `session.approve()` or `session.deny()`."""
        return awaiting_approval(self.events)

    @property
    def questions(self) -> list[ev.InputNeeded]:
        """The questions that wait. The session's next message answers the first, and `session.answer` any."""
        return awaiting_input(self.events)

    @property
    def dropped(self) -> list[ev.ApprovalDropped]:
        """The calls that were still waiting for approval when this run's message came, and so will never run."""
        return [it for it in self.events if isinstance(it, ev.ApprovalDropped)]

    @property
    def exhausted(self) -> list[str]:
        """The loops, at any depth, that gave up at their `max_iterations`."""
        return [*dict.fromkeys(it.agent for it in given_up(self.events, self._team.agents))]

    @property
    def run_id(self) -> str:
        """What `session.fork(before=...)` takes."""
        return self.events[-1].run if self.events else ""

    @cached_property
    def _replies(self) -> list[ev.AgentMessage]:
        said = [it for it in self.events if type(it) is ev.AgentMessage]
        if len(said) > 1 or (said and said[0].interrupted):
            said = [it for it in effective_events(self.events) if type(it) is ev.AgentMessage]
        return [it for it in said if is_reply(it)]


def given_up(run: Sequence[ev.Event], agents: Mapping[str, Any]) -> list[ev.Judged]:
    """A loop that has no way to end sooner was meant to make all its passes, so it has not given up."""
    capped = [it for it in run if isinstance(it, ev.Judged) and it.by == "max_iterations"]
    return [it for it in capped if getattr(agents.get(it.agent), "seeks_end", False)]
