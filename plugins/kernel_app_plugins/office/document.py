"""One piece of iCalendar data (a file, a feed or a CalDAV resource), indexed by day."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from itertools import islice
from time import monotonic

from icalendar import Event

from kernel_app import ToolError

from .blocks import line_at, outlines
from .limits import MAX_EVENTS, MAX_SECONDS, MAX_TOTAL_REPEATS
from .part import Part
from .series import Series, series_among
from .times import Times, instant, time_of, values
from .user import User


@dataclass(frozen=True, slots=True)
class Entry:
    """One instance of an event. `start` and `end` are in UTC, where they compare rightly across clock changes."""

    summary: str
    location: str
    start: datetime
    end: datetime
    all_day: bool
    busy: bool
    declined: bool
    recurrence_id: date
    series: Series
    document: "Document"

    def is_same(self, other: "Entry") -> bool:
        """Whether both are one instance of one event, perhaps as two calendars hold it."""
        uid, other_uid = (entry.series.parts[0].raw(b"UID") or entry.series for entry in (self, other))
        return (uid, self.start, self.recurrence_id) == (other_uid, other.start, other.recurrence_id)


class Document:
    """Answers which events overlap a span. Its bytes never change: a write makes a new document."""

    def __init__(self, name: str, data: bytes, user: User) -> None:
        self.name, self.data, self.zone = name, data, user.zone
        try:
            self.outlines = outlines(data)
        except ValueError as error:
            raise ToolError(f"Cannot read the calendar {name}: {error}.") from None
        by_uid: dict[bytes | int, list[Part]] = defaultdict(list)
        for outline in self.outlines:
            times, owner = Times(outline, user.zone), user.of_calendar(outline.name)
            for block in outline.events:
                part = Part.of(block, times, owner)
                by_uid[part.raw(b"UID") or block.offset].append(part)
        self._series = [series for parts in by_uid.values() for series in series_among(parts)]
        self._latest: tuple[datetime, datetime, list[Entry]] | None = None

    def between(self, start: datetime, stop: datetime) -> list[Entry]:
        """The instances that overlap the span and are not cancelled."""
        if (latest := self._latest) and latest[:2] == (start, stop):
            return latest[2]
        entries = list(islice(self._entries(start, stop), MAX_EVENTS + 1))
        if len(entries) > MAX_EVENTS:
            raise ToolError(f"{self.name} has more than the limit of {MAX_EVENTS:,} events in those days.")
        self._latest = start, stop, entries
        return entries

    def _entries(self, start: datetime, stop: datetime) -> Iterator[Entry]:
        deadline = monotonic() + MAX_SECONDS
        for series in self._near(start, stop, deadline):
            with self._reading(series, deadline):
                margin = _margin(series.zone, self.zone, start)
                for event in series.between(start - margin, stop + margin):
                    entry = self._entry(event, series)
                    overlaps = entry.start < stop and (entry.end > start or entry.start >= start)
                    if overlaps and _text(event, "STATUS").upper() != "CANCELLED":
                        yield entry

    def _near(self, start: datetime, stop: datetime, deadline: float) -> list[Series]:
        """The series that can touch the span, once it is known that expanding them is within the limits."""
        first, last = start.toordinal(), stop.toordinal()
        near = [series for series in self._series if series.first <= last and series.last >= first]
        total = 0.0
        for series in near:
            with self._reading(series, deadline):
                total += series.repeats_by(stop)
            if total > MAX_TOTAL_REPEATS:
                raise ToolError(f"The events of {self.name} repeat more than the limit of {MAX_TOTAL_REPEATS:,} times.")
        return near

    def _entry(self, event: Event, series: Series) -> Entry:
        start, end = time_of(event, "DTSTART"), time_of(event, "DTEND")
        all_day = not isinstance(start, datetime)
        zone = self.zone if all_day else series.zone
        due = series.due(time_of(event, "RECURRENCE-ID"))
        part = series.part_for(due)
        return Entry(
            summary=_text(event, "SUMMARY"),
            location=_text(event, "LOCATION"),
            start=instant(start, zone),
            end=instant(end + timedelta(all_day and end == start), zone),
            all_day=all_day,
            busy=part.is_busy,
            declined=part.is_declined,
            recurrence_id=due,
            series=series,
            document=self,
        )

    @contextmanager
    def _reading(self, series: Series, deadline: float) -> Iterator[None]:
        """Name the event that is at fault. The libraries report bad data through all of these exceptions."""
        if monotonic() > deadline:
            raise ToolError(f"The events of {self.name} take over the limit of {MAX_SECONDS} seconds to work out.")
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            part = next((it for it in series.parts if it.garbled), series.parts[0])
            place = f"{self.name}:{line_at(self.data, part.block.offset)}"
            title = part.raw(b"SUMMARY").decode(errors="replace")[:60]
            cause = "its text is not UTF-8" if isinstance(error, UnicodeError) else str(error)[:200]
            raise ToolError(f'{place}: cannot use the event "{title}": {cause}.') from error


def _margin(series_zone: tzinfo, user_zone: tzinfo, moment: datetime) -> timedelta:
    """A series is searched by its own clocks, which may repeat an hour, but its all-day instances lie by the user's."""
    here, there = (moment.astimezone(zone).replace(tzinfo=None) for zone in (user_zone, series_zone))
    return abs(here - there) + timedelta(hours=1)


def _text(event: Event, name: str) -> str:
    return next((str(value).replace("\0", "").strip() for value in values(event, name)), "")
