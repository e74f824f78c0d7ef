"""The Responses API for the scripted server, whose scripts and checks are in the words of chat completions."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any

_USAGE = {
    "input_tokens": 10,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": 5,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 15,
}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


def as_chat(body: dict[str, Any]) -> dict[str, Any]:
    """A request's messages, tools and format as chat completions has them."""
    messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    for item in [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]:
        _add(messages, item)
    chat = body | {"messages": messages, "tools": [{"function": tool} for tool in body.get("tools", ())]}
    if shape := body.get("text", {}).get("format"):
        chat["response_format"] = {"type": shape["type"], "json_schema": shape}
    return chat


def _add(messages: list[dict[str, Any]], item: dict[str, Any]) -> None:
    kind = item.get("type", "message")
    if kind == "function_call_output":
        messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": _content(item["output"])})
    elif kind == "message" and item["role"] != "assistant":
        messages.append({"role": item["role"].replace("developer", "system"), "content": _content(item["content"])})
    elif kind in ("message", "function_call"):
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": None})
        if kind == "message":
            messages[-1]["content"] = (messages[-1]["content"] or "") + _content(item["content"])
        else:
            function = {"name": item["name"], "arguments": item["arguments"]}
            call = {"id": item["call_id"], "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)


def _content(content: str | list[dict[str, Any]]) -> Any:
    if isinstance(content, str):
        return content
    if all("text" in part for part in content):
        return "".join(part["text"] for part in content)
    return [
        {"type": "text", "text": it["text"]}
        if "text" in it
        else {"type": "file", "file": {"filename": it.get("filename"), "file_data": it["file_data"]}}
        if "file_data" in it
        else {"type": "image_url", "image_url": {"url": it["image_url"]}}
        for it in content
    ]


class ResponseWriter:
    """One response, built up from a script's deltas. Its methods give the events that tell of each step."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._items: dict[object, dict[str, Any]] = {}
        self._sequence = count()
        self.response = {"id": f"resp_{number}", "object": "response", "created_at": 0, "model": "scripted"}
        self._update(status="in_progress", output=[])

    def start(self) -> Iterator[dict[str, Any]]:
        yield self._event("created", response=self.response)

    def write(self, delta: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        if thought := delta.get("reasoning_content"):
            sealed = f"sealed_{self._number}"
            yield from self._open("reasoning", "rs", type="reasoning", summary=[], encrypted_content=sealed)
            self._items["reasoning"]["summary"].append({"type": "summary_text", "text": thought})
        if text := delta.get("content"):
            yield from self._open("text", "msg", type="message", role="assistant", status="completed", content=[])
            if not (content := self._items["text"]["content"]):
                content.append({"type": "output_text", "text": "", "annotations": []})
                yield self._about("text", "content_part.added", content_index=0, part=content[0])
            content[0]["text"] += text
            yield self._about("text", "output_text.delta", content_index=0, delta=text, logprobs=[])
        for call in delta.get("tool_calls", ()):
            key, function = call.get("index"), call["function"]
            named = {"call_id": call.get("id"), "name": function.get("name")}
            yield from self._open(key, "fc", type="function_call", **named, arguments="")
            self._items[key]["arguments"] += (arguments := function.get("arguments") or "")
            yield self._about(key, "function_call_arguments.delta", delta=arguments)

    def end(self, finish: str | None) -> Iterator[dict[str, Any]]:
        if finish is None:
            return
        for key, item in self._items.items():
            yield self._about(key, "output_item.done", item=item)
        self._update(status="completed", output=list(self._items.values()), usage=_USAGE)
        if finish in _INCOMPLETE:
            self._update(status="incomplete", incomplete_details={"reason": _INCOMPLETE[finish]})
        elif finish not in ("stop", "tool_calls"):
            self._update(status="failed", error={"code": "server_error", "message": finish})
        yield self._event(str(self.response["status"]), response=self.response)

    def whole(self, deltas: Iterable[Mapping[str, Any]], finish: str | None) -> Mapping[str, Any]:
        """The response of a request that does not stream."""
        for events in (*map(self.write, deltas), self.end(finish)):
            list(events)
        return self.response

    def _update(self, **fields: Any) -> None:
        self.response |= fields

    def _open(self, key: object, prefix: str, **item: Any) -> Iterator[dict[str, Any]]:
        if key not in self._items:
            self._items[key] = {"id": f"{prefix}_{self._number}_{len(self._items)}", **item}
            yield self._about(key, "output_item.added", item=self._items[key])

    def _about(self, key: object, kind: str, **fields: Any) -> dict[str, Any]:
        return self._event(kind, item_id=self._items[key]["id"], output_index=list(self._items).index(key), **fields)

    def _event(self, kind: str, **fields: Any) -> dict[str, Any]:
        return {"type": f"response.{kind}", "sequence_number": next(self._sequence), **fields}
