"""The functions that a secretary agent calls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from kernel_app import ConfigError, Prepared, tool

from ..dates.phrases import resolve_day
from ..dates.spans import resolve_days, resolve_hours
from ..dates.zones import user_zone
from .agenda import Agenda
from .changes import Change, Planner
from .free_time import WorkingTime, free_time
from .sources import open_source
from .user import User

_NAMED_DAY = Field(json_schema_extra={"x-day": True})
"""Has the embedded model look up the day that the user named, in the user's words."""
_QUOTED = Field(json_schema_extra={"x-quoted": True})
"""Keeps the embedded model from making up a value that nobody gave."""
Day = Annotated[str, 'The day: "today", "tomorrow", a weekday, or YYYY-MM-DD', _NAMED_DAY]
Days = Annotated[str, 'The first day ("tomorrow", a weekday, YYYY-MM-DD), or "this week" or "next week"', _NAMED_DAY]
LastDay = Annotated[str, "The last day, if there are several"]
Title = Annotated[str, "The event's title, as in the schedule"]
When = Annotated[str, "The day the event is on. Add its time if two have that title"]
CalendarName = Annotated[str, "Leave out unless the user names a calendar", _QUOTED]
AllowClash = Annotated[bool, "True only if the user accepts an overlap"]
Result = dict[str, object]


def _planned(plan: Callable[..., Change]) -> Callable[..., Prepared]:
    def prepare(self: "OfficePlugin", **arguments: Any) -> Prepared:
        return plan(Planner(self._agenda, self._now()), **arguments).prepared

    return prepare


class OfficePlugin:
    """Reads and changes the user's calendars.

    Each of `calendars` is an .ics file, the address of a feed, or `{caldav: URL, username: ..., password: ...}`.
    New events go to the first that can be written. A feed is fetched again after `refresh_seconds`.
    `user` is their e-mail address, or several: what they have declined leaves them free.
    """

    def __init__(
        self,
        calendars: Sequence[str | Path | Mapping[str, object]] | str | Path = (),
        timezone: str | None = None,
        working_hours: str = "09:00-18:00",
        working_days: Sequence[str] = ("Mon", "Tue", "Wed", "Thu", "Fri"),
        refresh_seconds: float = 300,
        base_dir: Path = Path(),
        user: Sequence[str] | str = (),
    ) -> None:
        if not calendars:
            raise ConfigError("OfficePlugin has no calendar. Name one in its settings: {calendars: [office.ics]}")
        self._zone = user_zone(timezone)
        self._working = WorkingTime.from_settings(working_hours, working_days)
        settings = [calendars] if isinstance(calendars, str | Path) else calendars
        owner = User.from_settings(self._zone, [user] if isinstance(user, str) else list(user))
        sources = [open_source(setting, owner, base_dir, refresh_seconds) for setting in settings]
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
        working = replace(self._working, hours=resolve_hours(earliest, latest, self._working.hours))
        entries = self._agenda.on(first, last, until=working.hours[1])
        free = [
            {"start": self._iso(start), "end": self._iso(end), "minutes": length}
            for start, end in free_time(entries, first, last, working, now)
            if (length := (end - start) // timedelta(minutes=1)) >= minutes
        ]
        return {
            "start_date": first.isoformat(),
            "end_date": last.isoformat(),
            "timezone": str(self._zone),
            "free": free,
        }

    @tool(
        name="AddEvent",
        description="Add an event to the user's calendar.",
        approval=True,
        prepare=_planned(Planner.add),
    )
    def add_event(
        self,
        summary: Annotated[str, "The event's title", Field(max_length=500)],
        start: Annotated[str, 'Day and time, such as "tomorrow 15:00". A day alone means all day'],
        end: Annotated[str, 'Such as "16:30". Leave out for one hour', _QUOTED] = "",
        location: Annotated[str, Field(max_length=500), _QUOTED] = "",
        reminder_minutes: Annotated[int | None, "Remind this many minutes before", Field(ge=0, le=40_320)] = None,
        allow_clash: AllowClash = False,
        calendar: CalendarName = "",
    ) -> Result:
        return self._change(Planner.add, summary, start, end, location, reminder_minutes, allow_clash, calendar)

    @tool(
        name="MoveEvent", description="Move one event to another time.", approval=True, prepare=_planned(Planner.move)
    )
    def move_event(
        self,
        summary: Title,
        date: When,
        new_start: Annotated[str, 'The new day, time or both, such as "Friday 15:00"'],
        new_end: Annotated[str, "Leave out to keep its length", _QUOTED] = "",
        allow_clash: AllowClash = False,
        calendar: CalendarName = "",
    ) -> Result:
        return self._change(Planner.move, summary, date, new_start, new_end, allow_clash, calendar)

    @tool(name="CancelEvent", description="Cancel one event.", approval=True, prepare=_planned(Planner.cancel))
    def cancel_event(
        self,
        summary: Title,
        date: When,
        whole_series: Annotated[bool, "True to delete every repeat of it, past ones too"] = False,
        calendar: CalendarName = "",
    ) -> Result:
        return self._change(Planner.cancel, summary, date, whole_series, calendar)

    def _change(self, plan: Callable[..., Change], *arguments: object) -> Result:
        """Planned afresh under the lock, since the calendar may have changed while the call waited."""
        with self._agenda.writing():
            change = plan(Planner(self._agenda, self._now()), *arguments)
            change.write()
        return change.result

    def _now(self) -> datetime:
        return datetime.now(self._zone).replace(microsecond=0)

    def _iso(self, moment: datetime) -> str:
        return moment.astimezone(self._zone).isoformat()

    def _schedule(self, first: date, last: date) -> Result:
        return {"timezone": str(self._zone), "events": [self._agenda.listed(e) for e in self._agenda.on(first, last)]}
