"""Times OfficePlugin on calendars of growing size: `python benchmarks/calendar_speed.py`.

Each calendar spans five years. One event in twenty repeats weekly, half of those without end.
"""

import random
import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

from kernel_app import ToolError
from kernel_app_plugins.office import OfficePlugin

SIZES = (1_000, 10_000, 40_000)
DAY = "2027-06-01"


def calendar(events: list[list[str]]) -> bytes:
    lines = [line for event in events for line in ("BEGIN:VEVENT", *event, "END:VEVENT")]
    return "\r\n".join(["BEGIN:VCALENDAR", "VERSION:2.0", *lines, "END:VCALENDAR", ""]).encode()


def meeting(number: int, chance: random.Random) -> list[str]:
    start = datetime(2023, 1, 1, chance.randrange(8, 18)) + timedelta(chance.randrange(5 * 365))
    until = f";UNTIL={start + timedelta(180):%Y%m%dT%H%M%SZ}" if number % 40 else ""
    return [
        f"UID:{number}@example.com",
        "DTSTAMP:20230101T000000Z",
        f"DTSTART;TZID=Europe/Berlin:{start:%Y%m%dT%H%M%S}",
        f"DTEND;TZID=Europe/Berlin:{start + timedelta(hours=1):%Y%m%dT%H%M%S}",
        f"SUMMARY:Meeting {number}",
        "LOCATION:Room 2",
        "DESCRIPTION:Go through the figures and agree on the next steps.",
        *([] if number % 20 else [f"RRULE:FREQ=WEEKLY{until}"]),
    ]


def milliseconds(action: Callable[[], object]) -> float:
    started = perf_counter()
    action()
    return (perf_counter() - started) * 1000


def measure(path: Path) -> list[float]:
    started = perf_counter()
    office = OfficePlugin([path], "Asia/Taipei")
    office.get_schedule(DAY)
    return [
        (perf_counter() - started) * 1000,
        median(milliseconds(partial(office.get_schedule, DAY)) for _ in range(20)),
        median(milliseconds(partial(office.get_schedule, f"2027-06-{day:02}")) for day in range(2, 22)),
        milliseconds(partial(office.add_event, "Dentist", f"{DAY} 07:00", allow_clash=True)),
    ]


def refuse(path: Path) -> None:
    with suppress(ToolError):
        OfficePlugin([path], "UTC").get_schedule(DAY)
        raise SystemExit("The endless rule was not refused.")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "calendar.ics")
        print("| Events | MB | Load and first day, ms | Same day, ms | Another day, ms | Add an event, ms |")
        print("|---|---|---|---|---|---|")
        for size in SIZES:
            chance = random.Random(0)
            megabytes = path.write_bytes(calendar([meeting(number, chance) for number in range(size)])) / 1e6
            print(f"| {size:,} | {megabytes:.1f} |", " | ".join(f"{time:.1f}" for time in measure(path)), "|")
        path.write_bytes(calendar([["DTSTART:20000101T000000Z", "RRULE:FREQ=SECONDLY"]]))
        print(f"\nAn endless every-second rule is refused in {milliseconds(partial(refuse, path)):.1f} ms.")


if __name__ == "__main__":
    main()
