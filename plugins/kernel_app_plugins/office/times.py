"""What the times in one calendar mean, and how to write one back in the calendar's own manner."""

import re
from datetime import UTC, date, datetime, time, tzinfo
from functools import cached_property, lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from icalendar import Component, Event, Parameters, Timezone, vDDDTypes
from icalendar.timezone import tzp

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


class Times:
    """Resolves zones for one calendar.

    icalendar keeps one table of custom zones for the whole process, so two Outlook calendars that each define
    "Customized Time Zone" would share the first definition. It also reads an unknown zone as no zone at all.
    """

    def __init__(self, outline: Outline, user_zone: tzinfo) -> None:
        self._outline = outline
        self._default = _iana(outline.default_zone)
        self._floating = self._default or user_zone

    def settle(self, event: Event) -> None:
        """Give each time of a freshly parsed event its true zone, and make each UNTIL comparable with its start."""
        for name in ("DTSTART", "DTEND", "RECURRENCE-ID", "EXDATE", "RDATE"):
            for prop in values(event, name):
                for value in getattr(prop, "dts", [prop]):
                    value.dt = self._settled(value.dt, prop.params)
        start = event["DTSTART"].dt
        for rule in values(event, "RRULE"):
            if "UNTIL" in rule and isinstance(start, datetime):
                rule["UNTIL"] = [self._until(rule["UNTIL"][0], start)]

    def written(self, value: date, like: Event) -> vDDDTypes:
        """`value` as a property in the form of the event's start: in its zone, in UTC, or floating."""
        if not isinstance(value, datetime):
            return vDDDTypes(value)
        start = like["DTSTART"]
        moment = instant(value, self._floating)
        tzid = start.params.get("TZID")
        if not isinstance(start.dt, datetime) or (start.dt.tzinfo and not tzid):
            return vDDDTypes(moment)
        wall = moment.astimezone(start.dt.tzinfo or self._floating)
        if wall.fold:  # only UTC can name the second pass of a repeated hour
            return vDDDTypes(moment)
        prop = vDDDTypes(wall.replace(tzinfo=None))
        prop.params.update({"TZID": tzid} if tzid else {})
        return prop

    def _settled(self, value: object, params: Parameters) -> object:
        if isinstance(value, tuple):
            return tuple(self._settled(part, params) for part in value)
        if not isinstance(value, datetime):
            return value
        if params.get("VALUE", "").upper() == "DATE" and value.time() == time():
            return value.date()
        if "TZID" in params:
            return value.replace(tzinfo=self._zone(params["TZID"]))
        if self._default:
            return value.astimezone(self._default) if value.tzinfo else value.replace(tzinfo=self._default)
        return value

    def _until(self, until: date, start: datetime) -> datetime:
        last = until if isinstance(until, datetime) else datetime.combine(until, time(23, 59, 59))
        last = datetime(9000, 1, 1) if last.year > 9000 else last  # "forever" would overflow in another zone
        moment = instant(last, start.tzinfo or self._floating)
        return moment if start.tzinfo else moment.astimezone(self._floating).replace(tzinfo=None)

    def _zone(self, tzid: str) -> tzinfo:
        defined = self._defined.get(tzid)
        zone = _iana(tzid) or (_custom(defined.data) if defined else tzp.timezone(tzid))
        if zone is None:
            raise ValueError(f'its time zone "{tzid[:60]}" is unknown, and the calendar does not define it')
        return zone

    @cached_property
    def _defined(self) -> dict[str, Block]:
        lines = ((line, block) for block in self._outline.zones for _, line in block.properties([b"TZID"]))
        return {re.sub(r"\\(.)", r"\1", line.decode().partition(":")[2]): block for line, block in lines}


@lru_cache(maxsize=256)
def _iana(name: str) -> ZoneInfo | None:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


@lru_cache(maxsize=64)
def _custom(definition: bytes) -> tzinfo:
    zone = Timezone.from_ical(definition)
    for part in zone.subcomponents:
        for rule in values(part, "RRULE"):
            check_rule(rule, part["DTSTART"].dt)
            if rule["FREQ"] != ["YEARLY"] or len(rule.get("BYHOUR", [])) > 1:
                raise ValueError("its time zone changes by a rule that is not yearly")
    return zone.to_tz(lookup_tzid=False)
