"""Turns a phrase into a day, or into a run of days. A phrase is understood whole or refused: nothing is guessed."""

import re
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from typing import TypeVar

from dateutil.relativedelta import relativedelta

from kernel_app import ToolError

from .words import DAYS_AWAY, JAPANESE_WEEKDAYS, MONTHS, NUMBERS, STEPS, UNITS, WEEKDAY_NAMES, WEEKDAYS

D = TypeVar("D", bound=date)
Match = re.Match[str]

# A date with no year is the next one, unless it went by this recently.
RECENT = timedelta(days=31)


def _any(words: Iterable[str]) -> str:
    return "|".join(sorted(words, key=len, reverse=True))


_STEP = rf"(?P<step>{_any(STEPS)})个? ?"
WEEKDAY = rf"(?P<weekday>{_any(WEEKDAYS)}|週[1-7日天]|[{JAPANESE_WEEKDAYS}]曜日?)"
_AMOUNT = rf"(?P<count>\d+|{_any(NUMBERS)}) ?[个かヶカ]?(?P<unit>{_any(UNITS)})[s間]?"
_MONTH = rf"(?P<month>{_any(MONTHS)})"


def shifted(start: D, *, years: int = 0, months: int = 0, weeks: int = 0, days: int = 0) -> D:
    """`start` plus years, months, weeks and days. A month after January 31 is the last day of February."""
    return start + relativedelta(years=years, months=months, weeks=weeks, days=days)


def _weekday(word: str) -> int:
    if word.startswith("週"):
        return int(word[1]) - 1 if word[1].isdigit() else 6
    return WEEKDAYS[word] if word in WEEKDAYS else JAPANESE_WEEKDAYS.index(word[0])


def _monday(today: date, weeks: int) -> date:
    return today + timedelta(days=-today.weekday(), weeks=weeks)


def _nearest_weekday(match: Match, today: date) -> date:
    earliest = today + timedelta({"last": -7, "next": 1, "次": 1}.get(match["which"], 0))
    return earliest + timedelta((_weekday(match["weekday"]) - earliest.weekday()) % 7)


def _weekday_of_week(match: Match, today: date) -> date:
    return _monday(today, STEPS[match["step"]]) + timedelta(_weekday(match["weekday"]))


def _counted(match: Match, today: date) -> date:
    count = NUMBERS.get(match["count"]) or int(match["count"])
    return shifted(today, **{UNITS[match["unit"]]: -count if match[0].endswith(("ago", "前")) else count})


def _day_of_month(match: Match, today: date) -> date:
    return shifted(today, months=STEPS[match["step"]]).replace(day=int(match["day"]))


def _dated(year: int | None, month: int, day: int, today: date) -> date:
    if year is not None:
        return date(year, month, day)
    since = today - RECENT
    return date(since.year + ((month, day) < (since.month, since.day)), month, day)


def _written(match: Match, today: date) -> date:
    year = int(match["year"]) if match["year"] else None
    if step := match.groupdict().get("step"):
        year = today.year + STEPS[step]
    return _dated(year, MONTHS.get(match["month"]) or int(match["month"]), int(match["day"]), today)


def _numeric(match: Match, today: date) -> date:
    month, day = sorted((int(match[1]), int(match[2])))
    year = int(match[3]) if match[3] else None
    if month != day and day <= 12:
        one, other = _dated(year, month, day, today), _dated(year, day, month, today)
        raise ToolError(f'"{match[0]}" is ambiguous: it can be {one} or {other}. Write it as YYYY-MM-DD.')
    return _dated(year, month, day, today)


def _with_weekday(match: Match, today: date) -> date | None:
    day = read_day(match["rest"].strip(), today)
    word = match["weekday"]
    if day and day.weekday() != _weekday(word):
        raise ToolError(f"{day} is a {WEEKDAY_NAMES[day.weekday()]}, not a {WEEKDAY_NAMES[_weekday(word)]}.")
    return day


_FORMS: dict[str, Callable[[Match, date], date | None]] = {
    _any(DAYS_AWAY): lambda match, today: today + timedelta(DAYS_AWAY[match[0]]),
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)": _written,
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)": _written,
    rf"(?:(?:(?P<year>\d{{4}})|{_STEP})年)?(?P<month>\d\d?)月(?P<day>\d\d?)[日号]?": _written,
    rf"{_MONTH} (?P<day>\d\d?)(?: (?P<year>\d{{4}}))?": _written,
    rf"(?P<day>\d\d?)[ -]{_MONTH}(?:[ -](?P<year>\d{{4}}))?": _written,
    r"(\d\d?)[-/.](\d\d?)(?:[-/.](\d{4}))?": _numeric,
    rf"(?P<which>this coming|this|coming|next|last|次|今度)? ?{WEEKDAY}": _nearest_weekday,
    rf"{_STEP}(?:week |週)?{WEEKDAY}": _weekday_of_week,
    rf"{WEEKDAY} {_STEP}week": _weekday_of_week,
    rf"{_STEP}月(?P<day>\d\d?)[日号]": _day_of_month,
    rf"in {_AMOUNT}": _counted,
    rf"{_AMOUNT}(?: from now| from today| later| ago|[之以]?[後前])": _counted,
    rf"{WEEKDAY} (?P<rest>.+)": _with_weekday,
    rf"(?P<rest>.+?)\(?{WEEKDAY} ?\)?": _with_weekday,
    rf"(?P<rest>.+)\((?P<weekday>[{JAPANESE_WEEKDAYS}])\)": _with_weekday,
}


def read_day(text: str, today: date) -> date | None:
    """The day that normalized `text` names, if it has one of the known forms."""
    for pattern, read in _FORMS.items():
        if match := re.fullmatch(pattern, text):
            return read(match, today)
    return None


def read_period(text: str, today: date) -> tuple[date, date] | None:
    """The first and last day of a week, weekend or month, if normalized `text` names one."""
    match = re.fullmatch(rf"(?:{_STEP}|(?=weekend|週末))(?P<unit>weekend|週末|week|週|month|月)", text)
    if not match:
        return None
    step = STEPS.get(match["step"], 0)
    if UNITS.get(match["unit"]) == "months":
        first = shifted(today.replace(day=1), months=step)
        return first, shifted(first, months=1, days=-1)
    monday = _monday(today, step)
    return monday + timedelta(0 if match["unit"] in UNITS else 5), monday + timedelta(6)
