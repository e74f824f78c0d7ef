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
MAX_SECONDS = 20

TOO_BIG = f"is larger than the limit of {MAX_BYTES // 1_000_000} MB"

_PER_DAY = {"SECONDLY": 86_400, "MINUTELY": 1_440, "HOURLY": 24}


def check_repeats(rule: vRecur, first: date, last: date) -> None:
    """Refuse a rule that may repeat too often between two days, since expansion walks from the very first instance."""
    per_day = _PER_DAY.get(rule["FREQ"][0], 1) * prod(
        len(rule.get(by, [0])) for by in ("BYHOUR", "BYMINUTE", "BYSECOND")
    )
    if until := rule.get("UNTIL"):
        last = min(last, date.fromordinal(until[0].toordinal()))
    repeats = per_day * ((last - first).days + 1) / rule.get("INTERVAL", [1])[0]
    count = rule.get("COUNT", [-1])[0]
    if repeats > MAX_REPEATS and not 0 <= count <= MAX_REPEATS:
        raise ValueError(f"it repeats more often than the limit of {MAX_REPEATS:,} times by {last}")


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
