"""Resolves what a person or a model wrote into a day, a run of days, a time of day or a moment."""

import re
from datetime import UTC, date, datetime, time, tzinfo

from kernel_app import ToolError

from .days import WEEKDAY, read_day, read_period
from .words import normalized

YEARS = range(1900, 2200)

_MORNING = "am|morning|上午|早上|早晨|凌晨|午前|朝"
_NIGHT = "night|晚上|夜"
_PART = f"{_MORNING}|{_NIGHT}|pm|afternoon|evening|下午|中午|傍晚|午後|夕方"
_CLOCK = (
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?|点(?:(?P<half>半)|(?P<fen>\d\d?)分?|钟)?|(?= ?[ap]m))"
    r"|(?P<noon>(?<!after)noon|midday|正午)|(?P<midnight>midnight)"
)
_TIME = re.compile(rf"(?P<before>{_PART})? ?(?<![\d:])(?:{_CLOCK})(?: ?(?:in )?(?P<after>{_PART}))?")
_ISO_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*(?:Z|[+-][\d:]+)?")


def resolve_day(phrase: str, today: date) -> date:
    """The day that `phrase` names. A time of day in it is passed over."""
    if _ISO_MOMENT.fullmatch(phrase.strip()):
        phrase = phrase.strip()[:10]
    text = _TIME.sub(" ", normalized(phrase), count=1).strip()
    return _day(re.sub(rf"(?:in )?(?:{_PART})$", "", text).strip(), phrase, today)


def resolve_days(first: str, last: str, today: date) -> tuple[date, date]:
    """The days from `first` to `last`, both included. Either may be a week or a month; `last` may be empty."""
    start, end = read_period(normalized(first), today) or (resolve_day(first, today),) * 2
    if last.strip():
        _, end = read_period(normalized(last), today) or (resolve_day(last, today),) * 2
        if end < start and re.fullmatch(WEEKDAY, normalized(last)):
            end = resolve_day(last, start)
    if end < start:
        raise ToolError(f"The last day, {end}, is before the first, {start}.")
    return start, end


def resolve_time(phrase: str) -> time:
    """The time of day that `phrase` names."""
    if match := _TIME.fullmatch(normalized(phrase)):
        return _clock(match, phrase)
    raise ToolError(f'Cannot read "{phrase}" as a time. Write it as HH:MM, such as 15:30.')


def resolve_moment(phrase: str, now: datetime, default_day: date | None = None) -> date:
    """A datetime in the zone of `now` if `phrase` has a time, else a date. A lone time is on `default_day`."""
    if _ISO_MOMENT.fullmatch(phrase.strip()):
        day = resolve_day(phrase, now.date())
        try:
            moment = datetime.fromisoformat(phrase.strip())
        except ValueError as error:
            raise ToolError(f'"{phrase}" is not a real time: {error}.') from None
        return moment.astimezone(now.tzinfo) if moment.tzinfo else _placed(moment, now.tzinfo)
    text = normalized(phrase)
    if text in ("now", "现在", "今"):
        return now
    if not (match := _TIME.search(text)):
        if re.search(rf"(?:{_PART})$", text):
            raise ToolError(f'"{phrase}" does not say the time. Add it as HH:MM, such as 15:30.')
        return _day(text, phrase, now.date())
    rest = f"{text[: match.start()]} {text[match.end() :]}".strip()
    day = _day(rest, phrase, now.date()) if rest else default_day or now.date()
    return _placed(datetime.combine(day, _clock(match, phrase)), now.tzinfo)


def _day(text: str, phrase: str, today: date) -> date:
    if period := read_period(text, today):
        raise ToolError(f'"{phrase}" is several days, {period[0]} to {period[1]}. Give one day.')
    try:
        day = read_day(text, today)
    except (ValueError, OverflowError) as error:
        raise ToolError(f'"{phrase}" is not a real date: {error}.') from None
    if day is None:
        raise ToolError(f'Cannot read "{phrase}" as a date. Write YYYY-MM-DD, "today", "tomorrow" or a weekday.')
    if day.year not in YEARS:
        raise ToolError(f'"{phrase}" is outside the years {YEARS[0]} to {YEARS[-1]}.')
    return day


def _clock(match: re.Match[str], phrase: str) -> time:
    if match["noon"]:
        return time(12)
    hour, part = int(match["hour"] or 0), match["after"] or match["before"]
    if match["midnight"] or (hour == 12 and part in _NIGHT.split("|")):
        raise ToolError(f'"{phrase}" is ambiguous: midnight both starts and ends a day. Write 00:00 with its date.')
    if part in _MORNING.split("|"):
        if hour > 12:
            raise ToolError(f'"{phrase}" is not a time in the morning.')
        hour = hour if hour == 12 and part in ("上午", "早上") else hour % 12
    elif part:
        hour += 12 if hour < (6 if part == "中午" else 12) else 0
    elif len(match["hour"]) == 1 and 1 <= hour <= 6:
        raise ToolError(f'"{phrase}" is ambiguous: write {hour:02}:MM for the morning or {hour + 12}:MM.')
    try:
        return time(hour, 30 if match["half"] else int(match["minute"] or match["fen"] or 0), int(match["second"] or 0))
    except ValueError as error:
        raise ToolError(f'"{phrase}" is not a real time: {error}.') from None


def _placed(wall: datetime, zone: tzinfo | None) -> datetime:
    """Put a wall-clock time in a zone, unless a change of the clocks skips it or repeats it."""
    first, second = wall.replace(tzinfo=zone), wall.replace(tzinfo=zone, fold=1)
    if first.utcoffset() == second.utcoffset():
        return first
    if first.astimezone(UTC) > second.astimezone(UTC):
        raise ToolError(f"{wall:%Y-%m-%d %H:%M} does not exist in {zone}: the clocks go forward then.")
    raise ToolError(f"{wall:%Y-%m-%d %H:%M} comes twice in {zone}. Write {first.isoformat()} or {second.isoformat()}.")
