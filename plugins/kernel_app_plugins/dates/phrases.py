"""Resolves what a person or a model wrote into a day or a moment."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from kernel_app import ToolError

from .clocks import BARE_HOUR, CLOCK, Clock, read_clock, read_length, without_parts
from .days import Day, read_day, read_period
from .words import normalized, single_spaced

_YEARS = range(1900, 2200)

_ISO_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ](?!24)\d\d:\d\d[\d:.]*(?:Z| ?[+-]\d\d(?::?\d\d)?)?")
_SHIFT = re.compile(r"in (?P<ahead>.+)|(?P<length>.+?) ?[之以]?(?P<way>from now|ago|later|earlier|[後前])")


@dataclass(frozen=True, slots=True)
class Reading:
    """What one phrase says. `exact` is set where it names an instant, whatever the clocks show then."""

    day: Day | None
    clock: Clock | None = None
    exact: datetime | None = None

    @classmethod
    def of(cls, moment: datetime) -> "Reading":
        offset = moment.replace(tzinfo=None) - datetime.combine(moment, time())
        return cls(Day(moment.date()), Clock(offset), moment if moment.tzinfo else None)

    def at(self, day: date, offset: timedelta, zone: tzinfo | None) -> datetime:
        return self.exact or _placed(datetime.combine(day, time()) + offset, zone)

    def alone(self, now: datetime) -> date:
        day = self.day.alone() if self.day else now.date()
        return self.at(day, self.clock.alone(), now.tzinfo) if self.clock else day


def resolve_day(phrase: str, today: date) -> date:
    """The day that `phrase` names. A time in it counts only if it runs into the next day."""
    return day_named(phrase, today).alone()


def resolve_moment(phrase: str, now: datetime, near: date | None = None) -> date:
    """A datetime in the zone of `now` if `phrase` has a time, else a date. See `read_start` for `near`."""
    return read_start(phrase, now, near).alone(now)


def day_of(value: date) -> date:
    """A date as it is, and the date of a datetime."""
    return value.date() if isinstance(value, datetime) else value


def day_named(phrase: str, today: date) -> Day:
    if _ISO_MOMENT.fullmatch(phrase.strip()):
        phrase = phrase.strip()[:10]
    text, parts = without_parts(normalized(phrase))
    with _real(phrase):
        is_day = read_day(text, today)  # So that 10.30 is one, where only a day will do.
    reading = Reading(None) if is_day else _day_and_clock(text, parts, phrase, today)
    day, clock = reading.day or _day(text, phrase, today), reading.clock
    return Day(day.alone() + timedelta(1)) if clock and clock.offset.days > 0 and not clock.ambiguity else day


def read_start(phrase: str, now: datetime, near: date | None) -> Reading:
    """`near` is the moment that the phrase changes. It gives the day or the time, if the phrase leaves one out."""
    reading = read_moment(phrase, now, near)
    kept = Reading.of(near).clock if isinstance(near, datetime) else None
    return replace(reading, day=reading.day or Day(day_of(near or now)), clock=reading.clock or kept)


def read_moment(phrase: str, now: datetime, near: date | None) -> Reading:
    """A day, a time or both. "Later" and "earlier" count from `near`, if there is one."""
    if _ISO_MOMENT.fullmatch(phrase.strip()):
        resolve_day(phrase, now.date())
        with _real(phrase):
            moment = datetime.fromisoformat(phrase.strip())
        return Reading.of(moment.astimezone(now.tzinfo) if moment.tzinfo else moment)
    if exact := _shifted(normalized(phrase), phrase, now, near):
        return Reading.of(exact)
    text, parts = without_parts(normalized(phrase))
    if not parts:
        _refuse_time_like_a_date(text, phrase, near)
    from_near = near and re.search("later|earlier", text)
    reading = _day_and_clock(text, parts, phrase, day_of(near if near and from_near else now))
    if parts and not reading.clock:
        raise ToolError(f'"{phrase}" does not say the time. Add it as HH:MM, such as 15:30.')
    if reading.clock and reading.clock.offset.days > 0 and re.search("today|今[天日]", text):
        sooner = datetime.combine(now - timedelta(1), time(), now.tzinfo) + reading.clock.offset
        if now < sooner:  # It is past midnight already, and the night is not over.
            one, other = f"{sooner:%Y-%m-%d %H:%M}", f"{sooner + timedelta(1):%Y-%m-%d %H:%M}"
            raise ToolError(f'"{phrase}" is ambiguous at this hour. Write {one} or {other}.')
    return reading


def period_named(text: str, phrase: str, today: date) -> tuple[date, date] | None:
    with _real(phrase):
        period = read_period(text, today)
    return period and (_in_years(period[0], phrase), period[1])


@contextmanager
def _real(phrase: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise ToolError(f'"{phrase}" is not a real date: {error}.') from None


def _shifted(text: str, phrase: str, now: datetime, near: date | None) -> datetime | None:
    """Now, or some hours or minutes from now or from `near`."""
    if text in ("now", "right now", "现在", "今"):
        return now
    if not (match := _SHIFT.fullmatch(text)) or not (length := read_length(match["ahead"] or match["length"])):
        return None
    start, way = now.replace(second=0), match["way"]
    if near and way in ("後", "前"):
        raise ToolError(f'"{phrase}" is ambiguous: it can count from now or from the event. Write the time as HH:MM.')
    if near and way in ("later", "earlier"):
        if not isinstance(near, datetime):
            raise ToolError(f'"{phrase}" has no time to count from. Write the time as HH:MM.')
        start = near
    return (start.astimezone(UTC) + (-length if way in ("ago", "earlier", "前") else length)).astimezone(now.tzinfo)


def _refuse_time_like_a_date(text: str, phrase: str, near: date | None) -> None:
    """With no day beside it, 10.30 can be October 30. It is a time where one is expected, on a quarter of an hour."""
    match = re.fullmatch(r"(?P<rest>.*?) ?(?<![\d.])(\d\d?)\.(\d\d)", text)
    if not match or CLOCK.search(match["rest"]):
        return
    hour, minute = int(match[2]), int(match[3])
    is_both = hour < 24 and 0 < min(hour, minute) <= 12 and minute <= 31
    is_round = minute % 5 == 0 if match["rest"] else minute % 15 == 0 and isinstance(near, datetime)
    if is_both and not is_round:
        raise ToolError(f'"{phrase}" is ambiguous. Write a time as HH:MM, and a date as YYYY-MM-DD.')


def _day_and_clock(text: str, parts: list[str], phrase: str, today: date) -> Reading:
    clocks = [it for it in CLOCK.finditer(text) if not (it["dotted"] and int(it["hour"]) > 23)]
    clocks.sort(key=lambda it: not it["dotted"])
    with _real(phrase):
        if parts and not clocks and not read_day(text, today):  # "8 pm" has a time, and "March 8, evening" has none.
            clocks = [it for it in BARE_HOUR.finditer(text) if _around(it) == "" or read_day(_around(it), today)]
    if not clocks:
        return Reading(_day(text, phrase, today))
    rest = _around(clocks[-1])
    return Reading(_day(rest, phrase, today) if rest else None, read_clock(clocks[-1], parts, phrase))


def _around(match: re.Match[str]) -> str:
    return single_spaced(f"{match.string[: match.start()]} {match.string[match.end() :]}")


def _day(text: str, phrase: str, today: date) -> Day:
    if period := period_named(text, phrase, today):
        raise ToolError(f'"{phrase}" is several days, {period[0]} to {period[1]}. Give one day.')
    with _real(phrase):
        day = read_day(text, today)
    if day is None:
        raise ToolError(f'Cannot read "{phrase}". Write a day as YYYY-MM-DD, "tomorrow" or a weekday, a time as HH:MM.')
    _in_years(day.usual, phrase)
    return day


def _in_years(day: date, phrase: str) -> date:
    if day.year not in _YEARS:
        raise ToolError(f'"{phrase}" is outside the years {_YEARS[0]} to {_YEARS[-1]}.')
    return day


def _placed(wall: datetime, zone: tzinfo | None) -> datetime:
    """Put a wall-clock time in a zone, unless a change of the clocks skips it or repeats it."""
    first, second = wall.replace(tzinfo=zone), wall.replace(tzinfo=zone, fold=1)
    if first.utcoffset() == second.utcoffset():
        return first
    if first.astimezone(UTC) > second.astimezone(UTC):
        raise ToolError(f"{wall:%Y-%m-%d %H:%M} does not exist in {zone}: the clocks go forward then.")
    raise ToolError(f"{wall:%Y-%m-%d %H:%M} comes twice in {zone}. Write {first.isoformat()} or {second.isoformat()}.")
