"""The chat completions protocol: our request as its JSON body, and its stream as our reply."""

from collections.abc import Iterator
from typing import Any

import orjson

from kernel_app.errors import ModelError
from kernel_app.messages import Message
from kernel_app.models.alternation import alternating
from kernel_app.models.call_assembler import CallAssembler
from kernel_app.models.failures import message_of
from kernel_app.models.request import JsonSchema, ModelReply, ModelRequest

MAX_REPLY_BYTES = 64 * 2**20
"""The most that one response may send: about 250,000 tokens at the protocol's 250 bytes a chunk."""


def body_of(request: ModelRequest, model: str) -> dict[str, Any]:
    """The body that any server must take."""
    body: dict[str, Any] = {
        "model": model,
        "messages": [_message(message) for message in alternating(request.messages)],
    }
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        if request.tool_choice != "auto":
            body["tool_choice"] = request.tool_choice
    settings = dict(request.settings)
    settings |= settings.pop("extra_body", {})
    if stops := settings.pop("stop_sequences", None):  # What Semantic Kernel's prompt files call it.
        settings.setdefault("stop", stops)
    if not request.tools:
        settings.pop("parallel_tool_calls", None)  # OpenAI refuses it without tools.
    if describe := getattr(settings.get("response_format"), "model_json_schema", None):
        settings["response_format"] = _format(describe(), strict=False)
    return {**body, **settings, "stream": True}


def extras_of(request: ModelRequest) -> dict[str, Any]:
    """What we add of our own accord, and can do without where a server rejects it."""
    extras: dict[str, Any] = {"stream_options": {"include_usage": True}}
    if request.choices:
        choice = {"choice": {"type": "string", "enum": request.choices}}
        schema = {"type": "object", "properties": choice, "required": ["choice"], "additionalProperties": False}
        extras |= {"temperature": 0, "response_format": _format(schema, strict=True)}
    elif request.schema and request.schema.get("type") == "object":
        # Strict mode refuses optional fields and most keywords, and the caller validates the reply anyway.
        extras["response_format"] = _format(request.schema, strict=False)
    return extras


def _format(schema: JsonSchema, *, strict: bool) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": strict, "schema": schema}}


def _message(message: Message) -> dict[str, Any]:
    wire: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.answers:
        wire["tool_call_id"] = message.answers.id
    elif message.calls:
        wire["content"] = message.text or None
        wire["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ]
        if message.reasoning:
            wire["reasoning_content"] = message.reasoning
    elif message.images:
        images = [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
        wire["content"] = [{"type": "text", "text": message.text}, *images] if message.text else images
    return wire


class ReplyReader:
    """Reads a response body: server-sent events, or the one JSON document of a server that does not stream."""

    def __init__(self) -> None:
        self._size = 0
        self._line = bytearray()
        self._document: list[bytearray] = []
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls = CallAssembler()
        self._finish: str | None = None
        self._usage: dict[str, int] = {}
        self._answered = False
        self.done = False
        """True once the server has said that the stream is over."""

    def feed(self, data: bytes) -> Iterator[str]:
        """Take the next bytes, and yield the reply's text in them."""
        self._size += len(data)
        if self._size > MAX_REPLY_BYTES:
            raise ModelError(f"the reply is larger than the limit of {MAX_REPLY_BYTES >> 20} MB")
        self._line += data
        if b"\n" not in data:
            return
        *lines, self._line = self._line.split(b"\n")
        for line in lines:
            if not line.startswith(b"data:"):
                if not self._answered:
                    self._document.append(line)
            elif (payload := line[5:].strip()) == b"[DONE]":
                self.done = True
            elif payload and (text := self._read(payload)):
                yield text

    def end(self) -> Iterator[str]:
        """Yield what text was still waiting for a line end."""
        yield from self.feed(b"\n")
        document = b"\n".join(self._document).strip()
        if not self._answered and document.startswith((b"{", b"<")) and (text := self._read(document)):
            yield text

    def reply(self) -> ModelReply:
        if not self._answered:
            raise ModelError("the server's reply holds no choices")
        return ModelReply(
            "".join(self._text),
            self._calls.calls(),
            "".join(self._reasoning),
            incomplete=self._finish in (None, "length", "content_filter"),
            input_tokens=self._usage.get("prompt_tokens") or 0,
            output_tokens=self._usage.get("completion_tokens") or 0,
        )

    def _read(self, payload: bytes | bytearray) -> str | None:
        try:
            chunk = orjson.loads(payload)
            if error := chunk.get("error"):
                raise ModelError(f"the server reported an error: {message_of(error)}")
            self._usage = chunk.get("usage") or self._usage
            return self._take(choices[0]) if (choices := chunk.get("choices")) else None
        except (ValueError, AttributeError, LookupError, TypeError) as error:
            start = payload[:80].decode(errors="replace")
            raise ModelError(f"the reply is not in the chat completions format: {start!r}") from error

    def _take(self, choice: dict[str, Any]) -> str | None:
        self._answered = True
        self._finish = choice.get("finish_reason") or self._finish
        delta = choice.get("delta") or choice.get("message") or {}
        text: str | None = delta.get("content") or delta.get("refusal")
        if isinstance(text, list):
            text = "".join(part.get("text", "") for part in text)
        if text:
            self._text.append(text)
        if thought := delta.get("reasoning_content") or delta.get("reasoning"):
            self._reasoning.append(thought)
        for call in delta.get("tool_calls") or ():
            function = call.get("function") or {}
            self._calls.add(call.get("index"), call.get("id"), function.get("name"), function.get("arguments"))
        return text
