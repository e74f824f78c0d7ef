"""The chat completions protocol: our request as its JSON body, and its stream as our reply.

Servers add fields of their own for reasoning. A reasoning part's opaque data has the `field` that its text came in,
or the `tags` that it stood between, and the other fields of the `message` that must go back.
A call's opaque data is such fields of the call.
"""

from dataclasses import replace
from typing import Any

import orjson

from kernel_app.errors import ModelError
from kernel_app.messages import Call, Message, Opaque, Part, Reasoning, Text
from kernel_app.models.call_assembler import CallAssembler
from kernel_app.models.dialect import PLAIN_ID, Dialect, Quirk
from kernel_app.models.failures import error_in_stream, is_incomplete
from kernel_app.models.media import pdfs_in, written_out
from kernel_app.models.reader import ReplyReader, reply_of
from kernel_app.models.request import ModelReply, ModelRequest, ToolSpec
from kernel_app.models.settings import settings_for
from kernel_app.models.think_tags import ThinkingHabit

_LISTS = ("reasoning_details", "thinking_blocks")
"""OpenRouter's and LiteLLM's. Their entries are streamed in fragments."""
_SIGNATURES = ("extra_content", "thought_signature", "reasoning_opaque", "encrypted_content")
_CALL_SIGNATURES = ("extra_content", "thought_signature", "provider_specific_fields")
_WORDS = ("text", "summary", "thinking")
_ORDINARY = frozenset(("role", "content"))
_NO_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
"""What Google says to send with a call that Gemini did not make."""


def body_of(request: ModelRequest, dialect: Dialect) -> dict[str, Any]:
    body: dict[str, Any] = {"model": dialect.model, "messages": dialect.encoded_messages(request.messages, _message)}
    if request.tools:
        body["tools"] = dialect.encoded_tools(request.tools, _tool)
    body |= settings_for(request, dialect)
    if Quirk.MAX_COMPLETION_TOKENS in dialect.quirks and "max_tokens" in body:
        body.setdefault("max_completion_tokens", body.pop("max_tokens"))
    return body


def messages_of(request: ModelRequest, dialect: Dialect) -> list[dict[str, Any]]:
    """The body's messages as data."""
    messages: list[dict[str, Any]] = orjson.loads(orjson.dumps(dialect.encoded_messages(request.messages, _message)))
    return messages


def _tool(tool: ToolSpec) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _message(message: Message, dialect: Dialect) -> list[dict[str, Any]]:
    message = written_out(message) if message.files else message
    wire: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.role == "assistant":
        if message.calls:
            wire["content"] = message.text or None
            wire["tool_calls"] = [_call(it, dialect) for it in message.calls]
        if len(message.parts) > 1 and dialect.takes_reasoning:
            for part in message.parts:
                if type(part) is Reasoning:
                    _add_reasoning(wire, part, dialect.provider)
        _add_placeholders(wire, dialect.quirks)
    elif message.role == "tool" and message.answers:
        wire["tool_call_id"] = message.answers.id
    elif message.images or message.files:
        media = [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
        media += [{"type": "file", "file": {"filename": it.name, "file_data": it.url}} for it in pdfs_in(message)]
        wire["content"] = [{"type": "text", "text": message.text}, *media] if message.text else media
    return [wire]


def _call(call: Call, dialect: Dialect) -> dict[str, Any]:
    wire = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    return wire | (call.data_for(dialect.provider) or {}) if call.opaque and dialect.takes_reasoning else wire


def _add_placeholders(reply: dict[str, Any], quirks: frozenset[Quirk]) -> None:
    """For a server that demands what another provider's replies do not have."""
    if Quirk.NEEDS_REASONING in quirks:
        reply["reasoning_content"] = reply.get("reasoning_content") or " "  # Kimi takes an empty one for none.
    if Quirk.NEEDS_SIGNATURE in quirks and (calls := reply.get("tool_calls")):
        calls[0] = _NO_SIGNATURE | calls[0]  # Gemini signs only the first of several.


def _add_reasoning(wire: dict[str, Any], part: Reasoning, provider: str) -> None:
    if part.opaque is None and part.text and "tool_calls" in wire:  # From a store that did not note who gave it.
        wire["reasoning_content"] = part.text
    elif data := part.data_for(provider):
        wire |= data.get("message", {})
        if blocks := data.get("blocks"):
            wire["content"] = blocks + ([{"type": "text", "text": wire["content"]}] if wire["content"] else [])
        if field := data.get("field"):
            wire[field] = part.text
        # A model needs the thought that led to its calls. Chat templates take any other out.
        if (tags := data.get("tags")) and "tool_calls" in wire and not isinstance(wire["content"], list):
            wire["content"] = f"{tags[0]}\n{part.text}\n{tags[1]}\n\n{wire['content'] or ''}".rstrip()


class Reader(ReplyReader):
    protocol = "chat completions"

    def __init__(self, request: ModelRequest, dialect: Dialect, habit: ThinkingHabit) -> None:
        super().__init__(request, dialect, habit)
        self._calls = CallAssembler([tool.name for tool in request.tools])
        self._thought: list[str] = []
        self._field = ""
        self._fragments: dict[str, list[dict[str, Any]]] = {}
        self._signatures: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._choice: dict[str, Any] | None = None
        self._ending = ""

    def _read(self, event: dict[str, Any]) -> None:
        if error := event.get("error"):
            raise error_in_stream(error)
        if usage := event.get("usage"):
            self._usage, self.fingerprint = usage, event.get("system_fingerprint") or ""
        if not (choices := event.get("choices")):
            if event.get("object") == "error":  # vLLM's older form.
                raise error_in_stream(event)
            return
        if (choice := choices[0]).get("index"):  # A user's `n` asked for more replies than the one that we use.
            return
        self._choice = choice
        delta = choice.get("delta") or choice.get("message") or {}
        if not _ORDINARY.issuperset(delta):
            self._take_rest(delta)
        text = delta.get("content") or delta.get("refusal")
        if text and (text := self._splitter.feed(text if type(text) is str else self._take_blocks(text))):
            self._shown.append(text)
        if ending := choice.get("finish_reason"):
            self._take_ending(ending, choice)

    def _take_ending(self, ending: str, choice: dict[str, Any]) -> None:
        if error := choice.get("error"):
            raise error_in_stream(error)
        native = choice.get("native_finish_reason") or ""  # A gateway may call this failure a stop.
        self._ending = native if "malformed" in native.lower() else ending
        self._usage = self._usage or choice.get("usage") or {}  # Where Kimi puts it.
        is_incomplete(self._ending)  # Raises now, before a later chunk can call it a stop.

    def _take_blocks(self, blocks: list[dict[str, Any]]) -> str:
        if thinking := [it for it in blocks if it.get("type") in ("thinking", "redacted_thinking")]:
            self._splitter.server_splits()
            self._fragments.setdefault("blocks", []).extend(thinking)
        return "".join(it.get("text", "") for it in blocks if it.get("type", "text") in ("text", "output_text"))

    def _take_rest(self, delta: dict[str, Any]) -> None:
        field = "reasoning" if delta.get("reasoning") and not delta.get("reasoning_content") else "reasoning_content"
        if isinstance(thought := delta.get(field), str) and (thought or not self._field):
            self._field = field
            self._thought.append(thought)
            if thought:
                self._splitter.server_splits()
        for name in delta.keys() & _LISTS:
            self._fragments.setdefault(name, []).extend(delta[name] or ())
        for name in delta.keys() & _SIGNATURES:
            if delta[name]:
                self._signatures[name] = delta[name]
        for call in delta.get("tool_calls") or ():
            function = call.get("function") or {}
            data = {name: call[name] for name in _CALL_SIGNATURES if call.get(name)}
            self._calls.add(call.get("index"), call.get("id"), function.get("name"), function.get("arguments"), data)

    def _finish(self) -> ModelReply:
        if self._choice is None:
            raise ModelError("the server's reply holds no choices", retry=True)
        # Snowflake names no endings. A server whose chunks say `null` has promised one.
        unnamed = not self._streamed or (self.done and self._usage and self._choice.get("finish_reason", "") == "")
        incomplete = is_incomplete(self._ending or ("stop" if unnamed else ""))
        self._flush(incomplete=incomplete)
        parts = self._reasoning()
        if text := self._splitter.text:
            parts.append(Text(text))
        parts += map(self._marked, self._calls.calls(self._provider))
        return reply_of(parts, self._usage, incomplete=incomplete)

    def _reasoning(self) -> list[Part]:
        parts: list[Part] = []
        lists = {name: _merged(fragments) for name, fragments in self._fragments.items() if fragments}
        if self._field or lists or self._signatures:
            text = "".join(self._thought) or "".join(_words(it) for entries in lists.values() for it in entries)
            data = {"field": self._field, "blocks": lists.pop("blocks", None), "message": lists | self._signatures}
            parts.append(Reasoning(text, opaque=Opaque(self._provider, {k: v for k, v in data.items() if v})))
        if self._splitter.reasoning:
            tagged = Opaque(self._provider, {"tags": list(self._splitter.tags)})
            parts.append(Reasoning(self._splitter.reasoning, opaque=tagged))
        return parts

    def _marked(self, call: Call) -> Call:
        """An odd id goes back as it is to the provider that chose it, which may read something from it."""
        plain = call.opaque or not call.id or PLAIN_ID.fullmatch(call.id)
        return call if plain else replace(call, opaque=Opaque(self._provider, {}))


def _merged(fragments: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Streamed entries as a server that does not stream gives them, which is how they must go back."""
    runs: list[list[dict[str, Any]]] = []
    for fragment in fragments:
        last = runs[-1][-1] if runs else {}
        alike = runs and all(last.get(name) == fragment.get(name) for name in ("type", "index"))
        if not alike or last.get("signature") or last.get("data"):
            runs.append([])
        runs[-1].append(fragment)
    return [it for it in map(_entry, runs) if _words(it) or it.get("signature") or it.get("data")]


def _entry(fragments: list[dict[str, Any]]) -> dict[str, Any]:
    entry = fragments[0] | {name: value for it in fragments for name, value in it.items() if value}
    if name := next((name for name in _WORDS if entry.get(name)), None):
        words = "".join(map(_words, fragments))
        entry[name] = words if isinstance(entry[name], str) else [{"type": "text", "text": words}]
    return entry


def _words(entry: dict[str, Any]) -> str:
    words = next((entry[name] for name in _WORDS if entry.get(name)), "")
    return words if isinstance(words, str) else "".join(map(_words, words))  # Mistral nests them.
