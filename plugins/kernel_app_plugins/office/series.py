"""The events that share a UID: a single event, or a repeating one with its changed instances."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import cast

import recurring_ical_events
from icalendar import Event, vDuration, vRecur

from .blocks import Block
from .limits import MAX_EVENT_BYTES, check_repeats, check_rule
from .times import Times, values

_WHEN = {b"DTSTART", b"DTEND", b"DURATION", b"RRULE", b"RDATE", b"RECURRENCE-ID"}
_READ = _WHEN | {b"UID", b"EXDATE", b"EXRULE", b"SEQUENCE", b"SUMMARY", b"LOCATION", b"STATUS", b"TRANSP"}
_DAY = re.compile(rb"(?::|UNTIL=)(\d{8})", re.I)
_ALWAYS = (date.min.toordinal(), date.max.toordinal())
# No two zones are further apart than this, so days can be compared before any zone is known.
_ZONE_SLACK = 2


@dataclass(frozen=True, eq=False)
class Part:
    """One VEVENT. `lines` are the properties that a schedule needs, which are parsed on first use."""

    block: Block
    lines: list[tuple[bytes, bytes]]
    times: Times

    @classmethod
    def of(cls, block: Block, times: Times) -> "Part":
        return cls(block, block.properties(_READ), times)

    def raw(self, name: bytes) -> bytes:
        """The unparsed value of a property, or nothing."""
        return next((line.partition(b":")[2] for key, line in self.lines if key == name), b"")

    def reach(self) -> tuple[int, int]:
        """The ordinals of two days that all its instances lie between. Whatever is unusual reaches every day."""
        when = [(name, line) for name, line in self.lines if name in _WHEN]
        lines = dict(when)
        if len(lines) < len(when) or b"RDATE" in lines or b"RANGE" in lines.get(b"RECURRENCE-ID", b"").upper():
            return _ALWAYS
        try:
            start = _ordinal(lines[b"DTSTART"])
            end = _ordinal(lines[b"DTEND"]) if b"DTEND" in lines else start
            if b"DURATION" in lines:
                end += vDuration.from_ical(self.raw(b"DURATION").decode()).days + 1
            first, last = sorted((start, end))
            if rule := lines.get(b"RRULE"):
                last = max(last, _ordinal(rule) + last - first) if b"UNTIL=" in rule.upper() else _ALWAYS[1]
        except (LookupError, ValueError):
            return _ALWAYS
        return first - _ZONE_SLACK, last + _ZONE_SLACK

    @cached_property
    def event(self) -> Event:
        text = b"\r\n".join([b"BEGIN:VEVENT", *(line for _, line in self.lines), b"END:VEVENT"])
        if len(text) > MAX_EVENT_BYTES:
            raise ValueError(f"its title, place and dates exceed the limit of {MAX_EVENT_BYTES // 1000} kB")
        event = cast(Event, Event.from_ical(text.decode()))
        for name, problem in event.errors:
            raise ValueError(f"its {name or 'text'} cannot be read ({problem[:120]})")
        if "EXRULE" in event:
            raise ValueError("it has an EXRULE, which is no longer part of iCalendar")
        if len(values(event, "DTSTART")) != 1 or len(values(event, "DTEND")) > 1:
            raise ValueError("it needs one DTSTART and at most one DTEND")
        self.times.settle(event)
        for rule in values(event, "RRULE"):
            check_rule(rule, event["DTSTART"].dt)
        return event


def _ordinal(line: bytes) -> int:
    return date.fromisoformat(_DAY.findall(line)[-1].decode()).toordinal()


class Series:
    """The parts with one UID, and the days that they can touch."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts
        reaches = [part.reach() for part in parts]
        self.first = min(first for first, _ in reaches)
        self.last = max(last for _, last in reaches)

    def between(self, start: datetime, stop: datetime) -> Iterator[Event]:
        """Its instances that overlap the span, each as an event with its own times and RECURRENCE-ID."""
        for rule, first in self._rules:
            check_repeats(rule, first, (stop + self._lead).date())
        for instance in self._expanded.between(start, stop):
            yield instance.as_component(keep_recurrence_attributes=False)

    @cached_property
    def _rules(self) -> list[tuple[vRecur, date]]:
        events = [part.event for part in self.parts]
        return [(rule, date.fromordinal(e["DTSTART"].dt.toordinal())) for e in events for rule in values(e, "RRULE")]

    @cached_property
    def _lead(self) -> timedelta:
        """How far past a span the rules are expanded, because later instances were moved back."""
        return max(
            (part.extend_query_span_by[1] for part in self._expanded.this_and_future_components), default=timedelta()
        )

    @cached_property
    def _expanded(self) -> recurring_ical_events.Series:
        return recurring_ical_events.Series([recurring_ical_events.EventAdapter(part.event) for part in self.parts])
