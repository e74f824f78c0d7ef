"""How much a calendar may ask of us. The limits are checked before the work that they bound."""

import calendar
from datetime import date, datetime
from math import prod

from dateutil.rrule import rrulestr
from icalendar import vRecur

MAX_BYTES = 50_000_000
MAX_EVENT_BYTES = 200_000
MAX_DAYS = 366
MAX_EVENTS = 5_000
MAX_REPEATS = 100_000
MAX_TOTAL_REPEATS = 5_000_000
MAX_RULES = 4
MAX_SECONDS = 20
TOO_BIG = f"is larger than the limit of {MAX_BYTES // 1_000_000} MB"

_PER_DAY = {"SECONDLY": 86_400, "MINUTELY": 1_440, "HOURLY": 24}


def repeats(rule: vRecur, first: date, last: date) -> float:
    """At most about how often a rule repeats between two days. Expansion walks them all, from the very first."""
    if until := rule.get("UNTIL"):
        last = min(last, date.fromordinal(until[0].toordinal()))
    times_a_day = prod(len(rule.get(by, [0])) for by in ("BYHOUR", "BYMINUTE", "BYSECOND"))
    total: float = _periods_a_day(rule) * times_a_day * max(0, (last - first).days + 1) / rule.get("INTERVAL", [1])[0]
    count: int = rule.get("COUNT", [-1])[0]
    return total if count < 0 else min(total, count)


def _periods_a_day(rule: vRecur) -> float:
    frequency = rule["FREQ"][0]
    picks_days = any(by in rule for by in ("BYDAY", "BYMONTHDAY", "BYYEARDAY", "BYWEEKNO"))
    if frequency == "WEEKLY" and (not picks_days or "BYDAY" in rule):
        return len(rule.get("BYDAY", [0])) / 7
    if frequency in ("MONTHLY", "YEARLY"):
        return len(rule.get("BYMONTH", range(12))) / (12 if picks_days else 365)
    return _PER_DAY.get(frequency, 1)


def check_rule(rule: vRecur, start: date) -> None:
    """Refuse a rule whose next instance could be searched for without end, such as every February 30."""
    if "FREQ" not in rule or rule.get("INTERVAL", [1])[0] < 1:
        raise ValueError("its RRULE needs a FREQ, and an INTERVAL of 1 or more")
    filters = {part for part in rule if part.startswith("BY")}
    if not filters or (rule["FREQ"][0] == "WEEKLY" and filters == {"BYDAY"}):
        return
    if rule["FREQ"][0] in ("SECONDLY", "MINUTELY"):
        raise ValueError("a rule by the second or minute cannot have BY parts")
    # dateutil gives up only at the year 9999, so try the rule from a year just before that with the same calendar.
    year = next(y for y in range(9971, 9900, -1) if calendar.monthrange(y, 2) == calendar.monthrange(start.year, 2))
    endless = vRecur({part: value for part, value in rule.items() if part not in ("COUNT", "UNTIL")})
    text = endless.to_ical().decode()  # type: ignore[no-untyped-call]
    if next(iter(rrulestr(text, dtstart=datetime(year, *start.timetuple()[1:6]))), None) is None:
        raise ValueError("its RRULE matches no date in 28 years")
