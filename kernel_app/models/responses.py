"""OpenAI's Responses API: our request as its JSON body, and its events as our reply.

Nothing is stored at the provider. Each output item becomes one part, whose opaque data is what must go back of it.
"""

from typing import Any

from kernel_app.errors import ModelError
from kernel_app.messages import Call, Message, Opaque, Part, Reasoning, Text
from kernel_app.models.dialect import Dialect, Quirk
from kernel_app.models.failures import error_in_stream, is_incomplete
from kernel_app.models.media import pdfs_in, written_out
from kernel_app.models.reader import ReplyReader, reply_of
from kernel_app.models.request import ModelReply, ModelRequest, ToolSpec
from kernel_app.models.settings import settings_for
from kernel_app.models.think_tags import ThinkingHabit

_CHAT_ONLY = ("stream_options", "stop", "seed", "n", "logprobs", "logit_bias", "frequency_penalty", "presence_penalty")
"""Settings that this API refuses. The reader applies `stop`."""
_NESTED = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}
_MIN_OUTPUT_TOKENS = 16


def body_of(request: ModelRequest, dialect: Dialect) -> dict[str, Any]:
    items = dialect.encoded_messages(request.messages, _items)
    body: dict[str, Any] = {"model": dialect.model, "input": items, "store": False}
    if request.tools:
        body["tools"] = dialect.encoded_tools(request.tools, _tool)
    body |= _translated(settings_for(request, dialect))
    if Quirk.NO_INCLUDE not in dialect.quirks:
        body["include"] = list(dict.fromkeys([*body.get("include", ()), "reasoning.encrypted_content"]))
    return body


def _tool(tool: ToolSpec) -> dict[str, Any]:
    """Strict is the default here, and makes every optional parameter required."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", **function, "strict": False}


def _translated(chat: dict[str, Any]) -> dict[str, Any]:
    """Chat-style settings in this API's words. Those that are in its words already pass as they are."""
    settings = {name: value for name, value in chat.items() if value is not None and name not in _CHAT_ONLY}
    for name in ("max_completion_tokens", "max_tokens"):
        if isinstance(most := settings.get(name), int):
            del settings[name]
            settings.setdefault("max_output_tokens", max(most, _MIN_OUTPUT_TOKENS))
    for name, (outer, inner) in _NESTED.items():
        if name in settings:
            settings[outer] = {inner: settings.pop(name), **settings.get(outer, {})}
    if isinstance(shape := settings.get("response_format"), dict):
        del settings["response_format"]
        settings["text"] = {"format": _flat(shape, "json_schema"), **settings.get("text", {})}
    if isinstance(choice := settings.get("tool_choice"), dict):
        settings["tool_choice"] = _flat(choice, "function")
    return settings


def _flat(outer: dict[str, Any], inner: str) -> dict[str, Any]:
    return {name: value for name, value in outer.items() if name != inner} | dict(outer.get(inner, {}))


def _items(message: Message, dialect: Dialect) -> list[dict[str, Any]]:
    if message.role == "assistant":
        return _output_items(message, dialect)
    message = written_out(message) if message.files else message
    content: Any = message.text
    if message.images or message.files:
        media = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in message.images]
        media += [{"type": "input_file", "filename": it.name, "file_data": it.url} for it in pdfs_in(message)]
        content = [{"type": "input_text", "text": content}, *media] if content else media
    if call := message.answers:
        return [{"type": "function_call_output", "call_id": call.id, "output": content}]
    return [{"role": message.role, "content": content}]


def _output_items(message: Message, dialect: Dialect) -> list[dict[str, Any]]:
    """OpenAI refuses reasoning without the item that followed it, and that item's id without the reasoning."""
    items: list[dict[str, Any]] = []
    waiting: list[dict[str, Any]] = []
    reasoned = False
    for part in message.parts:
        data = part.data_for(dialect.provider)
        if type(part) is Reasoning:
            waiting += [{"type": "reasoning", **data}] if data and dialect.takes_reasoning else []
            continue
        if waiting and (data is not None or type(part) is Call):
            items, waiting, reasoned = items + waiting, [], True
        own = {name: value for name, value in (data or {}).items() if reasoned or name != "id"}
        if type(part) is Call:
            call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
            items.append({"type": "function_call", **call, **own})
        elif type(part) is Text and "id" in own:
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            items.append({"type": "message", "role": "assistant", "status": "completed", "content": content, **own})
        elif type(part) is Text:
            items.append({"type": "message", "role": "assistant", "content": part.text, **own})
    return items


class Reader(ReplyReader):
    protocol = "Responses"

    def __init__(self, request: ModelRequest, dialect: Dialect, habit: ThinkingHabit) -> None:
        super().__init__(request, dialect, habit)
        settings = settings_for(request, dialect) if request.settings else {}
        self._most, stops = _translated(settings).get("max_output_tokens"), settings.get("stop")
        self._stops = _Stops([stops] if isinstance(stops, str) else stops) if stops else None
        self._deltas: list[str] = []
        self._items: list[dict[str, Any]] = []
        self._response: dict[str, Any] = {}

    def _read(self, event: dict[str, Any]) -> None:
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._take(event["delta"])
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in ("response.reasoning_text.delta", "response.reasoning_summary_text.delta"):
            self._splitter.server_splits()
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._response, self.done = {"status": kind.removeprefix("response."), **event["response"]}, True
        elif kind == "error" or event.get("error"):
            raise error_in_stream(event)
        elif not self._streamed:
            self._response = event

    def _take(self, text: str) -> None:
        self._deltas.append(text)
        self._write(self._stops.feed(text) if self._stops else text)

    def _finish(self) -> ModelReply:
        if error := self._response.get("error"):
            raise error_in_stream(error)
        if not self._streamed and "output" not in self._response:
            raise ModelError("the server's reply holds no output", retry=True)
        status = self._response.get("status") or ""
        cause = (self._response.get("incomplete_details") or {}).get("reason")
        incomplete = is_incomplete("stop" if status == "completed" else cause or status)
        usage = self._response.get("usage") or {}
        incomplete |= usage.get("output_tokens", 0) == self._most  # llama.cpp calls such a reply completed.
        parts = [part for item in self._response.get("output") or self._items if (part := self._part(item))]
        written = "".join(part.text for part in parts if type(part) is Text)
        if written.startswith(streamed := "".join(self._deltas)):
            self._take(written[len(streamed) :])
        if self._stops:
            self._write(self._stops.waiting)
            incomplete &= not self._stops.reached
        self._flush(incomplete=incomplete)
        if self._splitter.text != written:
            parts = self._with_text_as_shown(parts)
        return reply_of(parts, usage, incomplete=incomplete)

    def _part(self, item: dict[str, Any]) -> Part | None:
        def kept(*names: str) -> Opaque:
            return Opaque(self._provider, {name: item[name] for name in names if item.get(name)})

        content = item.get("content") or []
        match item["type"]:
            case "function_call":
                return Call(item.get("call_id") or "", item["name"], item.get("arguments") or "", opaque=kept("id"))
            case "message" if text := "".join(it.get("text") or it.get("refusal") or "" for it in content):
                return Text(text, opaque=kept("id", "phase"))
            case "reasoning":
                summary = item.get("summary") or []
                data = kept("id", "content", "encrypted_content").data | {"summary": summary}
                # An id alone would name something that is not stored.
                opaque = Opaque(self._provider, data if content or "encrypted_content" in data else {})
                return Reasoning("\n\n".join(it["text"] for it in content or summary), opaque=opaque)
        return None

    def _with_text_as_shown(self, parts: list[Part]) -> list[Part]:
        thought, text = self._splitter.reasoning, self._splitter.text
        return [
            *(part for part in parts if type(part) is Reasoning),
            *([Reasoning(thought, opaque=Opaque(self._provider, {}))] if thought else []),
            *([Text(text)] if text else []),
            *(part for part in parts if type(part) is Call),
        ]


class _Stops:
    """Ends streamed text at the first stop sequence, holding back only what may be the start of one."""

    def __init__(self, sequences: list[str]) -> None:
        self._sequences = [it for it in sequences if it]
        self.waiting = ""
        self.reached = False

    def feed(self, piece: str) -> str:
        if self.reached:
            return ""
        text = self.waiting + piece
        if found := [at for it in self._sequences if (at := text.find(it)) >= 0]:
            self.reached, self.waiting = True, ""
            return text[: min(found)]
        begun = (size for it in self._sequences for size in range(1, len(it)) if text.endswith(it[:size]))
        end = len(text) - max(begun, default=0)
        self.waiting = text[end:]
        return text[:end]
