"""Reading the JSON that a model wrote. It is repaired only where there is one possible meaning."""

import re
from typing import Any

import json_repair
from pydantic_core import from_json

from kernel_app.values import jsonable

_FENCE = re.compile(r"```\w*(.*)```", re.DOTALL)
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)
_STRUCTURE = re.compile(r"""(?:[\s{}\[\],:]|-?\d[\d.eE+-]*+|true|false|null|True|False|None|\w++(?=\s*:))*+""")
_MAX_REPAIR_CHARS = 100_000


def parse_json(text: str) -> Any:
    """The value, also from fenced or sloppy JSON. Raises `ValueError` for text that is cut off or is not JSON."""
    text = text.strip()
    if fenced := _FENCE.fullmatch(text):
        text = fenced[1].strip()
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        if len(text) > _MAX_REPAIR_CHARS or not _is_whole(text):
            raise
    return jsonable(json_repair.loads(text, strict=True))


def parse_arguments(text: str) -> dict[str, Any] | None:
    """A call's arguments, also when encoded twice or wrapped in a list. None if they cannot be known."""
    try:
        value = parse_json(text or "{}")
        if isinstance(value, str):
            value = parse_json(value)
    except ValueError:
        return None
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return {} if value in (None, []) else value if isinstance(value, dict) else None


def _is_whole(text: str) -> bool:
    """True if every string and bracket is closed, and no stray words stand between them."""
    bare = _STRING.sub("0", text)
    closed = bare.count("{") == bare.count("}") and bare.count("[") == bare.count("]")
    return closed and bare.startswith(("{", "[")) and bool(_STRUCTURE.fullmatch(bare))
