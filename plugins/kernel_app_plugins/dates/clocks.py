"""Times of day and lengths of time."""

import re
from dataclasses import dataclass
from datetime import timedelta

from kernel_app import ToolError

from .words import any_of, single_spaced

HALF_DAY = timedelta(hours=12)

# The hours that each part of a day covers. A night runs on past 24, into the next day's small hours.
_HOURS = {
    word: hours
    for hours, words in {
        range(12): "am morning 凌晨 清晨 早晨 午前 早朝 未明 朝",
        range(13): "上午 早上",
        range(10, 18): "lunchtime 中午 お昼 昼",
        range(12, 24): "pm afternoon 下午 午後",
        range(15, 27): "evening 傍晚 夕方",
        range(17, 29): "night 晚上 晚間 晚 夜里 夜間 夜晚 夜",
        range(19, 31): "深夜 半夜 午夜 夜中",
    }.items()
    for word in words.split()
}
_SMALL_HOURS = range(24, 31)
_PART = re.compile(any_of(f"(?<![a-z]){word}(?![a-z])" if word.isascii() else word for word in _HOURS))
_PAST = {"half past": 30, "quarter past": 15, "quarter to": -15, "半": 30, "1刻": 15, "3刻": 45}

CLOCK = re.compile(
    r"(?:(?:a )?(?P<past>half past|quarter past|quarter to) )?(?<![\d:./-])(?P<hour>\d\d?)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?|\.(?P<dotted>[0-5]\d)(?![\d.])|h(?P<h>\d\d|)(?![a-z])"
    r"|(?P<cjk>点)(?:(?P<fraction>半|[13]刻)|(?P<fen>\d\d?)分?|[钟整])?|(?(past)(?!\d)|(?!)))"
    r"|(?:12h? ?)?(?:(?P<noon>noon|midday|正午)|(?P<midnight>midnight))"
)
BARE_HOUR = re.compile(r"(?<![^ \u3040-\u9fff])(?P<hour>\d\d?)(?![^ ])")
_LENGTH = re.compile(
    r"(?:(?P<hours>\d{1,4}(?:\.\d+)?|an|(?=半|half)) ?个?(?P<half>半|half an? )?个?"
    r"(?:hours?|hrs?|小点|点間)(?P<more>半)?)?"
    r" ?(?:and )?(?:(?P<minutes>\d{1,5}) ?(?:minutes?|mins?|分[钟間]?))?"
)


@dataclass(frozen=True, slots=True)
class Clock:
    """A time of day, counted from the midnight that starts the day it was named with.

    `twelve_hour`: it may be twelve hours later, if the other end of a span suggests so.
    `ambiguity`: why it cannot be taken by itself.
    """

    offset: timedelta
    has_part: bool = False
    twelve_hour: bool = False
    ambiguity: str = ""

    def alone(self) -> timedelta:
        if self.ambiguity:
            raise ToolError(self.ambiguity)
        return self.offset


def without_parts(text: str) -> tuple[str, list[str]]:
    """Normalized `text` without words such as "pm" and "evening", and those words."""
    return single_spaced(_PART.sub(" ", text)), _PART.findall(text)


def read_clock(match: re.Match[str], parts: list[str], phrase: str) -> Clock:
    """The time that `CLOCK` or `BARE_HOUR` found, in those parts of the day."""
    found = {name: value for name, value in match.groupdict().items() if value is not None}
    if "noon" in found:
        return Clock(timedelta(hours=12), has_part=True)
    if "midnight" in found and not any(24 in _HOURS[part] for part in parts):
        ambiguity = f'"{phrase}" is ambiguous: midnight both starts and ends a day. Write 00:00 with its date.'
        return Clock(timedelta(hours=24), has_part=True, ambiguity=ambiguity)
    written = found.get("hour", "0")
    hour, second = int(written), int(found.get("second", 0))
    minute = int(next(filter(None, map(found.get, ("minute", "dotted", "h", "fen"))), 0))
    latest = (29, 59) if "cjk" in found else (24, 0)  # 25時 is one in the next morning.
    if minute > 59 or second > 59 or (hour, minute) > latest:
        raise ToolError(f'"{phrase}" is not a real time. Write it as HH:MM, such as 15:30.')
    minute += _PAST.get(found.get("past") or found.get("fraction", ""), 0)
    offset = timedelta(hours=_hour_in(parts, hour, phrase) if parts else hour, minutes=minute, seconds=second)
    twelve_hour = not parts and hour <= 12 and not written.startswith("0")
    # "7:30" reads as a timetable's, but "at 7" is as likely to be dinner.
    ambiguous = twelve_hour and hour <= (8 if found.get("h") == "" or "past" in found else 6)
    ambiguity = (
        f'"{phrase}" is ambiguous: write {clock_text(offset)} for the morning or {clock_text(offset + HALF_DAY)}.'
    )
    return Clock(offset, bool(parts), twelve_hour, ambiguity if ambiguous else "")


def read_length(text: str) -> timedelta | None:
    """The hours and minutes that normalized `text` names, such as "90 minutes"."""
    if not (match := _LENGTH.fullmatch(text)) or (match["hours"] is None and not match["minutes"]):
        return None
    hours = float((match["hours"] or "0").replace("an", "1")) + (0.5 if match["half"] or match["more"] else 0)
    return timedelta(minutes=round(hours * 60) + int(match["minutes"] or 0))


def clock_text(offset: timedelta) -> str:
    return "{:02}:{:02}".format(*divmod(offset // timedelta(minutes=1), 60))


def _hour_in(parts: list[str], hour: int, phrase: str) -> int:
    spans = [_HOURS[part] for part in parts]
    if any(24 in span for span in spans) and any(0 in span for span in spans):  # "tonight at 2 am"
        spans = [_SMALL_HOURS]
    for reading in (hour, hour + 12, hour + 24, hour - 12) if hour <= 12 else (hour,):
        if all(reading in span for span in spans):
            return reading
    raise ToolError(f'The hour in "{phrase}" is not in that part of the day. Write it as HH:MM, such as 15:30.')
