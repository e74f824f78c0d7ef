"""What a host hands to a run, as the events that open it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from kernel_app import events as ev
from kernel_app.errors import ConfigError
from kernel_app.files import File
from kernel_app.log.session_files import SessionFiles
from kernel_app.messages import Message
from kernel_app.run.guardrails import guarded, guarded_message
from kernel_app.run.scope import TeamLike
from kernel_app.schemas.arguments import parse_arguments
from kernel_app.session.attachments import Attachments, as_files
from kernel_app.sk.contents import ChatMessageContent, from_contents, to_content
from kernel_app.values import well_formed

Input: TypeAlias = str | ChatMessageContent | Sequence[str | ChatMessageContent]
"""A request, or earlier messages that end in one."""

MAX_MESSAGE_CHARS = 10_000_000


class Opening(NamedTuple):
    events: list[ev.Event]
    data: dict[str, bytes]
    """The bytes of their files, by id."""


def as_contents(given: Input | None) -> list[ChatMessageContent]:
    items: Sequence[object] = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [_as_content(item) for item in items]


def _as_content(item: object) -> ChatMessageContent:
    if isinstance(item, str):
        return to_content(Message("user", well_formed(item)))
    if not isinstance(item, ChatMessageContent):
        fix = ". Attach it with files=[...]" if isinstance(item, File) else ""
        raise ConfigError(f"a message is text or a ChatMessageContent, not {type(item).__name__}{fix}")
    return item


async def opening_events(given: Input, team: TeamLike, kept: SessionFiles, files: Iterable[File] = ()) -> Opening:
    messages = [Message("user", well_formed(given))] if isinstance(given, str) else from_contents(as_contents(given))
    if files and (files := as_files(files)):
        request = messages.pop() if messages and messages[-1].from_user else Message("user")
        messages.append(replace(request, parts=(*request.parts, *files)))
    if messages and (last := messages[-1]).from_user and not (last.text.strip() or last.images or last.files):
        raise ConfigError("the message is empty")
    events: list[ev.Event] = []
    attached: Attachments | None = None
    for message in messages:
        if len(message.text) > MAX_MESSAGE_CHARS:
            raise ConfigError(f"a message is longer than the limit of {MAX_MESSAGE_CHARS:,} characters")
        if message.role == "user":
            text = await guarded(team.on_input, message.text)
            if message.text.strip() and not (text.strip() or message.images or message.files):
                raise ConfigError("on_input left nothing of the message", code="guardrail")
            events.append(said := ev.UserMessage(text, shape=team.shape, model=team.model_choice))
            if message.images or message.files:
                attached = attached or Attachments(team, kept.can_keep)
                said.images, said.files = await attached.take(message)
        elif message.files:
            raise ConfigError("only the user's messages can hold files")
        else:
            events += _events_of(await guarded_message(team.on_input, message) if team.on_input else message)
    return Opening(events, attached.data if attached else {})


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
