"""Functions, calls and results as text, in the tagged format that SmolLM3, Qwen and Hermes models were trained on."""

import json
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from kernel_app import Call, Message, ModelError, ModelReply, OnText, ToolSpec, request_index
from kernel_app_plugins.local.labels import is_labelled, label_of
from kernel_app_plugins.local.results import readable

OPENINGS = ("<tool_call>", "<tools>")
"""The second is a slip that a model makes when it means the first."""
CLOSING = "</tool_call>"
_OPENING = re.compile("|".join([*OPENINGS, r'\A(?=\{"name": "[\w.-]+", "arguments": )']))
_MARKUP = re.compile(r"<(?=\|\w+\|>|/?tool_(?:call|response)>)")
_TOOLS = """\
### Tools

You may call one or more functions to assist with the user query.
You are provided with function signatures within <tools></tools> XML tags:

<tools>
{}
</tools>

For each function call, return a json object with function name and arguments within <tool_call></tool_call> XML tags:
<tool_call>
{{"name": <function-name>, "arguments": <args-json-object>}}
</tool_call>"""
_LANGUAGES = {
    "[ぁ-ヿ]": "名前は原文のままにして、特に指示がなければ日本語で答えてください。",
    "[一-鿿]": "名字保持原文。Unless told otherwise, reply in Chinese: 用{}中文回答。",
    r"[^\W\x00-\x7f]": "Unless told otherwise, reply in the user's language.",
}
"""The reminder for a request with such letters. A title that is translated cannot be found by the next call."""
_RETRY = "If the call only had a slip in it, correct it and call again. Otherwise tell the user what is wrong."
_OWN_PART = "Now do your own part."
"""Otherwise a small model recites other agents' words, or answers the request as if it had no instructions."""
_REMINDER_CHARS = 160
_UNSAID = ("additionalProperties", "title", "maxLength")
"""The grammar enforces these, and on a CPU every 30 tokens of prompt are a second of waiting."""


def defused(message: Message) -> Message:
    """The server reads `<|im_end|>` in any text as the end of a turn, so a zero-width space is put into such tags."""
    text = _defuse(message.text)
    if text == message.text:
        return message
    return Message(message.role, text, message.name, calls=message.calls, answers=message.answers)


def as_text_only(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> list[Message]:
    """The whole conversation, with the functions after the instructions and each result on the user's side."""
    listed = [Message("system", _TOOLS.format(_defuse("\n".join(map(_signature, tools)))))] if tools else []
    system = [message for message in messages if message.role == "system"]
    return [*system, *listed, *_conversation(messages)]


def with_calls_read(reply: ModelReply) -> ModelReply:
    """The reply, with the calls that it wrote as real ones."""
    if not (opening := _OPENING.search(reply.text)):
        return reply
    calls, position = [], opening.end()
    try:
        while (position := reply.text.find("{", position)) >= 0:
            written, position = json.JSONDecoder().raw_decode(reply.text, position)
            calls.append((written["name"], _dumps(written["arguments"])))
    except (ValueError, LookupError):
        calls.clear()
    if not calls:
        begun = reply.text[opening.end() :][:80]
        raise ModelError(f"it did not finish a function call within max_tokens: {begun!r}", code="invalid_call")
    made = [Call(f"call_{secrets.token_hex(8)}", name, arguments) for name, arguments in calls]
    return replace(reply, text=reply.text[: opening.start()].rstrip(), calls=tuple(made))


@dataclass(slots=True)
class ProseOnly:
    """Passes a streamed reply on as far as its first call. What may be the start of one is held back."""

    on_text: OnText | None
    _text: str = ""
    _passed: int = 0

    async def __call__(self, piece: str) -> None:
        self._text = text = self._text + piece
        if opening := _OPENING.search(text):
            end = opening.start()
        elif text.startswith("{"):  # It may be a call with no tag.
            end = 0
        else:
            rest = range(self._passed, len(text) + 1)
            end = next(at for at in rest if any(tag.startswith(text[at:]) for tag in OPENINGS))
        await self._pass(len(text[:end].rstrip()))

    async def finish(self) -> None:
        if not _OPENING.search(self._text):
            await self._pass(len(self._text))

    async def _pass(self, end: int) -> None:
        if fresh := self._text[self._passed : end]:
            self._passed = end
            if self.on_text:
                await self.on_text(fresh)


def _defuse(text: str) -> str:
    return _MARKUP.sub("<\u200b", text)


def _conversation(messages: Sequence[Message]) -> Iterator[Message]:
    instructions, request = next((it.text for it in messages if it.role == "system"), ""), ""
    first_line = instructions.partition("\n")[0][:_REMINDER_CHARS]
    latest = request_index(messages)
    for at, (message, following) in enumerate(zip_longest(messages, messages[1:])):
        request = message.text if message.from_user else request
        if message.answers:
            reminder = [] if following and following.answers else _reminder(request, first_line)
            reminder = [_RETRY, *reminder] if message.text.startswith("Error: ") else reminder
            result = _defuse(readable(message.text))
            yield Message("user", "\n".join(["<tool_response>", result, "</tool_response>", *reminder]))
        elif at < latest and is_labelled(message):
            # On the user's side, another agent's earlier answer runs into the new request, and the model recites it.
            yield Message("assistant", message.text.removeprefix(label_of(message)), message.name)
        elif is_labelled(message) and not (following and is_labelled(following)):
            yield Message("user", f"{message.text}\n\n{_OWN_PART} {first_line}".rstrip(), message.name)
        elif message.role != "system":
            yield _with_calls_written(message)


def _reminder(request: str, first_line: str) -> list[str]:
    """Results are mostly in English, and a small model goes on in the language that it read last."""
    # GB 2312 lacks most traditional characters, and a model that is told only "Chinese" writes simplified ones.
    script = "繁體" if any(not it.encode("gb2312", "ignore") for it in re.findall("[一-鿿]", request)) else ""
    language = [line.format(script) for letters, line in _LANGUAGES.items() if re.search(letters, request)][:1]
    return [*language, first_line] if any(it.isalpha() and not it.isascii() for it in first_line) else language


def _with_calls_written(message: Message) -> Message:
    calls = (f'{{"name": {_dumps(it.name)}, "arguments": {_defuse(_respaced(it.arguments))}}}' for it in message.calls)
    text = "\n".join(filter(None, [message.text, *(f"{OPENINGS[0]}\n{call}\n{CLOSING}" for call in calls)]))
    return Message(message.role, text, message.name)


def _respaced(arguments: str) -> str:
    """As the grammar had the model write them, so that the server need not read them again."""
    try:
        return _dumps(json.loads(arguments or "{}"))
    except ValueError:
        return arguments


def _signature(tool: ToolSpec) -> str:
    properties = {name: _brief(schema) for name, schema in tool.parameters.get("properties", {}).items()}
    rest = {key: it for key, it in _brief(tool.parameters).items() if it and key not in ("type", "properties")}
    return _dumps({"name": tool.name, "description": tool.description, "parameters": properties, **rest})


def _brief(schema: Any) -> Any:
    if not isinstance(schema, Mapping):
        return schema
    said = {key: it for key, it in schema.items() if key not in _UNSAID and not key.startswith("x-")}
    return {key: it for key, it in said.items() if key != "default" or it}


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=dict)
