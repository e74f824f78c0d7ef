"""The clock and the calendar arithmetic that a model should not do in its head."""

from datetime import UTC, date, datetime, timedelta
from typing import Annotated

from dateutil.relativedelta import relativedelta

from kernel_app import ToolError, tool

from .phrases import resolve_day, resolve_moment
from .words import WEEKDAY_NAMES
from .zones import find_zone, user_zone

Day = Annotated[str, 'A day: "today", "tomorrow", a weekday, or YYYY-MM-DD']


class DateTimePlugin:
    """Tells the time, resolves date phrases, counts days and converts between time zones."""

    def __init__(self, timezone: str | None = None) -> None:
        self._zone = user_zone(timezone)

    @tool(name="Now", description="Get the current date and time.", idempotent=True)
    def now(self, timezone: Annotated[str, "Such as Asia/Tokyo. Leave out for the user's own"] = "") -> dict[str, str]:
        return _described(self._now(timezone))

    @tool(name="Today", description="Get today's date.", idempotent=True)
    def today(self) -> dict[str, str]:
        return _described(self._now().date())

    @tool(name="ResolveDate", description='Get the date of a phrase such as "next Friday".', idempotent=True)
    def resolve_date(self, phrase: Annotated[str, 'Such as "next Friday" or "in 3 days"']) -> dict[str, str]:
        return _described(resolve_day(phrase, self._now().date()))

    @tool(name="AddToDate", description="Add time to a date. Negative numbers go back.", idempotent=True)
    def add_to_date(
        self,
        date: Annotated[str, 'A day, or a day and time: "today", "now", "2027-03-05 15:00"'],
        days: int = 0,
        weeks: int = 0,
        months: int = 0,
        years: int = 0,
        hours: int = 0,
        minutes: int = 0,
    ) -> dict[str, str]:
        start = resolve_moment(date, self._now())
        if (hours or minutes) and not isinstance(start, datetime):
            raise ToolError(f'To add hours or minutes, give a time too: "{start} 09:00".')
        try:
            # Days keep the time on the wall and hours really pass, which differs when the clocks change.
            shift = relativedelta(years=years, months=months, weeks=weeks, days=days)
            end = start + shift if shift else start
            if isinstance(end, datetime):
                end = (end.astimezone(UTC) + timedelta(hours=hours, minutes=minutes)).astimezone(self._zone)
        except (ValueError, OverflowError):
            raise ToolError("The result is outside the years 1 to 9999.") from None
        return _described(end)

    @tool(name="DaysBetween", description="Count the days from one date to another.", idempotent=True)
    def days_between(self, start: Day, end: Day) -> dict[str, str | int]:
        today = self._now().date()
        first, last = resolve_day(start, today), resolve_day(end, today)
        return {"start": first.isoformat(), "end": last.isoformat(), "days": (last - first).days}

    @tool(name="ConvertTime", description="Convert a time to another time zone.", idempotent=True)
    def convert_time(
        self,
        time: Annotated[str, 'Such as "15:00" or "tomorrow 9am"'],
        to_timezone: Annotated[str, "Such as Asia/Tokyo"],
        from_timezone: Annotated[str, "Leave out for the user's own"] = "",
    ) -> dict[str, str]:
        moment = resolve_moment(time, self._now(from_timezone))
        if not isinstance(moment, datetime):
            raise ToolError(f'"{time}" has no time of day. Add it as HH:MM, such as 15:30.')
        return _described(moment.astimezone(find_zone(to_timezone, ToolError)))

    def _now(self, timezone: str = "") -> datetime:
        return datetime.now(find_zone(timezone, ToolError) if timezone else self._zone)


def _described(value: date) -> dict[str, str]:
    weekday = WEEKDAY_NAMES[value.weekday()]
    if isinstance(value, datetime):
        return {"datetime": value.isoformat(timespec="seconds"), "weekday": weekday, "timezone": str(value.tzinfo)}
    return {"date": value.isoformat(), "weekday": weekday}
