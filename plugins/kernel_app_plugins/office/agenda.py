"""All of a user's calendars as one: what is on, what is free, and changes that respect both."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NotRequired, TypedDict

from kernel_app import ToolError, folded, unknown

from ..dates.phrases import day_of
from .document import Entry
from .limits import MAX_DAYS
from .sources import Source
from .times import instant

_NAMED_IN_ERRORS = 10


class Listed(TypedDict):
    """An event as a model is shown it. An all-day event has dates, and its `end` is its last day."""

    summary: str
    start: str
    end: str
    all_day: bool
    location: str
    status: NotRequired[str]


@dataclass(frozen=True, slots=True)
class Slot:
    """When an event is: two dates or two UTC times. `end` is not part of it."""

    start: date
    end: date

    def listed(self, summary: str, location: str, zone: tzinfo) -> Listed:
        if isinstance(self.start, datetime):
            start, end = (
                instant(t, zone).astimezone(zone).isoformat(timespec="seconds") for t in (self.start, self.end)
            )
        else:
            start, end = self.start.isoformat(), (self.end - timedelta(1)).isoformat()
        return Listed(
            summary=summary, start=start, end=end, all_day=not isinstance(self.start, datetime), location=location
        )


class Agenda:
    """Reads every source, and writes to one while holding the locks of all, so that a clash check stays true."""

    def __init__(self, sources: list[Source], zone: tzinfo) -> None:
        self._sources = list({source.place or source: source for source in sources}.values())
        self.zone = zone
        self.has_several = len(self._sources) > 1
        self._writer = threading.Lock()

    def on(self, first: date, last: date, until: timedelta = timedelta(1)) -> list[Entry]:
        """The events from the day `first` to the time `until` of the day `last`, in time order."""
        if (last - first).days >= MAX_DAYS:
            raise ToolError(f"{first} to {last} is longer than the limit of {MAX_DAYS} days.")
        return [entry for _, entry in self._between(first, datetime.combine(last, time()) + until, self._sources)]

    def listed(self, entry: Entry) -> Listed:
        listed = self.slot_of(entry).listed(entry.summary, entry.location, self.zone)
        if entry.declined or not (entry.busy or entry.all_day):
            listed["status"] = "declined" if entry.declined else "free"
        return listed

    def slot_of(self, entry: Entry) -> Slot:
        if entry.all_day:
            return Slot(entry.start.astimezone(self.zone).date(), entry.end.astimezone(self.zone).date())
        return Slot(entry.start, entry.end)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold this from the look-up that a change rests on until the change is stored."""
        with self._writer, ExitStack() as locks:
            for source in sorted(self._sources, key=lambda source: source.place):
                if source.writable:
                    locks.enter_context(source.locked())
            yield

    def destination(self, calendar: str) -> Source:
        """The calendar of that name, or else the first that can be written."""
        sources = self._named(calendar)
        if writable := next((it for it in sources if it.writable), None):
            return writable
        raise sources[0].read_only()

    def find(self, summary: str, when: date, calendar: str) -> tuple[Source, Entry]:
        """The one event with this title on a day, or at a time. Titles match whole: a near miss must not be changed."""
        day = day_of(when)
        that_day = self._between(day, day + timedelta(1), self._named(calendar))
        found = [(source, entry) for source, entry in that_day if folded(entry.summary) == folded(summary)]
        if isinstance(when, datetime):
            found = [(source, entry) for source, entry in found if entry.start == when.astimezone(UTC)]
        if not found:
            others = self._named_events(that_day) or "no events"
            raise ToolError(f'There is no "{summary}" on {when.isoformat()}. That day has {others}.')
        if len({(source, entry.start, entry.end) for source, entry in found}) > 1:
            raise ToolError(f"Several events match: {self._named_events(found)}. Give the time too, or the calendar.")
        if not found[0][0].writable:
            raise found[0][0].read_only()
        return found[0]

    def clashes(self, slot: Slot, moving: Entry | None) -> str:
        """Names the busy events that a timed slot overlaps, other than the one being moved or a copy of it."""
        overlapping = self._between(slot.start, slot.end, self._sources) if isinstance(slot.start, datetime) else []
        return self._named_events(
            [(s, e) for s, e in overlapping if e.busy and e.start < e.end and not (moving and e.is_same(moving))]
        )

    def _between(self, start: date, stop: date, sources: list[Source]) -> list[tuple[Source, Entry]]:
        span = instant(start, self.zone), instant(stop, self.zone)
        found = [(s, entry) for s in sources for document in s.documents(*span) for entry in document.between(*span)]
        return sorted(found, key=lambda pair: (pair[1].start, not pair[1].all_day, pair[1].end, pair[1].summary))

    def _named(self, calendar: str) -> list[Source]:
        wanted = folded(calendar)
        named = [it for it in self._sources if not wanted or folded(it.name) in (wanted, f"{wanted}.ics")]
        if not named and wanted == "default":  # How a small model leaves an argument out.
            return self._named("")
        if not named:
            raise ToolError(unknown("calendar", calendar, [source.name for source in self._sources]))
        return named

    def _named_events(self, found: list[tuple[Source, Entry]]) -> str:
        names = []
        for source, entry in found[:_NAMED_IN_ERRORS]:
            start, end = entry.start.astimezone(self.zone), entry.end.astimezone(self.zone)
            when = "all day" if entry.all_day else f"{start:%Y-%m-%d %H:%M} to {end:%H:%M}"
            names.append(f'"{entry.summary[:100]}" ({when}, in {source.name})')
        more = len(found) - len(names)
        return ", ".join(names) + (f" and {more} more" if more else "")
