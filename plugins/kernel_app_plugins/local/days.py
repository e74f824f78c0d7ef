"""The days that a request names. Left free, a small model makes up a year, skips a day, or makes up a day's events.

A parameter asks for this with `"x-day": true` in its schema. Its function must read phrases such as "next Friday".
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date

from kernel_app import Call, ModelReply, ModelRequest, ToolError, ToolSpec
from kernel_app_plugins.dates.phrases import day_named
from kernel_app_plugins.dates.spans import resolve_days
from kernel_app_plugins.local.times import names_a_time

_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+")
_PRESENT = re.compile(r"time is it|current time|現在|现在|[今ま]何時", re.IGNORECASE)
"""It counts as today. Otherwise a model takes the time of day from an event that it has seen."""
_MAX_WORDS, _LONGEST = 100, 7
_Period = tuple[date, date]


def held_to_days(request: ModelRequest) -> tuple[Sequence[ToolSpec], int]:
    """The functions, with each marked parameter held to the days of the user's latest request, and how many are due.

    All are due at the start of the turn, and then each day that no call has named yet.
    After that the dates in this turn's results are allowed too, for a chain of calls.
    """
    messages, marked = request.messages, {tool.name: tool for tool in request.tools if tool.days}
    turn = messages[max((at for at, it in enumerate(messages) if it.from_user), default=len(messages)) :]
    if not (marked and turn):
        return request.tools, 0
    calls = [call for message in turn for call in message.calls]
    if not (named := _days_named(turn[0].text)):
        # Told to move an event to two o'clock, a model may only say that it has.
        return request.tools, int(not calls and names_a_time(turn[0].text))
    if calls:
        seen = [period for call in calls for period in _periods_in(call)]
        if any(call.name not in marked for call in calls):  # Such as the clock, which takes no day and means today.
            seen.append((date.today(), date.today()))
        if left := [it for it, (first, last) in named.items() if not any(a <= last and first <= b for a, b in seen)]:
            return [_held(tool, left) for tool in marked.values()], len({named[it] for it in left})
    tools = request.tools
    if not calls and not any(first <= date.today() <= last for first, last in named.values()):
        tools = [tool for tool in tools if tool.parameters.get("required") or tool.days]  # Not the clock.
    days = [*named, *(day for it in turn if it.answers for day in _ISO_DAY.findall(it.text))]
    return [_held(tool, days) for tool in tools], 0 if calls else len(set(named.values()))


def each_day_once(reply: ModelReply, tools: Sequence[ToolSpec]) -> ModelReply:
    """A model that wanted one more day, and was held from it, repeats the call that it has just made."""
    marked = {tool.name for tool in tools if tool.days}
    calls = {(it.name, it.arguments) if it.name in marked else it.id: it for it in reply.calls}
    return reply if len(calls) == len(reply.calls) else replace(reply, calls=tuple(calls.values()))


def _held(tool: ToolSpec, days: Sequence[str]) -> ToolSpec:
    if not tool.days:
        return tool
    allowed = list(dict.fromkeys([*days, *(it[0].swapcase() + it[1:] for it in days)]))
    properties = tool.parameters["properties"]
    held = {name: {**properties[name], "enum": allowed} for name in tool.days}
    return replace(tool, parameters={**tool.parameters, "properties": {**properties, **held}})


def _periods_in(call: Call) -> Iterator[_Period]:
    with suppress(ValueError, AttributeError):
        yield from filter(None, (_period(it) for it in json.loads(call.arguments).values() if isinstance(it, str)))


def _days_named(text: str) -> dict[str, _Period]:
    """Each phrase that names a day or a period, and is not part of a longer one that names another day."""
    words = list(_WORD.finditer(text))[:_MAX_WORDS]

    def phrase(first: int, last: int) -> str:
        return text[words[first].start() : words[last].end()]

    spans = ((first, last) for first in range(len(words)) for last in range(first, min(first + _LONGEST, len(words))))
    days = {span: day for span in spans if (day := _period(phrase(*span)))}
    # "tomorrow" within "the day after tomorrow" is another day, but "Friday" within "on Friday" is the same,
    # and within "Monday to Friday" it is one end of the period.
    named = {
        phrase(a, b): day
        for (a, b), day in days.items()
        if all(day == it or it[0] < it[1] for (c, d), it in days.items() if c <= a <= b <= d)
    }
    return {"today": (date.today(), date.today())} if not named and _PRESENT.search(text) else named


def _period(phrase: str) -> _Period | None:
    if re.fullmatch(r"\d+(\.\d+)?|(.*\s)?(sun|sat|wed)", phrase, re.IGNORECASE):
        return None  # More often a number or a word than a day.
    with suppress(ToolError):
        return resolve_days(phrase, "", date.today())
    with suppress(ToolError):  # A phrase with two meanings goes to the function whole, which says so.
        return (date.min, date.min) if day_named(phrase, date.today()).rival else None
    return None
