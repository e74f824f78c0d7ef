"""The functions that a secretary agent calls."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated

from pydantic import Field

from kernel_app import ConfigError, ToolError, tool

from ..dates.phrases import resolve_day, resolve_days, resolve_moment, resolve_time
from ..dates.zones import user_zone
from . import edits
from .agenda import Agenda, Slot
from .free_time import WorkingTime, free_time
from .limits import MAX_DAYS
from .sources import open_source
from .times import day_of

Day = Annotated[str, 'The day: "today", "tomorrow", a weekday, or YYYY-MM-DD']
Days = Annotated[str, 'The first day ("tomorrow", a weekday, YYYY-MM-DD), or "this week" or "next week"']
LastDay = Annotated[str, "The last day, if there are several"]
Title = Annotated[str, "The event's title, as in the schedule"]
When = Annotated[str, "The day the event is on. Add its time if two have that title"]
CalendarName = Annotated[str, "Leave out unless the user names a calendar"]
AllowClash = Annotated[bool, "True only if the user accepts an overlap"]
Result = dict[str, object]


class OfficePlugin:
    """Reads and changes the user's calendars.

    Each of `calendars` is an .ics file, the address of a feed, or `{caldav: URL, username: ..., password: ...}`.
    New events go to the first that can be written. A feed is fetched again after `refresh_seconds`.
    """

    def __init__(
        self,
        calendars: Sequence[str | Path | Mapping[str, object]] | str | Path = (),
        timezone: str | None = None,
        working_hours: str = "09:00-18:00",
        working_days: Sequence[str] = ("Mon", "Tue", "Wed", "Thu", "Fri"),
        refresh_seconds: float = 300,
        base_dir: Path = Path(),
    ) -> None:
        if not calendars:
            raise ConfigError("OfficePlugin has no calendar. Name one in its settings: {calendars: [office.ics]}")
        self._zone = user_zone(timezone)
        self._working = WorkingTime.from_settings(working_hours, working_days)
        settings = [calendars] if isinstance(calendars, str | Path) else calendars
        sources = [open_source(setting, self._zone, base_dir, refresh_seconds) for setting in settings]
        self._agenda = Agenda(sources, self._zone)

    @tool(name="GetSchedule", description="Get the user's schedule for one day.", idempotent=True)
    def get_schedule(self, date: Day) -> Result:
        day = resolve_day(date, self._now().date())
        return {"date": day.isoformat(), **self._schedule(day, day)}

    @tool(name="GetScheduleRange", description="Get the user's schedule for several days.", idempotent=True)
    def get_schedule_range(self, start_date: Days, end_date: LastDay = "") -> Result:
        first, last = resolve_days(start_date, end_date, self._now().date())
        return {"start_date": first.isoformat(), "end_date": last.isoformat(), **self._schedule(first, last)}

    @tool(name="FindFreeTime", description="Find when the user is free.", idempotent=True)
    def find_free_time(
        self,
        date: Days,
        minutes: Annotated[int, "How long it must be", Field(ge=1, le=1440)] = 30,
        end_date: LastDay = "",
        earliest: Annotated[str, "HH:MM. Leave out for working hours"] = "",
        latest: Annotated[str, "HH:MM. Leave out for working hours"] = "",
    ) -> Result:
        now = self._now()
        first, last = resolve_days(date, end_date, now.date())
        opens = resolve_time(earliest) if earliest else self._working.opens
        closes = resolve_time(latest) if latest else self._working.closes
        if opens >= closes:
            raise ToolError(f"There is no time from {opens:%H:%M} to {closes:%H:%M}. Give both earliest and latest.")
        working = replace(self._working, opens=opens, closes=closes)
        free = [
            {"start": self._iso(start), "end": self._iso(end), "minutes": length}
            for start, end in free_time(self._agenda.on(first, last), first, last, working, now)
            if (length := (end - start) // timedelta(minutes=1)) >= minutes
        ]
        return {
            "start_date": first.isoformat(),
            "end_date": last.isoformat(),
            "timezone": str(self._zone),
            "free": free,
        }

    @tool(name="AddEvent", description="Add an event to the user's calendar.", approval=True)
    def add_event(
        self,
        summary: Annotated[str, "The event's title", Field(max_length=500)],
        start: Annotated[str, 'Day and time, such as "tomorrow 15:00". A day alone means all day'],
        end: Annotated[str, 'Such as "16:30". Leave out for one hour'] = "",
        location: Annotated[str, Field(max_length=500)] = "",
        reminder_minutes: Annotated[int | None, "Remind this many minutes before", Field(ge=0, le=40_320)] = None,
        allow_clash: AllowClash = False,
        calendar: CalendarName = "",
    ) -> Result:
        summary, location = _one_line(summary), _one_line(location)
        if not summary:
            raise ToolError("An event needs a title in summary.")
        slot = self._slot(resolve_moment(start, self._now()), end, timedelta(hours=1))
        reminder = None if reminder_minutes is None else timedelta(minutes=reminder_minutes)
        with self._agenda.writing():
            source = self._agenda.destination(calendar)
            if not allow_clash:
                self._agenda.refuse_clash(slot)
            source.add(edits.new_event(summary, slot.start, slot.end, location, reminder))
        added = slot.listed(summary, location, self._zone)
        return {"added": added, "reminder_minutes": reminder_minutes, "calendar": source.name}

    @tool(name="MoveEvent", description="Move one event to another time.", approval=True)
    def move_event(
        self,
        summary: Title,
        date: When,
        new_start: Annotated[str, 'The new day, time or both, such as "Friday 15:00"'],
        new_end: Annotated[str, "Leave out to keep its length"] = "",
        allow_clash: AllowClash = False,
        calendar: CalendarName = "",
    ) -> Result:
        now = self._now()
        with self._agenda.writing():
            source, entry = self._agenda.find(summary, resolve_moment(date, now), calendar)
            old, was = self._agenda.slot_of(entry), entry.start.astimezone(self._zone)
            start = resolve_moment(new_start, now, was.date())
            if not entry.all_day and not isinstance(start, datetime):
                start = resolve_moment(f"{start} {was.time()}", now)
            gets_a_time = entry.all_day and isinstance(start, datetime)
            slot = self._slot(start, new_end, timedelta(hours=1) if gets_a_time else old.end - old.start)
            if entry.busy and not allow_clash:
                self._agenda.refuse_clash(slot, moving=entry)
            source.replace(entry.document, edits.moved(entry, slot.start, slot.end))
        moved = slot.listed(entry.summary, entry.location, self._zone)
        return {"moved": moved, "from": self._agenda.listed(entry)["start"], "calendar": source.name}

    @tool(name="CancelEvent", description="Cancel one event.", approval=True)
    def cancel_event(
        self,
        summary: Title,
        date: When,
        whole_series: Annotated[bool, "True to delete every repeat of it, past ones too"] = False,
        calendar: CalendarName = "",
    ) -> Result:
        with self._agenda.writing():
            source, entry = self._agenda.find(summary, resolve_moment(date, self._now()), calendar)
            source.replace(entry.document, edits.cancelled(entry, whole_series))
        return {"cancelled": self._agenda.listed(entry), "whole_series": whole_series, "calendar": source.name}

    def _now(self) -> datetime:
        return datetime.now(self._zone).replace(microsecond=0)

    def _iso(self, moment: datetime) -> str:
        return moment.astimezone(self._zone).isoformat()

    def _schedule(self, first: date, last: date) -> Result:
        return {"timezone": str(self._zone), "events": [self._agenda.listed(e) for e in self._agenda.on(first, last)]}

    def _slot(self, start: date, end: str, length: timedelta) -> Slot:
        """From `start` to the phrase `end`, or else for `length`."""
        stop = resolve_moment(end, self._now(), day_of(start)) if end.strip() else None
        if stop and isinstance(stop, datetime) != isinstance(start, datetime):
            raise ToolError("Give a time for both the start and the end, or for neither if it lasts all day.")
        if isinstance(start, datetime):
            start = start.astimezone(UTC)
            slot = Slot(start, stop.astimezone(UTC) if isinstance(stop, datetime) else start + length)
        else:
            slot = Slot(start, stop + timedelta(1) if stop else start + max(length, timedelta(1)))
        if stop and slot.end <= slot.start:
            raise ToolError(f'The end, "{end}", is not after the start. Give its date too.')
        if stop and (slot.end - slot.start).days > MAX_DAYS:
            raise ToolError(f"That event is longer than the limit of {MAX_DAYS} days.")
        return slot


def _one_line(text: str) -> str:
    """iCalendar text cannot hold control characters."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", " ", text).split())
