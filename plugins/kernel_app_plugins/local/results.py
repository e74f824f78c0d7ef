"""A function's result as plain lines. Given JSON, a small model echoes it raw or loses fields."""

import json
import re
from collections.abc import Iterator
from datetime import date
from typing import Any

from kernel_app import as_text
from kernel_app_plugins.dates.words import WEEKDAY_NAMES

_DAY = re.compile(r'"(\d{4}-\d\d-\d\d)"')


def readable(result: str) -> str:
    """A timestamp costs 25 tokens, so on the one day that a result is about it is only the time."""
    if len(days := set(_DAY.findall(result))) == 1:
        result = re.sub(rf'"{days.pop()}T(\d\d:\d\d):00(?:Z|[+-][\d:]+)?"', r'"\1"', result)
    try:
        value = json.loads(_DAY.sub(_with_weekday, result))
    except ValueError:
        return result
    return "\n".join(_lines(value)) if value else _inline(value)


def _with_weekday(day: re.Match[str]) -> str:
    """A model cannot work it out, and then denies that the result is about the day that was asked for."""
    try:
        return f'"{day[1]} ({WEEKDAY_NAMES[date.fromisoformat(day[1]).weekday()]})"'
    except ValueError:
        return day[0]


def _lines(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        yield from _list("items", value)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _list(key, item) if item and isinstance(item, list) else [f"{key}: {_inline(item)}"]
    else:
        yield _inline(value)


def _list(name: str, items: list[Any]) -> Iterator[str]:
    """Counted and numbered, so that the model knows where to stop. A flag that all items share is said once."""
    rows = [item for item in items if isinstance(item, dict)]
    first = rows[0] if len(rows) == len(items) else {}
    shared = {key: it for key, it in first.items() if isinstance(it, bool) and all(row.get(key) is it for row in rows)}
    if shared:
        yield f"for all {name}: {_inline(shared)}"
    yield f"{name} ({len(items)}):"
    for number, item in enumerate(items, 1):
        own = {key: it for key, it in item.items() if key not in shared} if first else None
        yield f"{number}. {_row(own) if own else _inline(item)}"


def _row(row: dict[str, Any]) -> str:
    """Text in the first field is taken for the item's title."""
    (_, title), *rest = row.items()
    return f"{title} ({_inline(dict(rest))})" if rest and title and isinstance(title, str) else _inline(row)


def _inline(value: Any) -> str:
    if value in ([], {}, None):
        return "none"
    if isinstance(value, dict):
        pairs = ((key, item) for key, item in value.items() if item not in (None, ""))
        return ", ".join(
            f"{key}: ({_inline(it)})" if isinstance(it, dict) else f"{key}: {_inline(it)}" for key, it in pairs
        )
    return "; ".join(map(_inline, value)) if isinstance(value, list) else as_text(value)
