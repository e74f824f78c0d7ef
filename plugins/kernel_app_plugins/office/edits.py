"""The bytes of a calendar after one event is added, moved or cancelled. Nothing else in them changes."""

from datetime import UTC, date, datetime, timedelta
from uuid import uuid4

from icalendar import TRANSP, Alarm, Event, vDDDTypes
from icalendar.parser import Contentline

from kernel_app import ToolError

from .blocks import in_style
from .document import Document, Entry
from .part import Part

EMPTY_CALENDAR = b"BEGIN:VCALENDAR\r\nVERSION:2.0\r\nPRODID:-//kernel-app//OfficePlugin//EN\r\nEND:VCALENDAR\r\n"

_REVISION = {b"SEQUENCE", b"DTSTAMP", b"LAST-MODIFIED"}
_TIMES = {b"DTSTART", b"DTEND", b"DURATION"}
_REPETITION = {b"RRULE", b"RDATE", b"EXDATE", b"RECURRENCE-ID"}


def new_event(summary: str, start: date, end: date, location: str, reminder: timedelta | None) -> Event:
    """An event to add. One that lasts all day leaves the day free, as in Google Calendar and Outlook."""
    transparency = TRANSP.OPAQUE if isinstance(start, datetime) else TRANSP.TRANSPARENT
    event = Event.new(summary=summary, start=start, end=end, location=location or None, transparency=transparency)
    if reminder is not None:
        event.add_component(Alarm.new_display(summary, -reminder))
    return event


def added(document: Document, event: Event) -> bytes:
    """The document with `event` at its end."""
    data, end = document.data, document.outlines[-1].end
    return data[:end] + in_style(event.to_ical(), data) + data[end:]


def moved(entry: Entry, start: date, end: date) -> bytes:
    """The entry's document with that one instance at new times."""
    own = entry.series.own_parts(entry.recurrence_id)
    if any(part.changes_later_ones for part in own):
        raise ToolError(f'This "{entry.summary}" also sets the time of all later ones. Move it in a calendar program.')
    part = entry.series.part_for(entry.recurrence_id)
    lines = [_time_line("DTSTART", start, part), _time_line("DTEND", end, part), *_revision(entry)]
    if own or not part.repeats:
        return _replaced(entry.document, {part: part.block.edited(_TIMES | _REVISION, lines)})
    # Only a UID ties a changed instance to its series.
    uid = [] if part.raw(b"UID") else [f"UID:{uuid4()}".encode()]
    lines += [*uid, _time_line("RECURRENCE-ID", entry.recurrence_id, entry.series.master or part)]
    change = part.block.edited(_TIMES | _REVISION | _REPETITION, lines)
    return _replaced(entry.document, {part: part.block.edited((), uid) + change})


def cancelled(entry: Entry, whole_series: bool) -> bytes:
    """The entry's document without that instance, or without its whole series."""
    parts, master = entry.series.parts, entry.series.master
    if whole_series or not any(part.repeats or part.is_change for part in parts):
        return _replaced(entry.document, dict.fromkeys(parts, b""))
    own = entry.series.own_parts(entry.recurrence_id)
    changes = {part: b"" for part in own if not (master and part.changes_later_ones)}
    if master:
        exception = _time_line("EXDATE", entry.recurrence_id, master)
        changes[master] = master.block.edited(_REVISION, [exception, *_revision(entry)])
    return _replaced(entry.document, changes)


def _line(name: str, value: vDDDTypes) -> bytes:
    return bytes(Contentline.from_parts(name, value.params, value).to_ical())


def _time_line(name: str, value: date, like: Part) -> bytes:
    return _line(name, like.times.written(value, like.event))


def _revision(entry: Entry) -> list[bytes]:
    """The lines by which other calendar programs see that this version is the newer one."""
    sequence = max(0, *(part.sequence for part in entry.series.parts)) + 1
    now = vDDDTypes(datetime.now(UTC))
    return [b"SEQUENCE:%d" % sequence, _line("DTSTAMP", now), _line("LAST-MODIFIED", now)]


def _replaced(document: Document, changes: dict[Part, bytes]) -> bytes:
    data = document.data
    for part in sorted(changes, key=lambda part: -part.block.offset):
        data = data[: part.block.offset] + changes[part] + data[part.block.offset + len(part.block.data) :]
    return data
