"""What a small model may write for a date. Left free, it makes up a year, or copies "tomorrow" from an example."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from kernel_app import Message, ToolError
from kernel_app_plugins.dates.phrases import resolve_day

_ABOUT_A_DATE = re.compile(r"(?<![a-z])date(?![a-z])", re.IGNORECASE)
_YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)")
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+")
_MAX_WORDS, _LONGEST, _AROUND = 200, 7, 3


def with_dates_held(schema: Mapping[str, Any], messages: Sequence[Message]) -> dict[str, Any]:
    """A function's parameters, with a lone date held to the request's own words, and any date kept from digits.

    Neither applies once the instructions, or anything since the user last spoke, name a year.
    """
    asked = max((index for index, message in enumerate(messages) if message.from_user), default=0)
    if any(_YEAR.search(it.text) for index, it in enumerate(messages) if index >= asked or it.role == "system"):
        return dict(schema)
    properties = dict(schema.get("properties", {}))
    dates = [name for name, it in properties.items() if _is_free_date(name, it)]
    named = _days_named(messages[asked].text) if len(dates) == 1 else []
    for name in dates:
        properties[name] = {**properties[name], **({"enum": named} if named else {"pattern": "^[^0-9].{0,60}$"})}
    return {**schema, "properties": properties}


def _is_free_date(name: str, schema: Any) -> bool:
    free = (
        isinstance(schema, Mapping)
        and schema.get("type") == "string"
        and not schema.keys() & {"enum", "format", "pattern"}
    )
    return free and bool(_ABOUT_A_DATE.search(f"{name} {schema.get('description', '')}"))


def _days_named(text: str) -> list[str]:
    """Each whole phrase that names a day. It may take words ahead of it along, as in "a week from Friday"."""
    words = list(_WORD.finditer(text))[:_MAX_WORDS]

    def phrase(first: int, last: int) -> str:
        return text[words[first].start() : words[last].end()]

    spans = ((first, last) for first in range(len(words)) for last in range(first, min(first + _LONGEST, len(words))))
    days = {span: day for span in spans if (day := _day(phrase(*span)))}
    # "tomorrow" within "the day after tomorrow" is another day, but "Friday" within "on Friday" is the same.
    whole = [
        (a, b) for (a, b), day in days.items() if all(day == it for (c, d), it in days.items() if c <= a <= b <= d)
    ]
    found = [phrase(start, last) for first, last in whole for start in range(max(0, first - _AROUND), first + 1)]
    return list(dict.fromkeys([*found, *(it[0].swapcase() + it[1:] for it in found)]))


def _day(phrase: str) -> date | None:
    if phrase.isdigit() or phrase.lower().endswith(("sun", "sat", "wed")):
        return None  # More often a count or a word than a day.
    try:
        return resolve_day(phrase, date.today())
    except ToolError:
        return None
