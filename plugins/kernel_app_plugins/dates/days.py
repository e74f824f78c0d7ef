"""Turns a phrase into a day, or into a run of days. A phrase is understood whole or refused: nothing is guessed."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from enum import IntEnum
from itertools import count

from dateutil.relativedelta import relativedelta

from kernel_app import ToolError

from .words import DAYS_AWAY, JAPANESE_WEEKDAYS, MONTHS, STEPS, UNITS, WEEKDAY_NAMES, WEEKDAYS, any_of

Match = re.Match[str]

# A date with no year is the next one, unless it went by this recently.
_RECENT = timedelta(days=31)
_A_LEAP_YEAR = 2000

_STEP = rf"(?P<step>{any_of(STEPS)})个? ?"
_WEEKDAY = rf"(?P<weekday>{any_of(WEEKDAYS)}|週[1-7日天]|[{JAPANESE_WEEKDAYS}]曜日?)"
_AMOUNT = rf"(?P<count>\d+|a) ?[个かヶカヵケ箇]?(?P<unit>{any_of(UNITS)})[s間]?"
_DAY = r"(?P<day>\d\d?)(?:th)?"
_MONTH = rf"(?P<month>{any_of(MONTHS)})"
_YEAR = rf"(?:[ -](?:(?P<year>\d{{4}})|{_STEP}year))?"
_YEAR_MONTH = rf"(?:(?:(?P<year>\d{{4}})|{_STEP})年)?(?P<month>\d\d?)月"


class Omitted(IntEnum):
    """What a phrase leaves to be understood. "March 5" leaves the year, and "Friday" leaves the most."""

    NOTHING = 0
    YEAR = 1
    MONTH = 2
    WEEK = 3


@dataclass(frozen=True, slots=True)
class Day:
    """What a phrase names by itself. At one end of a range it can name any day that `fits`.

    A phrase with a `rival` has two meanings.
    """

    usual: date
    omitted: Omitted = Omitted.NOTHING
    fits: Callable[[date], bool] | None = None
    rival: date | None = None

    def alone(self) -> date:
        if self.rival:
            one, other = sorted((self.usual, self.rival))
            raise ToolError(f"That day is ambiguous: it can be {one} or {other}. Write it as YYYY-MM-DD.")
        return self.usual

    def nearest(self, start: date, step: int) -> date:
        """The first day that fits, going forward (1) or back (-1) from `start`. Failing that, the usual one."""
        days = (start + timedelta(step * n) for n in range(366))
        return next(filter(self.fits, days), self.usual) if self.fits else self.usual


def read_day(text: str, today: date) -> Day | None:
    """The day that normalized `text` names, if it has one of the known forms."""
    for pattern, read in _FORMS.items():
        if (match := re.fullmatch(pattern, text)) and (day := read(match, today)):
            return Day(day) if isinstance(day, date) else day
    return None


def read_period(text: str, today: date) -> tuple[date, date] | None:
    """The first and last day of a week, weekend or month, if normalized `text` names one."""
    if match := re.fullmatch(rf"(?:{_STEP}|(?=weekend|週末))(?:week|週)(?P<end>end|末)?", text):
        monday = monday_of(today) + timedelta(weeks=STEPS.get(match["step"], 0))
        return monday + timedelta(5 if match["end"] else 0), monday + timedelta(6)
    return None if text in ("month", "月") else _month(text, today)


def monday_of(day: date) -> date:
    return day - timedelta(day.weekday())


def _month(text: str, today: date) -> tuple[date, date] | None:
    if match := re.fullmatch(rf"(?:{_STEP})?(?:month|月)", text):
        first = today + relativedelta(months=STEPS.get(match["step"], 0), day=1)
    elif match := re.fullmatch(_MONTH + _YEAR, text) or re.fullmatch(_YEAR_MONTH, text):
        month, since = MONTHS.get(match["month"]) or int(match["month"]), today - _RECENT
        first = date(_year(match, today) or since.year + (month < since.month), month, 1)
    else:
        return None
    return first, first + relativedelta(day=31)


def _year(match: Match, today: date) -> int | None:
    step = match.groupdict().get("step")
    return today.year + STEPS[step] if step else int(match["year"]) if match["year"] else None


def _first(fits: Callable[[date], bool], since: date) -> date:
    return next(filter(fits, (since + timedelta(n) for n in count())))


def _dated(year: int | None, month: int, day: int, today: date) -> Day:
    written = date(_A_LEAP_YEAR if year is None else year, month, day)

    def fits(it: date) -> bool:
        return (it.month, it.day) == (month, day)

    return Day(_first(fits, today - _RECENT), Omitted.YEAR, fits) if year is None else Day(written)


def _written(match: Match, today: date) -> Day:
    return _dated(_year(match, today), MONTHS.get(match["month"]) or int(match["month"]), int(match["day"]), today)


def _numeric(match: Match, today: date) -> Day:
    month, day = sorted((int(match[1]), int(match[2])))
    year = int(match[3]) if match[3] else None
    one = _dated(year, month, day, today)
    return one if month == day or day > 12 else Day(one.usual, rival=_dated(year, day, month, today).usual)


def _numbered(match: Match, today: date) -> Day:
    """The coming day of that number. One that went by within a week may be meant as well."""
    number = date(_A_LEAP_YEAR, 1, int(match["day"])).day

    def fits(it: date) -> bool:
        return it.day == number

    lately = _first(fits, today - timedelta(7))
    return Day(_first(fits, today), Omitted.MONTH, fits, lately if lately < today else None)


def _in_month(match: Match, today: date) -> date | None:
    """A numbered day of the month in `rest`, or else its last."""
    month, day = _month(match["rest"], today), match.groupdict().get("day")
    return month and (month[0].replace(day=int(day)) if day else month[1])


def _weekday(match: Match) -> int:
    word = match["weekday"]
    if word.startswith("週"):
        return int(word[1]) - 1 if word[1].isdigit() else 6
    return WEEKDAYS[word] if word in WEEKDAYS else JAPANESE_WEEKDAYS.index(word[0])


def _nearest_weekday(match: Match, today: date) -> Day:
    weekday, which = _weekday(match), match["which"]
    day = _first(lambda it: it.weekday() == weekday, today + timedelta({"last": -7, "next": 1, "次": 1}.get(which, 0)))

    def fits(it: date) -> bool:
        return it.weekday() == weekday and (not which or (it <= day if which == "last" else it >= day))

    return Day(day, Omitted.NOTHING if which else Omitted.WEEK, fits)


def _weekday_of_week(match: Match, today: date) -> date:
    weeks = STEPS[match["step"]] if "step" in match.groupdict() else _signed(match)
    return monday_of(today) + timedelta(_weekday(match), weeks=weeks)


def _weekday_of_month(match: Match, today: date) -> date | None:
    if not (month := _month(match["rest"], today)):
        return None
    days = [month[0] + timedelta(n) for n in range(month[1].day)]
    days = [day for day in days if day.weekday() == _weekday(match)]
    if int(match["nth"] or 0) > len(days):
        raise ValueError(f"that month has {len(days)} of them")
    return days[int(match["nth"] or 0) - 1]


def _signed(match: Match) -> int:
    parts = match.groupdict()
    number = int(parts["count"]) if (parts.get("count") or "a") != "a" else 1
    return -number if parts.get("way") in ("ago", "earlier", "before", "前") else number


def _counted(match: Match, today: date) -> date | None:
    """So long before or after the day in `rest`, or else today."""
    rest = match.groupdict().get("rest")
    start = read_day(rest, today) if rest else Day(today)
    return start.alone() + UNITS[match["unit"]] * _signed(match) if start else None


def _with_weekday(match: Match, today: date) -> Day | None:
    """A weekday beside a date must agree with it, and may settle which of two meanings it has."""
    if not (day := read_day(match["rest"].strip(), today)):
        return None
    if agreeing := [it for it in (day.usual, day.rival) if it and it.weekday() == _weekday(match)]:
        return Day(agreeing[0], rival=agreeing[1] if agreeing[1:] else None)
    raise ToolError(f"{day.alone()} is a {WEEKDAY_NAMES[day.usual.weekday()]}, not a {WEEKDAY_NAMES[_weekday(match)]}.")


_FORMS: dict[str, Callable[[Match, date], Day | date | None]] = {
    any_of(DAYS_AWAY): lambda match, today: today + timedelta(DAYS_AWAY[match[0]]),
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)": _written,
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)": _written,
    rf"{_YEAR_MONTH}{_DAY}[日号]?": _written,
    rf"{_MONTH} ?{_DAY}{_YEAR}": _written,
    rf"{_DAY}[ -]?{_MONTH}{_YEAR}": _written,
    r"(\d\d?)[-/.](\d\d?)(?:[-/.](\d{4}))?": _numeric,
    r"(?P<day>\d\d?)(?:th|[日号])": _numbered,
    r"(?P<day>\d\d?)th(?: day)? ?(?P<rest>.+)": _in_month,
    r"(?P<rest>.+?) ?(?P<day>\d\d?)(?:th|[日号])": _in_month,
    r"(?:end|last day) ?(?P<rest>.+)": _in_month,
    r"(?P<rest>.*月)(?:底|末日?|最後1天|最終日)": _in_month,
    rf"(?P<which>this coming|this|coming|next|last|次|今度)? ?{_WEEKDAY}": _nearest_weekday,
    rf"{_STEP}(?:week |週)?{_WEEKDAY}": _weekday_of_week,
    rf"{_WEEKDAY} ?{_STEP}(?:week|週)": _weekday_of_week,
    rf"{_WEEKDAY} in (?P<count>\d+|a) weeks?": _weekday_of_week,
    rf"(?P<count>\d+)个?週間?(?P<way>[後前]){_WEEKDAY}": _weekday_of_week,
    rf"(?:(?P<nth>[1-5])th|last) {_WEEKDAY} (?:in )?(?P<rest>.+)": _weekday_of_month,
    rf"(?P<rest>.*月)(?:第(?P<nth>[1-5])|最後1?|最終)个?{_WEEKDAY}": _weekday_of_month,
    rf"in {_AMOUNT}(?:'?s? time)?": _counted,
    rf"{_AMOUNT} ?[之以]?(?P<way>later|ago|earlier|[後前])": _counted,
    rf"{_AMOUNT} (?P<way>from|after|before) (?P<rest>.+)": _counted,
    r"(?P<unit>day) (?P<way>after|before) (?P<rest>.+)": _counted,
    r"(?P<count>\d+|a) (?P<unit>week)s? (?P<rest>.+)": _counted,
    rf"(?P<rest>.+?)(?:から|起)? ?(?<!\d){_AMOUNT}[之以]?(?P<way>[後前])": _counted,
    rf"{_WEEKDAY} (?P<rest>.+)": _with_weekday,
    rf"(?P<rest>.+?)\(?{_WEEKDAY} ?\)?": _with_weekday,
    rf"(?P<rest>.+)\((?P<weekday>[{JAPANESE_WEEKDAYS}])\)": _with_weekday,
}
