"""What the strictest servers and chat templates refuse, all together."""

import json
import re
from collections.abc import Iterator
from typing import Any

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_MAY_FOLLOW = {None: ("system", "user"), "system": ("user",), "user": ("assistant",), "tool": ("tool", "assistant")}
_TOOL_FIELDS = {"type", "name", "description", "parameters", "strict"}
_CHAT_ONLY = ("messages", "max_tokens", "max_completion_tokens", "response_format", "reasoning_effort", "stop", "seed")


def faults_in(body: dict[str, Any]) -> Iterator[str]:
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    yield from (
        f"bad or repeated tool name {name!r}" for name in names if not _NAME.fullmatch(name) or names.count(name) > 1
    )
    fields = {field for tool in body.get("tools", ()) for field in tool["function"]}
    yield from (f"unknown field {field!r} in a tool" for field in sorted(fields - _TOOL_FIELDS))
    if "tool_choice" in body and not names:
        yield "tool_choice without tools"
    last: str | None = None
    waiting: list[str] = []
    seen: set[str] = set()
    for message in body["messages"]:
        role, made = message["role"], message.get("tool_calls", ())
        if role not in (("tool",) if waiting else _MAY_FOLLOW.get(last, ("user",))):
            yield f"{role} after {last}" + (" with a call unanswered" if waiting else "")
        if role == "tool" and (not waiting or waiting.pop(0) != message["tool_call_id"]):
            yield "a result that is not for the next call"
        if role != "tool" and not made and not message.get("content"):
            yield f"an empty {role} message"
        for each in made:
            yield from _faults_in_call(each, seen)
            waiting.append(each["id"])
        last = role
    if waiting or last not in ("user", "tool"):
        yield "the messages do not end where the model is to speak"


def faults_in_responses(body: dict[str, Any]) -> Iterator[str]:
    """What the Responses API refuses besides."""
    yield from (f"unknown parameter {name!r}" for name in _CHAT_ONLY if name in body)
    items: list[dict[str, Any]] = body["input"] if isinstance(body["input"], list) else []
    for item, following in zip(items, [*items[1:], {"type": "end"}], strict=False):
        if item.get("type") != "reasoning":
            continue
        if following.get("role") != "assistant" and following.get("type") not in ("function_call", "reasoning"):
            yield "reasoning without the item that followed it"
        if body.get("store") is False and not (item.get("encrypted_content") or item.get("content")):
            yield "reasoning that is neither stored nor sent"


def _faults_in_call(call: dict[str, Any], seen: set[str]) -> Iterator[str]:
    if not call["id"] or call["id"] in seen:
        yield f"missing or repeated call id {call['id']!r}"
    seen.add(call["id"])
    if not _NAME.fullmatch(call["function"]["name"]):
        yield f"bad function name {call['function']['name']!r}"
    try:
        if not isinstance(json.loads(call["function"]["arguments"]), dict):
            yield "arguments that are not an object"
    except ValueError:
        yield "arguments that are not JSON"
