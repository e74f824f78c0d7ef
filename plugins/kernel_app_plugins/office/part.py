"""One VEVENT: cheap to place among the days, and parsed only when a query comes near it."""

import re
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import cast

from icalendar import Event, vDuration

from .blocks import Block, unfolded
from .garbled import is_garbled, may_set_days
from .limits import MAX_EVENT_BYTES, MAX_RULES, check_rule
from .times import Times, time_of, values
from .user import User

_WHEN = {b"DTSTART", b"DTEND", b"DURATION", b"RRULE", b"RDATE", b"RECURRENCE-ID"}
_READ = _WHEN | {b"UID", b"EXDATE", b"EXRULE", b"SEQUENCE", b"SUMMARY", b"LOCATION", b"STATUS", b"TRANSP"}
# Common names that need no look at their spelling. None is a line of an alarm.
_UNREAD = {None, *b"BEGIN END ATTENDEE CLASS CREATED DATE DESCRIPTION DTSTAMP LAST-MODIFIED ORGANIZER URL".split()}
_BUSY_STATUS = {b"X-MICROSOFT-CDO-BUSYSTATUS", b"X-MICROSOFT-MSNCALENDAR-BUSYSTATUS"}
_DAY = re.compile(rb"(?::|UNTIL=)(\d{8})", re.I)
_ALWAYS = (date.min.toordinal(), date.max.toordinal())
# No two zones are further apart than this, so days can be compared before any zone is known.
_ZONE_SLACK = 2


@dataclass(frozen=True, eq=False)
class Part:
    """One VEVENT. `lines` are the properties that a schedule needs, which are parsed on first use."""

    block: Block
    lines: list[tuple[bytes, bytes]]
    garbled: list[bytes]
    times: Times
    user: User

    @classmethod
    def of(cls, block: Block, times: Times, user: User) -> "Part":
        lines, unknown, garbled = [], [], []
        previous: bytes | None = None
        for name, line in block.lines():
            if name in _READ:
                lines.append((name, unfolded(line)))
            elif name not in _UNREAD and not line.startswith((b"X-", b"x-")) and line.strip():
                # Some programs forget to fold a description, which loses nothing we need. In a title it would.
                if not name and previous in _READ:
                    garbled.append(unfolded(line))
                else:
                    unknown.append((name or b"", unfolded(line)))
            previous = name
        if unknown:
            lacking = frozenset(_READ - dict(lines).keys() | {b"EXDATE"})
            garbled += [line for name, line in unknown if is_garbled(name, line, lacking)]
        return cls(block, lines, garbled, times, user)

    def as_master(self) -> "Part":
        return replace(self, lines=[(name, line) for name, line in self.lines if name != b"RECURRENCE-ID"])

    def raw(self, name: bytes) -> bytes:
        """The unparsed value of a property, or nothing."""
        return next((line.partition(b":")[2] for key, line in self.lines if key == name), b"")

    @property
    def sequence(self) -> int:
        return int(self.event.get("SEQUENCE", -1))

    @cached_property
    def is_declined(self) -> bool:
        attendees = self.block.properties([b"ATTENDEE"]) if self.user.addresses else []
        return any(self.user.has_declined(line.decode(errors="replace")) for _, line in attendees)

    @cached_property
    def is_busy(self) -> bool:
        shown_free = any(line.upper().endswith(b":FREE") for _, line in self.block.properties(_BUSY_STATUS))
        return not (shown_free or self.is_declined or self.raw(b"TRANSP").strip().upper() == b"TRANSPARENT")

    @property
    def is_change(self) -> bool:
        """Whether it stands in for one instance of a series."""
        return "RECURRENCE-ID" in self.event

    @property
    def changes_later_ones(self) -> bool:
        return self.is_change and "RANGE" in values(self.event, "RECURRENCE-ID")[0].params

    @property
    def repeats(self) -> bool:
        return "RRULE" in self.event or "RDATE" in self.event or self.changes_later_ones

    def reach(self) -> tuple[int, int]:
        """The ordinals of two days that all its instances lie between. Whatever is unusual reaches every day."""
        when = [(name, line) for name, line in self.lines if name in _WHEN]
        lines = dict(when)
        if any(map(may_set_days, self.garbled)):
            return _ALWAYS
        if len(lines) < len(when) or b"RDATE" in lines or b"RANGE" in lines.get(b"RECURRENCE-ID", b"").upper():
            return _ALWAYS
        try:
            start = _ordinal(lines[b"DTSTART"])
            end = _ordinal(lines[b"DTEND"]) if b"DTEND" in lines else start
            if b"DURATION" in lines:
                end += vDuration.from_ical(self.raw(b"DURATION").decode()).days + 1  # type: ignore[no-untyped-call]
            first, last = sorted((start, end))
            if rule := lines.get(b"RRULE"):
                last = max(last, _ordinal(rule) + last - first) if b"UNTIL=" in rule.upper() else _ALWAYS[1]
        except (LookupError, ValueError, OverflowError):
            return _ALWAYS
        return first - _ZONE_SLACK, last + _ZONE_SLACK

    @cached_property
    def event(self) -> Event:
        for line in self.garbled:
            raise ValueError(f"its line {line[:40].decode(errors='replace')!r} is garbled")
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
        if len(values(event, "RRULE")) > MAX_RULES:
            raise ValueError(f"it has more than the limit of {MAX_RULES} RRULEs")
        self.times.apply_zones(event)
        for rule in values(event, "RRULE"):
            check_rule(rule, time_of(event, "DTSTART"))
        return event


def _ordinal(line: bytes) -> int:
    return date.fromisoformat(_DAY.findall(line)[-1].decode()).toordinal()
