"""The events that share a UID: a single event, or a repeating one with its changed instances."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cached_property
from typing import Any, cast

import recurring_ical_events
from icalendar import Event, vDDDLists, vDDDTypes, vRecur

from ..dates.phrases import day_of
from .limits import MAX_REPEATS, repeats
from .part import Part
from .times import instant, time_of, values

# A later UNTIL means "for ever", and could overflow in another zone.
_FOR_EVER = datetime(9000, 1, 1)


def series_among(parts: list[Part]) -> list["Series"]:
    """The series that the parts with one UID make. That is one, unless Outlook left out the master.

    It then puts the rule on an instance, and starts again with another rule where the rest of the series was changed.
    """
    if not all(part.raw(b"RECURRENCE-ID") for part in parts):
        return [Series(parts)]
    groups: list[list[Part]] = [[]]
    rule_so_far, since = b"", b""
    for part in sorted(parts, key=lambda part: (part.raw(b"RECURRENCE-ID"), not part.raw(b"RRULE"))):
        due, rule = part.raw(b"RECURRENCE-ID"), part.raw(b"RRULE") or part.raw(b"RDATE")
        if rule and rule != rule_so_far and due != since:
            groups += [[]] if rule_so_far else []
            rule_so_far, since = rule, due
        groups[-1].append(part.as_master() if rule and due == since else part)
    return [Series(group) for group in groups]


class Series:
    """The parts with one UID, and the ordinals of the `first` and `last` day that they can touch."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts
        reaches = [part.reach() for part in parts]
        self.first = min(first for first, _ in reaches)
        self.last = max(last for _, last in reaches)

    @cached_property
    def master(self) -> Part | None:
        """The part that the others are changes to. An invitation to a single instance has none."""
        return _latest(part for part in self.parts if not part.is_change)

    @cached_property
    def zone(self) -> tzinfo:
        """The zone by whose clocks it repeats."""
        return getattr(self._start, "tzinfo", None) or self.parts[0].times.user_zone

    def repeats_by(self, stop: datetime) -> float:
        """How many instances `between` walks to get that far. Raises if one series alone is too much."""
        total = sum(repeats(rule, first, (stop + self._lead).date()) for rule, first in self._rules)
        if total > MAX_REPEATS:
            raise ValueError(f"it repeats more often than the limit of {MAX_REPEATS:,} times by {stop.date()}")
        return total

    def between(self, start: datetime, stop: datetime) -> Iterator[Event]:
        """Its instances in or just before the span, with their own RECURRENCE-ID. Floating times are in `zone`."""
        for instance in self._expansion.between(
            (start - self._longest_period).astimezone(self.zone), stop.astimezone(self.zone)
        ):
            yield cast(Event, instance.as_component(keep_recurrence_attributes=False))

    def due(self, recurrence_id: date) -> date:
        """When an instance was due, in one form however it was written: a date if the series is all-day, else UTC."""
        if not isinstance(self._start, datetime):
            return self.parts[0].times.day(recurrence_id) if self._start else instant(recurrence_id, self.zone)
        if isinstance(recurrence_id, datetime) and self._keeps_one_time:
            # Some programs name an instance by the midnight that starts its day.
            local = instant(recurrence_id, self.zone).astimezone(self.zone)
            if local.time() != self._start.time():
                recurrence_id = next((it.date() for it in (local, recurrence_id) if it.time() == time()), recurrence_id)
        if not isinstance(recurrence_id, datetime):
            recurrence_id = datetime.combine(recurrence_id, self._start.time())
        return instant(recurrence_id, self.zone)

    def own_parts(self, due: date) -> list[Part]:
        """The parts that change the instance which was due then."""
        return self._changes.get(due, [])

    def part_for(self, due: date) -> Part:
        """The part that an instance takes its text from."""
        earlier = [part for it, part in self._later_changes if it < due]
        return _latest(self.own_parts(due)) or (earlier[-1] if earlier else self.master or self.parts[0])

    @cached_property
    def _changes(self) -> dict[date, list[Part]]:
        changes = defaultdict(list)
        for part in self.parts:
            if part.is_change:
                changes[self.due(time_of(part.event, "RECURRENCE-ID"))].append(part)
        return changes

    @cached_property
    def _later_changes(self) -> list[tuple[date, Part]]:
        return [(due, part) for due in sorted(self._changes) for part in self._changes[due] if part.changes_later_ones]

    @cached_property
    def _keeps_one_time(self) -> bool:
        """Whether every instance is due at the same time of day."""
        within_a_day = re.compile(rb"HOUR|MINUTE|SECOND|^RDATE", re.I)
        lines = self.master.lines if self.master else []
        return not any(within_a_day.search(line) for name, line in lines if name in (b"RRULE", b"RDATE"))

    @cached_property
    def _start(self) -> date | None:
        return time_of(self.master.event, "DTSTART") if self.master else None

    @cached_property
    def _rules(self) -> list[tuple[vRecur, date]]:
        rules = values(self.master.event, "RRULE") if self.master else []
        return [(rule, day_of(self._start)) for rule in rules if self._start]

    @cached_property
    def _lead(self) -> timedelta:
        """How far past a span the rules are expanded, because later instances were moved back."""
        leads = (part.extend_query_span_by[1] for part in self._expansion.this_and_future_components)
        return max(leads, default=timedelta())

    @cached_property
    def _longest_period(self) -> timedelta:
        """An RDATE may last longer than its event, which the library does not allow for when it searches."""
        return cast(timedelta, max(self._expansion.recurrence.replace_ends.values(), default=timedelta()))

    @cached_property
    def _expansion(self) -> recurring_ical_events.Series:
        repeating = self.master and self.master.repeats
        events = [self._in_local_time(part) if repeating else _in_utc(part.event) for part in self.parts]
        return recurring_ical_events.Series([recurring_ical_events.EventAdapter(event) for event in events])

    def _in_local_time(self, part: Part) -> Event:
        """A copy of the part whose repetition is all in the wall-clock time of `zone`.

        Given zones, the library lets an exception match by local time or by UTC, so that cancelling 17:00 in Taipei
        also hides 09:00. It also drops the last day of a rule whose UNTIL is a date.
        """
        event = part.event.copy()
        for name in {"DTSTART", "DTEND"} & set(event):
            value = time_of(event, name)
            if isinstance(value, datetime) and value.tzinfo:
                event[name] = vDDDTypes(value.astimezone(self.zone) if part.is_change else self._local(value))
        if part.is_change:
            due = self._local(self.due(time_of(event, "RECURRENCE-ID")))
            event["RECURRENCE-ID"] = vDDDTypes(
                due, params={"RANGE": "THISANDFUTURE"} if part.changes_later_ones else {}
            )
        for name in {"EXDATE", "RDATE"} & set(event):
            listed = [it.dt for dates in values(event, name) for it in dates.dts]
            listed = [self.due(it) if name == "EXDATE" and isinstance(it, datetime) else it for it in listed]
            event[name] = [vDDDLists([self._local(it)]) for it in listed]
        if "RRULE" in event:
            event["RRULE"] = [self._with_local_until(rule) for rule in values(event, "RRULE")]
        return event

    def _with_local_until(self, rule: vRecur) -> vRecur:
        if "UNTIL" not in rule or not isinstance(self._start, datetime):
            return rule
        until = rule["UNTIL"][0]
        if not isinstance(until, datetime):
            until = datetime.combine(until, time(23, 59, 59))
        return vRecur({**rule, "UNTIL": [_FOR_EVER if until.year > _FOR_EVER.year else self._local(until)]})

    def _local(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._local, value))
        if not isinstance(value, datetime):
            return value
        if not isinstance(self._start, datetime):
            return value.date()
        return value.astimezone(self.zone).replace(tzinfo=None) if value.tzinfo else value


def _in_utc(event: Event) -> Event:
    """The library adds an event's length to its start by the clock, which is wrong if the end has another zone."""
    ends = {name: time_of(event, name) for name in ("DTSTART", "DTEND") if name in event}
    zoned = {name: vDDDTypes(instant(it, UTC)) for name, it in ends.items() if getattr(it, "tzinfo", None)}
    return Event({**event, **zoned}) if len(zoned) == 2 else event


def _latest(parts: Iterable[Part]) -> Part | None:
    """The newest of several versions of one thing."""
    return max(parts, key=lambda part: part.sequence, default=None)
