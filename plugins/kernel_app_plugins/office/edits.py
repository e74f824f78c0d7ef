"""The bytes of a calendar after one event is added, moved or cancelled. Nothing else in them changes."""

from datetime import UTC, date, datetime, timedelta
from uuid import uuid4

from icalendar import Alarm, Event, vDDDTypes
from icalendar.parser import Contentline

from kernel_app import ToolError

from .blocks import in_style
from .document import Document, Entry
from .series import Part
from .times import instant

EMPTY_CALENDAR = b"BEGIN:VCALENDAR\r\nVERSION:2.0\r\nPRODID:-//kernel-app//OfficePlugin//EN\r\nEND:VCALENDAR\r\n"

_REVISION = {b"SEQUENCE", b"DTSTAMP", b"LAST-MODIFIED"}
_TIMES = {b"DTSTART", b"DTEND", b"DURATION"}
_REPETITION = {b"RRULE", b"RDATE", b"EXDATE", b"RECURRENCE-ID"}


def new_event(summary: str, start: date, end: date, location: str, reminder: timedelta | None) -> Event:
    """An event to add. One that lasts all day leaves the day free, as in Google Calendar and Outlook."""
    event = Event()
    event.add("UID", str(uuid4()))
    event.add("DTSTAMP", datetime.now(UTC))
    event.add("SUMMARY", summary)
    event.add("DTSTART", start)
    event.add("DTEND", end)
    event.add("TRANSP", "OPAQUE" if isinstance(start, datetime) else "TRANSPARENT")
    if location:
        event.add("LOCATION", location)
    if reminder is not None:
        alarm = Alarm()
        alarm.add("ACTION", "DISPLAY")
        alarm.add("DESCRIPTION", summary)
        alarm.add("TRIGGER", -reminder)
        event.add_component(alarm)
    return event


def added(document: Document, event: Event) -> bytes:
    """The document with `event` at its end."""
    data, end = document.data, document.outlines[-1].end
    return data[:end] + in_style(event.to_ical(), data) + data[end:]


def moved(entry: Entry, start: date, end: date) -> bytes:
    """The entry's document with that one instance at new times."""
    own = _own_parts(entry)
    if any(_changes_later_ones(part) for part in own):
        raise ToolError(f'This "{entry.summary}" also sets the time of all later ones. Move it in a calendar program.')
    part = _latest(own) or _template(entry)
    lines = [_time_line("DTSTART", start, part), _time_line("DTEND", end, part), *_revision(entry)]
    if own or not _repeats(part):
        return _replaced(entry.document, {part: part.block.edited(_TIMES | _REVISION, lines)})
    if not part.raw(b"UID"):
        raise ToolError(f'"{entry.summary}" repeats but has no UID, so one instance of it cannot be moved.')
    lines.append(_time_line("RECURRENCE-ID", entry.recurrence_id, _master(entry) or part))
    return _replaced(
        entry.document, {part: part.block.data + part.block.edited(_TIMES | _REVISION | _REPETITION, lines)}
    )


def cancelled(entry: Entry, whole_series: bool) -> bytes:
    """The entry's document without that instance, or without its whole series."""
    master, own = _master(entry), _own_parts(entry)
    if whole_series or (master and not _repeats(master) and len(own) == 0):
        return _replaced(entry.document, dict.fromkeys(entry.series.parts, b""))
    changes = {part: b"" for part in own if not _changes_later_ones(part)}
    if master:
        exception = _time_line("EXDATE", entry.recurrence_id, master)
        changes[master] = master.block.edited(_REVISION, [exception, *_revision(entry)])
    elif not changes:
        raise ToolError(f'The calendar holds only part of the series "{entry.summary}". Cancel the whole series.')
    return _replaced(entry.document, changes)


def _repeats(part: Part) -> bool:
    return "RRULE" in part.event or "RDATE" in part.event or _changes_later_ones(part)


def _changes_later_ones(part: Part) -> bool:
    return "RECURRENCE-ID" in part.event and "RANGE" in part.event["RECURRENCE-ID"].params


def _latest(parts: list[Part]) -> Part | None:
    return max(parts, key=lambda part: int(part.event.get("SEQUENCE", -1)), default=None)


def _master(entry: Entry) -> Part | None:
    return _latest([part for part in entry.series.parts if "RECURRENCE-ID" not in part.event])


def _changed_instances(entry: Entry) -> list[tuple[timedelta, Part]]:
    """Each part that changes an instance, after how long before the entry that instance was due."""
    zone = entry.document.zone
    parts = [part for part in entry.series.parts if "RECURRENCE-ID" in part.event]
    return [
        (instant(entry.recurrence_id, zone) - instant(part.event["RECURRENCE-ID"].dt, zone), part) for part in parts
    ]


def _own_parts(entry: Entry) -> list[Part]:
    return [part for before, part in _changed_instances(entry) if not before]


def _template(entry: Entry) -> Part:
    """The part that an unchanged instance takes its text from."""
    earlier = {gap: part for gap, part in _changed_instances(entry) if gap > timedelta() and _changes_later_ones(part)}
    return earlier[min(earlier)] if earlier else _master(entry) or entry.series.parts[0]


def _line(name: str, value: vDDDTypes) -> bytes:
    return Contentline.from_parts(name, value.params, value).to_ical()


def _time_line(name: str, value: date, like: Part) -> bytes:
    return _line(name, like.times.written(value, like.event))


def _revision(entry: Entry) -> list[bytes]:
    """The lines by which other calendar programs see that this version is the newer one."""
    sequence = max(int(part.event.get("SEQUENCE", 0)) for part in entry.series.parts) + 1
    now = vDDDTypes(datetime.now(UTC))
    return [b"SEQUENCE:%d" % sequence, _line("DTSTAMP", now), _line("LAST-MODIFIED", now)]


def _replaced(document: Document, changes: dict[Part, bytes]) -> bytes:
    data = document.data
    for part in sorted(changes, key=lambda part: -part.block.offset):
        data = data[: part.block.offset] + changes[part] + data[part.block.offset + len(part.block.data) :]
    return data
