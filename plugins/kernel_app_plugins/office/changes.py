"""Works out a change to a calendar without making it: once for the person who is asked, and again to write it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from kernel_app import Prepared, ToolError

from ..dates.phrases import resolve_moment
from ..dates.spans import resolve_span
from ..dates.words import MONTH_NAMES, WEEKDAY_NAMES
from . import edits
from .agenda import Agenda, Slot
from .document import Entry
from .limits import MAX_DAYS
from .sources import Source

_HOUR, _DAY = timedelta(hours=1), timedelta(1)
_TITLE_SHOWN = 100


@dataclass(frozen=True, slots=True)
class Change:
    """A change that can be made. Its prepared arguments mean the same on any later day."""

    prepared: Prepared
    write: Callable[[], None]
    result: dict[str, object]


@dataclass(frozen=True, slots=True)
class Planner:
    """Each method takes the arguments of the function that it stands behind."""

    agenda: Agenda
    now: datetime

    def add(
        self,
        summary: str,
        start: str,
        end: str = "",
        location: str = "",
        reminder_minutes: int | None = None,
        allow_clash: bool = False,
        calendar: str = "",
    ) -> Change:
        summary, location = _one_line(summary), _one_line(location)
        if not summary:
            raise ToolError("An event needs a title in summary.")
        slot = _slot(*resolve_span(start, end, self.now), _HOUR)
        source = self.agenda.destination(calendar)
        overlap = self._overlap(slot, allow_clash)
        reminder = None if reminder_minutes is None else timedelta(minutes=reminder_minutes)
        event = edits.new_event(summary, slot.start, slot.end, location, reminder)
        added = slot.listed(summary, location, self.agenda.zone)
        notes = [
            location and f"at {location[:_TITLE_SHOWN]}",
            "" if reminder is None else f"reminder {reminder_minutes} min before",
            overlap,
        ]
        preview = self._preview(f"Add {summary[:_TITLE_SHOWN]}, {self._during(slot)}", source, slot, *notes)
        return Change(
            Prepared(preview, {"start": added["start"], "end": added["end"], **self._pinned(source)}),
            lambda: source.add(event),
            {"added": added, "reminder_minutes": reminder_minutes, "calendar": source.name},
        )

    def move(
        self, summary: str, date: str, new_start: str, new_end: str = "", allow_clash: bool = False, calendar: str = ""
    ) -> Change:
        source, entry, found_by = self._find(summary, date, calendar)
        old = self.agenda.slot_of(entry)
        start, end = resolve_span(new_start, new_end, self.now, self._local(old.start))
        slot = _slot(start, end, _HOUR if entry.all_day and isinstance(start, datetime) else old.end - old.start)
        overlap = self._overlap(slot, allow_clash, entry) if entry.busy else ""
        data = edits.moved(entry, slot.start, slot.end)
        moved = slot.listed(entry.summary, entry.location, self.agenda.zone)
        what = f"Move {entry.summary[:_TITLE_SHOWN]}, {self._at(old.start)}, to {self._during(slot)}"
        times = {"new_start": moved["start"], "new_end": moved["end"] if slot.start < slot.end else ""}
        return Change(
            Prepared(self._preview(what, source, slot, overlap), found_by | times),
            lambda: source.replace(entry.document, data),
            {"moved": moved, "from": self.agenda.listed(entry)["start"], "calendar": source.name},
        )

    def cancel(self, summary: str, date: str, whole_series: bool = False, calendar: str = "") -> Change:
        source, entry, found_by = self._find(summary, date, calendar)
        slot, data = self.agenda.slot_of(entry), edits.cancelled(entry, whole_series)
        what = f"Cancel {entry.summary[:_TITLE_SHOWN]}, {self._during(slot) if entry.all_day else self._at(slot.start)}"
        return Change(
            Prepared(self._preview(what, source, slot, "and every repeat of it" if whole_series else ""), found_by),
            lambda: source.replace(entry.document, data),
            {"cancelled": self.agenda.listed(entry), "whole_series": whole_series, "calendar": source.name},
        )

    def _find(self, summary: str, date: str, calendar: str) -> tuple[Source, Entry, dict[str, str]]:
        """The event, and arguments that find only it. They find nothing once someone has moved it."""
        when = resolve_moment(date, self.now)
        source, entry = self.agenda.find(summary, when, calendar)
        exact = when if entry.all_day else self._local(entry.start)
        return source, entry, {"date": exact.isoformat(), **self._pinned(source)}

    def _pinned(self, source: Source) -> dict[str, str]:
        return {"calendar": source.name} if self.agenda.has_several else {}

    def _overlap(self, slot: Slot, allowed: bool, moving: Entry | None = None) -> str:
        clashes = self.agenda.clashes(slot, moving)
        if clashes and not allowed:
            raise ToolError(f"That time clashes with {clashes}. Nothing was changed. Ask the user what to do.")
        return clashes and f"overlapping {clashes}"

    def _preview(self, what: str, source: Source, slot: Slot, *notes: str) -> str:
        is_over = slot.end <= (self.now if isinstance(slot.end, datetime) else self.now.date())
        more = ["in the past" if is_over else "", f"in {source.name}" if self.agenda.has_several else "", *notes]
        return ", ".join([f"{what} ({self.agenda.zone})", *filter(None, more)])

    def _during(self, slot: Slot) -> str:
        start, end = self._local(slot.start), self._local(slot.end)
        if isinstance(start, datetime) and isinstance(end, datetime):
            return self._at(start) + (f"–{end:%H:%M}" if start.date() == end.date() else f" – {self._at(end)}")
        return self._at(start) + ("" if end - start == _DAY else f" – {self._at(end - _DAY)}") + ", all day"

    def _at(self, value: date) -> str:
        """Such as "Tue 2 March 09:00", whatever the locale. The year is left out if it is this one."""
        value = self._local(value)
        day = f"{WEEKDAY_NAMES[value.weekday()][:3]} {value.day} {MONTH_NAMES[value.month - 1]}"
        year = f" {value.year}" if value.year != self.now.year else ""
        return f"{day}{year} {value:%H:%M}" if isinstance(value, datetime) else day + year

    def _local(self, value: date) -> date:
        return value.astimezone(self.agenda.zone) if isinstance(value, datetime) else value


def _slot(start: date, end: date | None, length: timedelta) -> Slot:
    """From `start` to `end`, which is the last day if it is a date, or else for `length`."""
    if isinstance(start, datetime):
        start = start.astimezone(UTC)
        slot = Slot(start, end.astimezone(UTC) if isinstance(end, datetime) else start + length)
    else:
        slot = Slot(start, end + _DAY if end else start + max(length, _DAY))
    if end and slot.end <= slot.start:
        raise ToolError(f"The end, {end.isoformat()}, is not after the start. Give a later end, with its date.")
    if (slot.end - slot.start).days > MAX_DAYS:
        raise ToolError(f"That event is longer than the limit of {MAX_DAYS} days.")
    return slot


def _one_line(text: str) -> str:
    """iCalendar text cannot hold control characters."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", " ", text).split())
