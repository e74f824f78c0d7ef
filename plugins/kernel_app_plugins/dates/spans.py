"""Reads the two ends of a span together, since each may leave out what the other says."""

import re
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

from kernel_app import ToolError

from .clocks import HALF_DAY, Clock, clock_text, read_length
from .days import Day, Omitted, monday_of
from .phrases import day_named, period_named, read_moment, read_start
from .words import MONTHS, normalized

_TO = re.compile(r"(?:from |從|从)?(.+?)(?: (?:to|through|until|till|-) |[到至~〜～–]|から)(.+?)(?:まで)?", re.I)
_HALF_YEAR = timedelta(183)
_EVENING = timedelta(hours=18)

Hours = tuple[timedelta, timedelta]
"""From when to when, counted from the start of a day."""


def resolve_days(first: str, last: str, today: date) -> tuple[date, date]:
    """The days from `first` to `last`, both included. Either may be a week or a month; `last` may be empty."""
    opening = period_named(normalized(first), first, today)
    if not last.strip():
        try:
            return opening or (day_named(first, today).alone(),) * 2
        except ToolError:
            if not (ends := _TO.fullmatch(first.strip())):
                raise
        return resolve_days(ends[1], ends[2], today)
    head = _edge(opening[0], first) if opening else day_named(first, today)
    closing = period_named(normalized(last), last, today)
    if closing and head.usual <= closing[1]:
        return head.alone(), closing[1]
    start, end = _days(head, _edge(closing[1], last) if closing else day_named(last, today))
    if end < start:
        raise ToolError(f"The last day, {end}, is before the first, {start}.")
    return start, end


def resolve_span(start: str, end: str, now: datetime, near: date | None = None) -> tuple[date, date | None]:
    """Two dates, or two datetimes in the zone of `now`. `end` may be empty, or a length such as "2 hours"."""
    first = read_start(start, now, near)
    if not end.strip():
        return first.alone(now), None
    if length := read_length(re.sub("^for | later$", "", normalized(end))):
        if isinstance(moment := first.alone(now), datetime):
            return moment, (moment.astimezone(UTC) + length).astimezone(now.tzinfo)
        raise ToolError(f'"{start}" does not say the time. Add it as HH:MM, such as 15:30.')
    if re.fullmatch(r"([1-9]|1[0-2])h(\d\d)?", end.strip().lower()) and not re.search(r"\dh", start.lower()):
        raise ToolError(f'"{end}" is ambiguous. Write a time as HH:MM, and a length as "2 hours".')
    assert first.day
    last = read_moment(_undotted(end) if first.clock else end, now, first.day.usual)
    first_day, last_day = _days(first.day, last.day) if last.day else (first.day.alone(),) * 2
    if not first.clock and not last.clock:
        return first_day, last_day
    if not (first.clock and last.clock):
        raise ToolError("Give a time for both the start and the end, or for neither if it lasts all day.")
    if first_day == last_day:
        opens, closes = _clocks(first.clock, last.clock, overnight=not last.day)
    else:
        opens, closes = first.clock.alone(), last.clock.alone()
    return first.at(first_day, opens, now.tzinfo), last.at(last_day, closes, now.tzinfo)


def resolve_hours(first: str, last: str, usual: Hours) -> Hours:
    """Two times of one day or night. An empty one is the `usual`."""
    opens, closes = _clocks(_clock(first, usual[0]), _clock(last, usual[1]), overnight=bool(last))
    if closes <= opens:
        raise ToolError(f"There is no time from {clock_text(opens)} to {clock_text(closes)}. Give a later end.")
    return opens, closes


def _edge(day: date, phrase: str) -> Day:
    """The first or last day of the period that `phrase` names. A month by itself may be that of any year."""

    def fits(it: date) -> bool:
        return it.month == day.month and (it + timedelta(day.day > 1)).day == 1

    is_month = (text := normalized(phrase)) in MONTHS or re.fullmatch(r"\d\d?月", text)
    return Day(day, Omitted.YEAR, fits) if is_month else Day(day)


def _clock(phrase: str, usual: timedelta) -> Clock:
    if clock := read_moment(_undotted(phrase), datetime.now(UTC), None).clock if phrase.strip() else Clock(usual):
        return clock
    raise ToolError(f'Cannot read "{phrase}" as a time. Write it as HH:MM, such as 15:30.')


def _undotted(phrase: str) -> str:
    """Where only a time will do, 11.20 is one."""
    return re.sub(r"^(\d\d?)\.(\d\d)$", r"\1:\2", phrase.strip())


def _days(first: Day, last: Day) -> tuple[date, date]:
    """The end that says less is the nearest such day to the other. A range that is under way is the one meant."""
    start, end = (it.usual if it.omitted is Omitted.MONTH else it.alone() for it in (first, last))
    before = first.nearest(end, -1)
    together = {
        Omitted.YEAR: before.year == end.year,
        Omitted.MONTH: before.replace(day=1) == end.replace(day=1),
        Omitted.WEEK: monday_of(before) == monday_of(end) and end < start and not last.fits,
    }
    if together.get(first.omitted) and first.omitted >= last.omitted:
        return before, end
    if last.omitted >= max(first.omitted, Omitted.YEAR) or end < start:
        end = last.nearest(start, 1)
    if end < start and first.omitted is not Omitted.WEEK:
        start = before
    # "March 20" to "March 15" is a slip, not most of a year.
    if start.year < end.year and end - start > _HALF_YEAR and last.usual < first.usual:
        return first.usual, last.usual
    return start, end


def _clocks(first: Clock, last: Clock, overnight: bool) -> Hours:
    """Only an end that lacks it takes am or pm from the other. `overnight`: the end may be on the next day."""
    only_morning = not last.twelve_hour and last.offset <= first.offset + HALF_DAY  # As in 6:00 to 14:00.
    if first.twelve_hour and (last.has_part or only_morning):
        before = [it for it in (first.offset, first.offset + HALF_DAY) if it < last.offset]
        first = replace(first, offset=before[-1], ambiguity="") if before else first
    opens = first.alone()
    later = [2 * HALF_DAY] if overnight else []
    may_be_midnight = last.offset >= HALF_DAY and opens >= _EVENING
    if last.twelve_hour and (first.has_part or last.ambiguity or may_be_midnight):
        later.insert(0, HALF_DAY)
    if last.offset <= opens:
        return opens, next((it for step in later if opens < (it := last.offset + step) < opens + HALF_DAY), last.offset)
    return opens, last.offset
