"""What a remote agent has been told of a conversation, and what is new to it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from kernel_app import Event, Message, Run, request_index


@dataclass(slots=True)
class Briefed(Event):
    """The remote `context` holds the first `seen` messages of the agent's view, which `digest` identifies.

    `task` is the one that it has not finished. `owner` is the session, since a fork needs a context of its own.
    """

    type: ClassVar[str] = "a2a.briefed"
    agent: str
    owner: str
    context: str = ""
    task: str = ""
    seen: int = 0
    digest: str = ""

    @property
    def slot(self) -> str:
        return self.agent


def last_briefing(run: Run, agent: str) -> Briefed:
    last = run.transcript.latest(Briefed, agent)
    return last if last and last.owner == run.session and last.context else Briefed(agent, run.session)


def news(run: Run, agent: str, before: Briefed) -> tuple[list[Message], Briefed]:
    """The messages to send, and how things stand once they are sent."""
    view = run.transcript.view(agent)
    now = Briefed(agent, run.session, before.context, seen=len(view), digest=_digest(view))
    if not before.context:
        return [_as_history(it, agent) for it in view if it.role != "tool"], now
    start = before.seen
    if _digest(view[:start]) != before.digest:  # A request that was cancelled has left the conversation.
        start = request_index(view)
    return [it for it in view[start:] if it.role == "user" and it.name != agent], now


def _as_history(message: Message, agent: str) -> Message:
    own = message.role == "assistant" and message.name == agent
    return replace(message, text=f"[You] said: {message.text}") if own else message


def _digest(messages: Sequence[Message]) -> str:
    return hashlib.sha256(ascii([(it.name, it.text, len(it.files)) for it in messages]).encode()).hexdigest()[:16]
