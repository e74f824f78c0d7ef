"""Translation between our messages and Semantic Kernel's."""

from collections.abc import Iterable
from typing import Any

from semantic_kernel.connectors.ai import PromptExecutionSettings
from semantic_kernel.contents import (
    AuthorRole,
    ChatMessageContent,
    FunctionCallContent,
    FunctionResultContent,
    ImageContent,
    ReasoningContent,
    TextContent,
)

from kernel_app.errors import ConfigError
from kernel_app.messages import Call, Message
from kernel_app.values import as_text, jsonable, well_formed

_CARRIED = (TextContent, ImageContent, FunctionCallContent, FunctionResultContent, ReasoningContent)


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
    items += [FunctionCallContent(id=call.id, name=call.name, arguments=call.arguments) for call in message.calls]
    return ChatMessageContent(role=AuthorRole(message.role), items=items, name=message.name or None)


def from_contents(contents: Iterable[ChatMessageContent]) -> list[Message]:
    """Semantic Kernel's messages as ours. Content that cannot be carried is refused rather than dropped."""
    messages: list[Message] = []
    asked: dict[str | None, tuple[str, Call]] = {}
    for content in contents:
        items, name = content.items, content.name or ""
        if other := next((item for item in items if not isinstance(item, _CARRIED)), None):
            raise ConfigError(f"a message can hold text and images, not {type(other).__name__}")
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
        images = tuple(str(item.uri or item.data_uri) for item in items if isinstance(item, ImageContent))
        messages.append(Message(role, text, name if role == "assistant" else "", images, calls))
    return messages


def call_of(content: FunctionCallContent) -> Call:
    return Call(content.id or "", content.name or "", as_text(content.arguments or ""))


def settings_of(settings: PromptExecutionSettings | None) -> dict[str, Any]:
    """The values that were set, without Semantic Kernel's own bookkeeping."""
    if settings is None:
        return {}
    values = settings.extension_data | {name: getattr(settings, name) for name in settings.model_fields_set}
    own = (
        "service_id",
        "extension_data",
        "function_choice_behavior",
        "ai_model_id",
        "structured_json_response",
        "stream",
    )
    return {name: value for name, value in values.items() if name not in own and value is not None}
