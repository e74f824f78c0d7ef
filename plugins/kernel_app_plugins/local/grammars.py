"""Grammars that leave a model no way to write anything but what was asked for, in llguidance's Lark dialect."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from kernel_app import ToolSpec
from kernel_app_plugins.local.transfers import TRANSFER
from kernel_app_plugins.local.written_calls import CLOSING, OPENINGS

_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}


def one_of(choices: Sequence[str]) -> str:
    return _grammar(f"start: {' | '.join(map(_literal, choices))}")


def fitting(schema: Mapping[str, Any]) -> str:
    return _grammar(f"start: {_json(schema)}")


def calls_to(tools: Sequence[ToolSpec], *, required: bool, most: int) -> str:
    """From one call to `most`, and nothing after them. Unless `required`, prose may come first, or alone.

    A reply that starts with a call but forgets its tag is held to the schema too, and ends there.
    """
    opening, closing = _literal(f"{OPENINGS[0]}\n"), _literal(f"\n{CLOSING}")
    # A transfer ends the turn, so no call may follow it.
    ordinary = [f"tool{index}" for index, tool in enumerate(tools) if tool.name != TRANSFER]
    earlier = f'(({" | ".join(ordinary)}) {closing} "\\n" {opening}){{0,{most - 1}}} ' if ordinary and most > 1 else ""
    untagged = "".join(f' | head{index} arguments{index} "}}"' for index in range(len(tools)))
    rules = [
        f"start: {opening} calls" if required else f'start: TEXT | prose "\\n" calls{untagged}',
        f"calls: {earlier}call {closing}",
        f"call: {' | '.join(f'tool{index}' for index in range(len(tools)))}",
        f"prose[lazy]: TEXT ({' | '.join(map(_literal, OPENINGS))})",
        "TEXT: /(.|\\n)*/",
    ]
    for index, tool in enumerate(tools):
        head = _literal(f'{{"name": {_literal(tool.name)}, "arguments": ')
        arguments = _json({"additionalProperties": False, "properties": {}, **tool.parameters, "type": "object"})
        rules += [f'tool{index}: {head} arguments{index} "}}"', f"arguments{index}: {arguments}"]
        rules.append(f"head{index}[lazy]: {head}")
    return _grammar(*rules)


def _grammar(*rules: str) -> str:
    return "\n".join(["%llguidance {}", *rules])


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _json(schema: Mapping[str, Any]) -> str:
    return "%json " + json.dumps({**schema, "x-guidance": _JSON_STYLE}, default=dict)
