"""Reading the JSON that a model wrote. It is repaired only where there is one possible meaning."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any

import json_repair
from pydantic_core import from_json

from kernel_app.models.request import JsonSchema
from kernel_app.schemas.expected import Expected
from kernel_app.values import well_formed

OUT_OF_RANGE = "<number out of range>"
"""Stands for a number such as `1e999`, which no log can hold. Every check refuses it, also after a resume."""

_BRACKET = re.compile(r"[\[{]")
_FENCE = re.compile(r"```\w*(.*)```", re.DOTALL)
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)
_STRUCTURE = re.compile(r"""(?:[\s{}\[\],:]|-?\d[\d.eE+-]*+|true|false|null|True|False|None|\w++(?=\s*:))*+""")
_FRACTION = re.compile(r"-?(?<!\w)\d++(?=[.eE])(?:\.\d+)?(?:[eE][+-]?\d+)?")
_MAX_REPAIR_CHARS = 100_000
_MAX_DEPTH = 100


@dataclass(frozen=True, slots=True)
class _Number:
    """A number that is not an integer, as it was written."""

    text: str


def parse_json(text: str, schema: JsonSchema | None = None) -> Any:
    """The value, also from fenced or sloppy JSON. Raises `ValueError` for text that is cut off or is not JSON."""
    return _fitted(_read(text), Expected(schema))


def json_in(reply: str, schema: JsonSchema | None = None) -> Any:
    """The JSON that a reply is or, after a remark such as "Here it is:", ends in. Raises `ValueError` if neither."""
    with suppress(ValueError):
        return parse_json(reply, schema)
    fenced = _FENCE.search(reply)
    if fenced and reply.count("{", 0, fenced.start()) <= reply.count("}", 0, fenced.start()):  # Not one inside a value.
        return parse_json(fenced[1], schema)
    for start in islice(_BRACKET.finditer(reply), 20):
        try:
            return parse_json(reply[start.start() :], schema)
        except ValueError:
            if re.match(r"""[\[{]\s*["'\[{]""", reply[start.start() :]):
                break  # A value that is cut off. What is nested in it must not pass for the whole.
    raise ValueError("the reply is not JSON")


def parse_arguments(text: str, schema: JsonSchema | None = None) -> dict[str, Any] | None:
    """A call's arguments, also when encoded twice or wrapped in a list. None if they cannot be known.

    With the function's `schema`, JSON text in place of an array or object is decoded, a `null` that can only mean
    "not given" is left out, and a decimal whose digits a float would change is kept as text.
    """
    try:
        value = _read(text or "{}")
        if isinstance(value, str):
            value = _read(value)
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        return {} if value in (None, []) else _fitted(value, Expected(schema)) if isinstance(value, dict) else None
    except ValueError:
        return None


def _read(text: str) -> Any:
    text = text.strip()
    if fenced := _FENCE.fullmatch(text):
        text = fenced[1].strip()
    try:
        from_json(text.encode())  # Unlike `json`, it refuses lone surrogates and endless nesting.
    except ValueError:
        if len(text) > _MAX_REPAIR_CHARS or not _is_whole(text):
            raise
        return _repaired(text)
    return json.loads(text, parse_float=_Number, parse_constant=lambda _: OUT_OF_RANGE)


def _is_whole(text: str) -> bool:
    """True if every string and bracket is closed, and no stray words stand between them."""
    bare = _STRING.sub("0", text)
    closed = bare.count("{") == bare.count("}") and bare.count("[") == bare.count("]")
    return closed and bare.startswith(("{", "[")) and bool(_STRUCTURE.fullmatch(bare))


def _repaired(text: str) -> Any:
    written = iter(_FRACTION.findall(_STRING.sub('""', text)))

    def as_written(rounded: str) -> _Number:
        """The repair rounds each number to a float, and keeps their order."""
        return _Number(next((it for it in written if float(it) == float(rounded)), rounded))

    try:
        repaired = well_formed(json.dumps(json_repair.loads(text, strict=True), ensure_ascii=False))
        return json.loads(repaired, parse_float=as_written, parse_constant=as_written)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def _fitted(value: Any, expected: Expected, depth: int = 0) -> Any:
    if depth > _MAX_DEPTH:
        raise ValueError("the JSON is nested too deeply")
    if isinstance(value, str) and not expected.options("string"):
        value = _decoded(value, expected)
    if isinstance(value, list):
        return [_fitted(item, expected.item(index), depth + 1) for index, item in enumerate(value)]
    if isinstance(value, dict):
        if all(type(it) in (int, bool) or (type(it) is str and not _BRACKET.search(it)) for it in value.values()):
            return value  # No schema could change any of these.
        expected = expected.narrowed(value)
        return {
            name: _fitted(item, expected.field(name), depth + 1)
            for name, item in value.items()
            if item is not None or not expected.is_optional(name) or expected.field(name).options("null")
        }
    return _number(value.text, expected) if isinstance(value, _Number) else value


def _decoded(text: str, expected: Expected) -> Any:
    with suppress(ValueError):
        inner = _read(text)
        if isinstance(inner, list | dict) and expected.options("array" if isinstance(inner, list) else "object"):
            return inner
    return text


def _number(text: str, expected: Expected) -> float | str:
    number = float(text)
    if not math.isfinite(number):
        return OUT_OF_RANGE
    if abs(number) >= 2**53 and expected.options("integer") and not expected.options("number"):
        # From here on a float skips integers.
        return int(exact) if (exact := Decimal(text)) == int(exact) else text
    if text == repr(number) and not text.endswith(".0"):
        return number
    as_text = expected.options("string")
    if any(it.get("format") == "decimal" or re.search(it.get("pattern", "(?!)"), "0") for it in as_text):
        # A pattern for decimals seldom allows an exponent. That of a zero can be too long to write out.
        return f"{Decimal(text):f}" if number else text
    return text if as_text and not (expected.options("number") or expected.options("integer")) else number
