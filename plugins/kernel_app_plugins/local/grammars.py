"""Grammars that leave a model no way to write anything but what was asked for, in llguidance's Lark dialect."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from kernel_app import ToolSpec
from kernel_app_plugins.local.written_calls import CLOSING, OPENINGS

_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}


def one_of(choices: Sequence[str]) -> str:
    return _grammar(f"start: {' | '.join(map(_literal, choices))}")


def fitting(schema: Mapping[str, Any]) -> str:
    return _grammar(f"start: {_json(schema)}")


def calls_to(tools: Sequence[ToolSpec], *, required: bool, days: int = 0) -> str:
    """One or more calls, and nothing after them. Unless `required`, prose may come first, or alone.

    Given a number of `days`, no more calls than that go to functions that take one: a model may repeat them for ever.
    """
    opening, closing = _literal(f"{OPENINGS[0]}\n"), _literal(f"\n{CLOSING}")
    rules = [
        f"start: {opening} calls{days}" if required else f'start: TEXT | prose "\\n" calls{days}',
        f"prose[lazy]: TEXT ({' | '.join(map(_literal, OPENINGS))})",
        "TEXT: /(.|\\n)*/",
    ]
    costs = [int(bool(days and tool.days)) for tool in tools]
    for left in range(min(costs), days + 1):
        after = {
            cost: f' ("\\n" {opening} calls{left - cost})?' if left - cost >= min(costs) else "" for cost in (0, 1)
        }
        options = (f"tool{index} {closing}{after[cost]}" for index, cost in enumerate(costs) if cost <= left)
        rules.append(f"calls{left}: {' | '.join(options)}")
    for index, tool in enumerate(tools):
        head = _literal(f'{{"name": {_literal(tool.name)}, "arguments": ')
        arguments = _json({"additionalProperties": False, "properties": {}, **tool.parameters, "type": "object"})
        rules.append(f'tool{index}: {head} {arguments} "}}"')
    return _grammar(*rules)


def _grammar(*rules: str) -> str:
    return "\n".join(["%llguidance {}", *rules])


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _json(schema: Mapping[str, Any]) -> str:
    return "%json " + json.dumps({**schema, "x-guidance": _JSON_STYLE}, default=dict)
