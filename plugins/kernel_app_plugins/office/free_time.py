"""The gaps between busy events, within the hours that the user works."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from kernel_app import ConfigError, ToolError, unknown

from ..dates.spans import Hours, resolve_hours
from ..dates.words import WEEKDAY_NAMES, WEEKDAYS
from .document import Entry
from .times import instant


@dataclass(frozen=True, slots=True)
class WorkingTime:
    """The hours of the day, and the days of the week, in which to look for free time."""

    hours: Hours
    weekdays: frozenset[int]

    @classmethod
    def from_settings(cls, hours: str, days: Sequence[str]) -> "WorkingTime":
        try:
            opens, closes = hours.replace("–", "-").split("-")
            read = resolve_hours(opens or "-", closes or "-", (timedelta(), timedelta()))
        except (ValueError, ToolError):
            raise ConfigError(f'working_hours is "{hours}". Write the start and a later end: 09:00-18:00.') from None
        for day in days:
            if day.lower() not in WEEKDAYS:
                raise ConfigError(f"working_days: {unknown('weekday', day, WEEKDAY_NAMES)}")
        return cls(read, frozenset(WEEKDAYS[day.lower()] for day in days))

    def days(self, first: date, last: date) -> list[date]:
        """The working days of a range. Where it has none, as in a weekend, days off are what was asked for."""
        days = [first + timedelta(n) for n in range((last - first).days + 1)]
        return [day for day in days if day.weekday() in self.weekdays] or days


def _gaps(entries: list[Entry], opens: datetime, closes: datetime) -> Iterator[tuple[datetime, datetime]]:
    """The stretches from `opens` to `closes` that no busy entry touches. `entries` are in time order."""
    for entry in entries:
        if entry.busy and entry.start < closes and entry.end > max(opens, entry.start):
            if entry.start > opens:
                yield opens, entry.start
            opens = entry.end
    if opens < closes:
        yield opens, closes


def free_time(
    entries: list[Entry], first: date, last: date, working: WorkingTime, now: datetime
) -> Iterator[tuple[datetime, datetime]]:
    """The gaps in each working day, in UTC. Time that has gone by is not free, unless the whole range is past."""
    zone = now.tzinfo or UTC
    soonest = instant(now.replace(second=0, microsecond=0), zone) + timedelta(minutes=5 - now.minute % 5)
    for day in working.days(first, last):
        opens, closes = (instant(datetime.combine(day, time()) + at, zone) for at in working.hours)
        yield from _gaps(entries, max(opens, soonest) if last >= now.date() else opens, closes)
