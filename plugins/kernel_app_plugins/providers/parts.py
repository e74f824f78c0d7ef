"""Translation between our messages and Pydantic AI's."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

from pydantic_ai import messages as ai

from kernel_app import Call, File, Message, Opaque, Part, Reasoning, Text, alternating, as_text, written_out

_EMPTY = "(empty)"
"""All three providers refuse a message with no text."""


def parts_of(response: ai.ModelResponse, signer: str) -> Iterator[Part]:
    """What a provider's own tools did on its side, such as a web search, is left out."""
    for part in response.parts:
        data = {name: it for name, it in (part.provider_details or {}).items() if name == "thought_signature"}
        if isinstance(part, ai.ThinkingPart) and part.signature:
            data |= {"signature": part.signature} | ({"id": part.id} if part.id else {})  # An id marks it as redacted.
        opaque = Opaque(signer, data) if data else None
        if isinstance(part, ai.ToolCallPart):
            yield Call(part.tool_call_id, part.tool_name, as_text(part.args or {}), opaque=opaque)
        elif isinstance(part, ai.TextPart) and (part.content or data):
            yield Text(part.content, opaque=opaque)
        elif isinstance(part, ai.ThinkingPart) and (part.content or data):
            yield Reasoning(part.content, opaque=Opaque(signer, data))  # Marked even if unsigned, to stay at home.


def history_of(messages: Sequence[Message], provider: str, signer: str) -> list[ai.ModelMessage]:
    """The messages, with the reasoning and the signatures that `signer` gave, and no other's."""
    history: list[ai.ModelMessage] = []
    asked: list[ai.ModelRequestPart] = []
    ids = _CallIds()
    for message in alternating([it for it in messages if it.role != "assistant" or it.calls or it.text.strip()]):
        if message.role == "assistant":
            history += [ai.ModelRequest(asked)] if asked else []
            history.append(ai.ModelResponse(_said(message, provider, signer, ids), provider_name=provider))
            asked = []
        elif message.role == "system":
            asked += [ai.SystemPromptPart(message.text)] if message.text.strip() else []
        elif call := message.answers:
            asked.append(ai.ToolReturnPart(call.name, _content(message), ids.of_result(call)))
        else:
            asked.append(ai.UserPromptPart(_content(message)))
    return [*history, ai.ModelRequest(asked)]


def unsigned(messages: Sequence[Message]) -> list[Message]:
    """The messages without any provider's opaque data."""
    return [replace(it, parts=tuple(map(_unsigned, it.parts))) for it in messages]


def _unsigned(part: Part) -> Part:
    return part if isinstance(part, File) else replace(part, opaque=None)


class _CallIds:
    """Claude takes only short, plain ids, each used once. A call gets the same one in every later request."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()
        self._waiting: defaultdict[tuple[str, str], deque[str]] = defaultdict(deque)

    def of_call(self, call: Call) -> str:
        self._uses[id := call.id] += 1
        if self._uses[id] > 1 or not re.fullmatch(r"[\w-]{1,64}", id, re.ASCII):
            id = "call_" + sha256(f"{self._uses[id]} {id}".encode()).hexdigest()[:24]
        self._waiting[call.id, call.name].append(id)
        return id

    def of_result(self, call: Call) -> str:
        waiting = self._waiting[call.id, call.name]
        return waiting.popleft() if waiting else call.id


def _said(message: Message, provider: str, signer: str, ids: _CallIds) -> list[ai.ModelResponsePart]:
    said: list[ai.ModelResponsePart] = []
    for part in message.parts:
        data = part.data_for(signer) or {}
        signed: dict[str, Any] = {"provider_name": provider}
        if "thought_signature" in data:
            signed["provider_details"] = data
        if isinstance(part, Call):
            said.append(ai.ToolCallPart(part.name, part.arguments, ids.of_call(part), **signed))
        elif isinstance(part, Text) and (part.text.strip() or data):
            said.append(ai.TextPart(part.text, **signed))
        elif isinstance(part, Reasoning) and data:  # With no signature, Pydantic AI would send it as text.
            said.append(ai.ThinkingPart(part.text, id=data.get("id"), signature=data.get("signature"), **signed))
    while isinstance(said[-1], ai.ThinkingPart):  # Claude refuses a message that ends in thought.
        said.pop()
    return said


def _content(message: Message) -> str | list[ai.UserContent]:
    message = written_out(message) if message.files else message
    if not (message.images or message.files):
        return message.text if message.text.strip() else _EMPTY
    content: list[ai.UserContent] = [message.text] if message.text.strip() else []
    for url in message.images:
        content.append(ai.BinaryContent.from_data_uri(url) if url.startswith("data:") else ai.ImageUrl(url))
    pdfs = [it for it in message.files if isinstance(it, File)]
    return [*content, *(ai.BinaryContent(it.data, media_type=it.media_type) for it in pdfs)]
