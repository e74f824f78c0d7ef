"""Translation between our messages and Semantic Kernel's."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter
from semantic_kernel.connectors.ai import PromptExecutionSettings
from semantic_kernel.connectors.ai.completion_usage import CompletionUsage
from semantic_kernel.contents import (
    AuthorRole,
    FinishReason,
    FunctionCallContent,
    FunctionResultContent,
    ImageContent,
    ReasoningContent,
    TextContent,
)
from semantic_kernel.contents import ChatMessageContent as ChatMessageContent
from semantic_kernel.contents import StreamingChatMessageContent as StreamingChatMessageContent
from semantic_kernel.contents.binary_content import BinaryContent
from semantic_kernel.functions import KernelArguments

from kernel_app import events as ev
from kernel_app.errors import ConfigError
from kernel_app.files import IMAGES, File
from kernel_app.messages import Call, FileRef, Message, Part
from kernel_app.models.request import ModelReply
from kernel_app.values import as_text, jsonable, well_formed

C = TypeVar("C", bound=ChatMessageContent)

_CARRIED = (TextContent, BinaryContent, FunctionCallContent, FunctionResultContent, ReasoningContent)
_NOT_SENT = (
    "service_id",
    "ai_model_id",
    "extension_data",
    "function_choice_behavior",
    "structured_json_response",
    "stream",
)
_PARTS = "kernel_app_parts"
_PARTS_FORMAT = TypeAdapter(tuple[Part, ...], config=ConfigDict(defer_build=True))


def to_content(message: Message) -> ChatMessageContent:
    """A message as Semantic Kernel's type."""
    items: list[Any] = []
    if call := message.answers:
        items.append(FunctionResultContent(id=call.id, name=call.name, result=message.text))
    elif message.text:
        items.append(TextContent(text=message.text))
    items += [
        ImageContent(data_uri=url) if url.startswith("data:") else ImageContent(uri=url) for url in message.images
    ]
    items += map(_item_for, message.files)
    items += [FunctionCallContent(id=call.id, name=call.name, arguments=call.arguments) for call in message.calls]
    return ChatMessageContent(role=AuthorRole(message.role), items=items, name=message.name or None)


def _item_for(file: File | FileRef) -> BinaryContent | TextContent:
    if isinstance(file, FileRef):
        return TextContent(text=f"[File: {file.info}]")
    kind = ImageContent if file.media_type in IMAGES else BinaryContent
    content = kind(data=file.data, data_format="base64", mime_type=file.media_type)
    content.inner_content = file  # For its name, since metadata would become part of its `data_uri`.
    return content


def file_of(content: BinaryContent) -> File:
    if not content.can_read:
        raise ConfigError("a file in a message needs its data. Only an image can be given by its URL")
    own = content.inner_content
    name = own.name if isinstance(own, File) else content.metadata.get("filename") or content.metadata.get("name")
    stated = content.mime_type != content.default_mime_type
    return File(str(name or content.uri or ""), bytes(content.data), content.mime_type if stated else "")


def lasting_content(message: Message) -> ChatMessageContent:
    """The same, for a history that may be saved. Its metadata holds what the provider wants back, as JSON."""
    content = to_content(message)
    if any(part.opaque for part in message.parts):
        content.metadata[_PARTS] = _PARTS_FORMAT.dump_python(message.parts, mode="json")
    return content


def _as_written(message: Message, saved: object) -> Message:
    """A reply with the reasoning and signatures that came with it, unless its calls have been edited since."""
    written = replace(message, parts=_PARTS_FORMAT.validate_python(saved))
    if [replace(it, opaque=None) for it in written.calls] != list(message.calls):
        return message
    return written if written.text == message.text else replace(written, text=message.text)


def reply_content(reply: ev.AgentMessage, call: ev.ModelCalled | None) -> ChatMessageContent:
    """A reply, with what Semantic Kernel tells of the model call that gave it."""
    content = to_content(Message("assistant", reply.text, reply.agent))
    if reply.incomplete:
        content.metadata["incomplete"] = True
    return described(content, call.model, call.usage, reply.incomplete) if call else content


def results_content(reply: ev.AgentMessage, results: list[ev.ToolResult]) -> ChatMessageContent:
    """The reply of a turn that a filter ended: the results of its last calls, or what a guardrail left of its own."""
    final = next(it for it in results if it.final)
    shown = results if as_text(final.result) == reply.text else [replace(final, result=reply.text)]
    items: list[Any] = [
        FunctionResultContent(id=it.id, name=it.function.replace(".", "-", 1), result=it.error or it.result)
        for it in shown
    ]
    return ChatMessageContent(role=AuthorRole.TOOL, items=items, name=reply.agent)


def described(content: C, model: str, used: ev.Usage | ModelReply, incomplete: bool) -> C:
    """The content, with its finish reason, usage and model filled in."""
    calls = any(isinstance(item, FunctionCallContent) for item in content.items)
    content.finish_reason = FinishReason("length" if incomplete else "tool_calls" if calls else "stop")
    content.metadata["usage"], content.ai_model_id = usage_of(used), model
    return content


def usage_of(used: ev.Usage | ModelReply) -> CompletionUsage:
    counts: dict[str, Any] = {"prompt_tokens": used.input_tokens, "completion_tokens": used.output_tokens}
    if used.cached_tokens or used.reasoning_tokens:
        counts["prompt_tokens_details"] = {"cached_tokens": used.cached_tokens}
        counts["completion_tokens_details"] = {"reasoning_tokens": used.reasoning_tokens}
    return CompletionUsage(**counts)


def as_piece(
    agent: str | None, text: str, model: str | None, whole: ChatMessageContent | None = None
) -> StreamingChatMessageContent:
    """A piece of a reply. The last has the calls, usage and finish reason of the `whole`."""
    piece = StreamingChatMessageContent(
        AuthorRole.ASSISTANT, choice_index=0, content=text, name=agent, ai_model_id=model
    )
    if whole:
        piece.items += [item for item in whole.items if isinstance(item, FunctionCallContent)]
        piece.metadata, piece.finish_reason = whole.metadata, whole.finish_reason
    return piece


def with_arguments(
    own: KernelArguments | None, given: KernelArguments | None, values: dict[str, Any]
) -> KernelArguments:
    return (own or KernelArguments()) | (given or {}) | values


def from_contents(contents: Iterable[ChatMessageContent]) -> list[Message]:
    """Semantic Kernel's messages as ours. Content that cannot be carried is refused rather than dropped."""
    messages: list[Message] = []
    asked: dict[str | None, tuple[str, Call]] = {}
    for content in contents:
        items, name = content.items, content.name or ""
        if other := next((item for item in items if not isinstance(item, _CARRIED)), None):
            raise ConfigError(f"a message can hold text, images and files, not {type(other).__name__}")
        calls = tuple(call_of(item) for item in items if isinstance(item, FunctionCallContent))
        asked |= {call.id: (name, call) for call in calls}
        if content.role == AuthorRole.TOOL:
            for item in items:
                if isinstance(item, FunctionResultContent) and item.id in asked:
                    caller, call = asked[item.id]
                    messages.append(Message("tool", as_text(jsonable(item.result)), caller, answers=call))
            continue
        role: Any = "system" if content.role == AuthorRole.DEVELOPER else content.role.value
        text = well_formed("\n".join(item.text for item in items if isinstance(item, TextContent)))
        binary = [item for item in items if isinstance(item, BinaryContent)]
        images = tuple(item.data_uri or str(item.uri) for item in binary if _is_bare_image(item))
        files = [file_of(item) for item in binary if not _is_bare_image(item)]
        message = Message(role, text, name if role == "assistant" else "", images, calls, parts=files)
        messages.append(_as_written(message, content.metadata[_PARTS]) if _PARTS in content.metadata else message)
    return messages


def _is_bare_image(item: BinaryContent) -> bool:
    return isinstance(item, ImageContent) and not isinstance(item.inner_content, File)


def call_of(content: FunctionCallContent) -> Call:
    return Call(content.id or "", content.name or "", as_text(content.arguments or ""))


def settings_of(settings: PromptExecutionSettings | None) -> dict[str, Any]:
    """The values that were set, without Semantic Kernel's own bookkeeping."""
    if settings is None:
        return {}
    values = settings.extension_data | {name: getattr(settings, name) for name in settings.model_fields_set}
    return {name: value for name, value in values.items() if name not in _NOT_SENT and value is not None}
