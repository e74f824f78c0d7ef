"""What a run came to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from kernel_app import events as ev
from kernel_app.errors import AgentError
from kernel_app.log.paths import effective_events
from kernel_app.log.runs import awaiting_approval, is_reply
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

    @property
    def text(self) -> str:
        """The last reply."""
        return self._replies[-1].text if self._replies else ""

    @property
    def incomplete(self) -> bool:
        """True if the last reply was cut off, as by `max_tokens`."""
        return bool(self._replies) and self._replies[-1].incomplete

    @property
    def output(self) -> Output:
        """The last reply as its agent's `output_schema` has it: an instance of the class, or JSON data.

        It is None if there is no reply yet, as while a call waits for approval.
        """
        agent = self._team.agents.get(self._replies[-1].agent) if self._replies else None
        return cast(Output, agent.output_of(self.text) if agent else None)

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

    @cached_property
    def _replies(self) -> list[ev.AgentMessage]:
        return [it for it in effective_events(self.events) if isinstance(it, ev.AgentMessage) and is_reply(it)]
