"""What a run came to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from semantic_kernel.contents import ChatMessageContent

from kernel_app import events as ev
from kernel_app.log.paths import in_call, standing
from kernel_app.log.session_log import awaiting_approval
from kernel_app.messages import Message
from kernel_app.sk.contents import to_content

if TYPE_CHECKING:
    from kernel_app.team.team import Team


@dataclass(frozen=True)
class RunResult:
    """The replies of one run, why it ended, what it cost, and the session's state after it."""

    reason: ev.Reason
    detail: str
    usage: ev.Usage
    state: dict[str, Any]
    events: Sequence[ev.Event] = field(repr=False)
    _team: Team = field(repr=False)

    @property
    def text(self) -> str:
        """The last reply."""
        return self._replies[-1].text if self._replies else ""

    @property
    def output(self) -> Any:
        """The last reply as its agent's `output_schema` has it: an instance of the class, or JSON data."""
        agent = self._team.agents.get(self._replies[-1].agent) if self._replies else None
        return agent.output_of(self.text) if agent else None

    @cached_property
    def messages(self) -> list[ChatMessageContent]:
        """This run's replies, each under its agent's `name`."""
        return [reply_content(reply) for reply in self._replies]

    @property
    def pending(self) -> list[ev.ApprovalNeeded]:
        """The calls that wait for `session.approve()` or `session.deny()`."""
        return awaiting_approval(self.events)

    @cached_property
    def _replies(self) -> list[ev.AgentMessage]:
        return [event for event in standing(self.events) if isinstance(event, ev.AgentMessage) and is_reply(event)]


def is_reply(event: ev.AgentMessage) -> bool:
    """True for what the user is answered: not earlier history, a remark beside a call, or a called agent's words."""
    return bool(event.path) and not event.interim and not in_call(event.path)


def reply_content(reply: ev.AgentMessage) -> ChatMessageContent:
    content = to_content(Message("assistant", reply.text, reply.agent))
    if reply.incomplete:
        content.metadata["incomplete"] = True
    return content


def usage_of(run: Sequence[ev.Event]) -> ev.Usage:
    return sum((event.usage for event in run if isinstance(event, ev.ModelCalled)), ev.Usage())
