"""Grammars that leave a model no way to write anything but what was asked for, in llguidance's Lark dialect."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from kernel_app import ToolSpec

_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}


def one_of(choices: Sequence[str]) -> str:
    return _grammar(f"start: {' | '.join(map(_literal, choices))}")


def fitting(schema: Mapping[str, Any]) -> str:
    return _grammar(f"start: {_json(schema)}")


def sentence_starting(opening: str) -> str:
    return _grammar(f'start: {_literal(opening)} /[^\\n.]{{1,200}}/ "."')


def call_to(tools: Sequence[ToolSpec], *, opening: str, optional: bool) -> str:
    """`opening`, then a JSON list of one call: allowed more, a small model adds calls that nobody asked for.

    If `optional`, the list may be empty, or give way to the first word of some prose.
    """
    start = f"{_literal(opening + '[')} call" + ('? "]" | /[^<\\[\\s]{1,12}/' if optional else ' "]"')
    rules = [f"start: {start}", f"call: {' | '.join(f'tool{index}' for index in range(len(tools)))}"]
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
