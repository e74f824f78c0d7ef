"""Grammars that leave a model no way to write anything but what was asked for, in llguidance's Lark dialect."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kernel_app import ToolSpec

_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}
_ABOUT_A_DATE = re.compile(r"(?<![a-z])date(?![a-z])", re.IGNORECASE)


def one_of(choices: Sequence[str]) -> str:
    return _grammar(f"start: {' | '.join(map(_literal, choices))}")


def fitting(schema: Mapping[str, Any]) -> str:
    return _grammar(f"start: {_json(schema)}")


def call_to(tools: Sequence[ToolSpec], *, opening: str, optional: bool, dates_in_words: bool) -> str:
    """`opening`, then a JSON list of one call: allowed more, a small model adds calls that nobody asked for.

    If `optional`, the list may be empty, or give way to the first word of some prose.
    """
    start = f"{_literal(opening + '[')} call" + ('? "]" | /[^<\\[\\s]{1,12}/' if optional else ' "]"')
    rules = [f"start: {start}", f"call: {' | '.join(f'tool{index}' for index in range(len(tools)))}"]
    for index, tool in enumerate(tools):
        head = _literal(f'{{"name": {_literal(tool.name)}, "arguments": ')
        rules.append(f'tool{index}: {head} {_json(_arguments(tool.parameters, dates_in_words))} "}}"')
    return _grammar(*rules)


def _arguments(schema: Mapping[str, Any], dates_in_words: bool) -> dict[str, Any]:
    """A model that was told no year makes one up. Kept from starting with a digit, it passes on "tomorrow"."""
    properties = dict(schema.get("properties", {}))
    for name, it in properties.items():
        free_text = dates_in_words and isinstance(it, Mapping) and not it.keys() & {"enum", "format", "pattern"}
        if free_text and _ABOUT_A_DATE.search(f"{name} {it.get('description', '')}"):
            properties[name] = {**it, "pattern": "^[^0-9].{0,60}$"}
    return {"additionalProperties": False, **schema, "type": "object", "properties": properties}


def _grammar(*rules: str) -> str:
    return "\n".join(["%llguidance {}", *rules])


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _json(schema: Mapping[str, Any]) -> str:
    return "%json " + json.dumps({**schema, "x-guidance": _JSON_STYLE}, default=dict)
