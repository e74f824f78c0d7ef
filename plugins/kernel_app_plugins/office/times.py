"""What the times in one calendar mean, and how to write one back in the calendar's own manner."""

import re
from datetime import UTC, date, datetime, time, tzinfo
from functools import cached_property, lru_cache
from typing import Any, cast

from icalendar import Component, Event, Parameters, Timezone, vDDDTypes
from icalendar.timezone import tzp

from ..dates.phrases import day_of
from ..dates.zones import iana_zone
from .blocks import Block, Outline
from .limits import check_rule


def instant(value: date, zone: tzinfo) -> datetime:
    """`value` in UTC. A date is its midnight in `zone`, and a floating time is read there."""
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)


def values(event: Component, name: str) -> list[Any]:
    """The values of a property that may come any number of times."""
    found = event.get(name, [])
    return found if isinstance(found, list) else [found]


def time_of(component: Component, name: str) -> date:
    """The date or datetime that a property holds."""
    value = values(component, name)[0].dt
    if not isinstance(value, date):
        raise ValueError(f"its {name} is not a date")
    return value


class Times:
    """Resolves zones for one calendar.

    icalendar keeps one table of custom zones for the whole process, so two Outlook calendars that each define
    "Customized Time Zone" would share the first definition. It also reads an unknown zone as no zone at all.
    """

    def __init__(self, outline: Outline, user_zone: tzinfo) -> None:
        self._outline = outline
        self._default = iana_zone(outline.default_zone)
        self.user_zone = user_zone

    def apply_zones(self, event: Event) -> None:
        """Give each time of a freshly parsed event its true zone."""
        for name in ("DTSTART", "DTEND", "RECURRENCE-ID", "EXDATE", "RDATE"):
            for prop in values(event, name):
                for value in getattr(prop, "dts", [prop]):
                    value.dt = self._zoned(value.dt, prop.params)
        if not isinstance(time_of(event, "DTSTART"), datetime):
            for rule in values(event, "RRULE"):
                if "UNTIL" in rule:
                    rule["UNTIL"] = [self.day(rule["UNTIL"][0])]

    def written(self, value: date, like: Event) -> vDDDTypes:
        """`value` as a property in the form of the event's start: in its zone, in UTC, or floating."""
        if not isinstance(value, datetime):
            return vDDDTypes(value)
        start = values(like, "DTSTART")[0]
        moment = instant(value, self.user_zone)
        tzid = start.params.get("TZID")
        if not isinstance(start.dt, datetime) or (start.dt.tzinfo and not tzid):
            return vDDDTypes(moment)
        wall = moment.astimezone(start.dt.tzinfo or self.user_zone)
        if wall.fold:  # only UTC can name the second pass of a repeated hour
            return vDDDTypes(moment)
        prop = vDDDTypes(wall.replace(tzinfo=None))
        prop.params.update({"TZID": tzid} if tzid else {})
        return prop

    def day(self, value: date) -> date:
        """The day of an all-day instance. Outlook names it by its first midnight in UTC, often on the day before."""
        if isinstance(value, datetime) and value.tzinfo and value.year < date.max.year:
            zones = (value.tzinfo, *map(self._zone, self._defined), self.user_zone)
            value = next((local for zone in zones if (local := value.astimezone(zone)).time() == time()), value)
        return day_of(value)

    def _zoned(self, value: object, params: Parameters) -> object:
        if isinstance(value, tuple):
            return tuple(self._zoned(part, params) for part in value)
        if not isinstance(value, datetime):
            return value
        if params.get("VALUE", "").upper() == "DATE" and value.time() == time():
            return value.date()
        if "TZID" in params:
            return value.replace(tzinfo=self._zone(params["TZID"]))
        if self._default:
            return value.astimezone(self._default) if value.tzinfo else value.replace(tzinfo=self._default)
        return value

    def _zone(self, tzid: str) -> tzinfo:
        defined = self._defined.get(tzid)
        zone = iana_zone(tzid) or (_custom(defined.data) if defined else tzp.timezone(tzid))
        if zone is None:
            raise ValueError(f'its time zone "{tzid[:60]}" is unknown, and the calendar does not define it')
        return zone

    @cached_property
    def _defined(self) -> dict[str, Block]:
        lines = ((line, block) for block in self._outline.zones for _, line in block.properties([b"TZID"]))
        return {re.sub(r"\\(.)", r"\1", line.decode().partition(":")[2]): block for line, block in lines}


@lru_cache(maxsize=64)
def _custom(definition: bytes) -> tzinfo:
    zone = cast(Timezone, Timezone.from_ical(definition))
    for part in zone.subcomponents:
        for rule in values(part, "RRULE"):
            check_rule(rule, time_of(part, "DTSTART"))
            if rule["FREQ"] != ["YEARLY"] or len(rule.get("BYHOUR", [])) > 1:
                raise ValueError("its time zone changes by a rule that is not yearly")
    return cast(tzinfo, zone.to_tz(lookup_tzid=False))
