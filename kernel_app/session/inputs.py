"""What a host hands to a run, as the events that open it."""

from collections.abc import Sequence
from typing import TypeAlias

from kernel_app import events as ev
from kernel_app.errors import ConfigError
from kernel_app.messages import Message
from kernel_app.run.guardrails import guarded
from kernel_app.run.scope import TeamLike
from kernel_app.schemas.arguments import parse_arguments
from kernel_app.sk.contents import ChatMessageContent, from_contents, to_content
from kernel_app.values import well_formed

Input: TypeAlias = str | ChatMessageContent | Sequence[str | ChatMessageContent]
"""A request, or earlier messages that end in one."""

MAX_MESSAGE_CHARS = 10_000_000


def as_contents(given: Input | None) -> list[ChatMessageContent]:
    items: Sequence[object] = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [_as_content(item) for item in items]


def _as_content(item: object) -> ChatMessageContent:
    if isinstance(item, str):
        return to_content(Message("user", well_formed(item)))
    if not isinstance(item, ChatMessageContent):
        raise ConfigError(f"a message is text or a ChatMessageContent, not {type(item).__name__}")
    return item


async def opening_events(given: Input, team: TeamLike) -> list[ev.Event]:
    messages = [Message("user", well_formed(given))] if isinstance(given, str) else from_contents(as_contents(given))
    if messages and messages[-1].from_user and not (messages[-1].text.strip() or messages[-1].images):
        raise ConfigError("the message is empty")
    events: list[ev.Event] = []
    for message in messages:
        if len(message.text) > MAX_MESSAGE_CHARS:
            raise ConfigError(f"a message is longer than the limit of {MAX_MESSAGE_CHARS:,} characters")
        if message.role == "user":
            text = await guarded(team.on_input, message.text)
            if message.text.strip() and not (text.strip() or message.images):
                raise ConfigError("on_input left nothing of the message", code="guardrail")
            events.append(ev.UserMessage(text, message.images, shape=team.shape, model=team.model_choice))
        else:
            events += _events_of(message)
    return events


def _events_of(message: Message) -> list[ev.Event]:
    if message.role == "system":
        return [ev.Instruction(message.text)]
    if call := message.answers:
        return [ev.ToolResult(message.name, call.id, call.name, {}, message.text)]
    said = ev.AgentMessage(message.name, message.text, interim=bool(message.calls))
    said.parts = message.parts if any(part.opaque for part in message.parts) else None
    calls = [
        ev.ToolCall(message.name, call.id, call.name, parse_arguments(call.arguments) or {}, call.name)
        for call in message.calls
    ]
    return [said, *calls]
