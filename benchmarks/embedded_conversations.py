"""Scores a model on conversations.yaml with `kernel-app eval`: `python benchmarks/embedded_conversations.py tune`.

What is right depends on the day, so the cases are written afresh from the sample calendar for each run.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import icalendar
import recurring_ical_events
from ruamel.yaml import YAML

Row = dict[str, Any]
HERE = Path(__file__).parent
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_TITLES = {
    "Team stand-up": "stand-?up|站[會立]|[晨早例]會|團隊",
    "Weekly planning": "planning|[計規][劃畫]",
    "Call with the supplier": "supplier|供應商",
    "Design review": "design review|設計",
    "Lunch with Mei": "lunch|午[餐飯]",
    "Budget meeting": "budget|預算",
    "Product demo": "demo|產品",
    "Week wrap-up": "wrap|總結|回顧|收尾",
    "Morning run": r"morning run|跑",
    "Showroom visit": "showroom|展[示廳覽]?[間廳室中]",
    "Family dinner": "dinner|晚[餐飯宴]|聚餐",
}
"""Each event of the sample calendar, as it is written or as a Chinese reply may translate it."""
_CLOCK = r"\d{1,2}(:\d\d| ?[ap]\.?m| ?點)"
_NOTHING = r"\bno\b|nothing|n't have|not have|free|empty|沒有|無"
_WELCOME = (
    "welcome|pleasure|glad|happy to|any ?time|no problem"
    "|客氣|不用謝|高興|樂意|榮幸|隨時|どういたしまして|こちらこそ|お役に|いつでも|気軽"
)
_LANGUAGES = {
    "en": ("[a-z]", "[\u3040-\u9fff]"),
    "zh": ("[\u4e00-\u9fff]", "[们这时间会议点为个说没现还对让车电话请问么气与计划预产设团队应馆务广词]"),
    "ja": ("[ぁ-ん]", "[们这说]"),
}
"""What a reply in each language has, and what it has not: Traditional Chinese has no simplified characters."""


def day_named(name: str | int, today: date) -> date:
    if isinstance(name, int):
        return today + timedelta(name)
    if name in _WEEKDAYS:
        return today + timedelta((_WEEKDAYS.index(name) - today.weekday()) % 7)
    return date.fromisoformat(name)


def events_on(day: date) -> list[Any]:
    calendar = icalendar.Calendar.from_ical((HERE.parent / "samples/office.ics").read_bytes())
    return list(recurring_ical_events.of(calendar).at(day))


def clock(moment: datetime) -> str:
    """The ways to write a time of day."""
    hour, minute = f"0?({moment.hour}|{moment.hour % 12 or 12})", moment.minute
    in_words = f" ?點 ?(0?{minute}{'|半' * (minute == 30)})" if minute else r" ?[ap]\.?m| ?點(?! ?[1-9半])"
    return rf"(?<![\d:]){hour}(?! ?(:\d\d ?)?{'a' if moment.hour >= 12 else 'p'}\.?m\b)(:{minute:02}|{in_words})"


def anything_but(events: Iterable[Any]) -> list[str]:
    """What shows an invented or misplaced event: another title, or a time at which none of these starts or ends."""
    titles, times = {it["SUMMARY"] for it in events}, [clock(at) for it in events for at in (it.start, it.end)]
    others = [pattern for title, pattern in _TITLES.items() if title not in titles]
    return [*others, rf"(?<![\d:+])(?!{'|'.join(times) or '$'}){_CLOCK}"]


def checks(turn: Row, team: str, now: datetime) -> Row:
    """The columns for a turn's `days`, `about` or `says`."""
    agent = {"agent": "OfficeSecretaryAgent"} if team.startswith("office") else {}
    if "days" in turn:
        days = [day_named(name, now.date()) for name in turn["days"]]
        events = [event for day in days for event in events_on(day)]
        listed = [pattern for it in events for pattern in (_TITLES[it["SUMMARY"]], clock(it.start))]
        return {
            **agent,
            "returns": list(map(str, days)),
            "matches": listed or [_NOTHING],
            "avoids": anything_but(events),
        }
    if "about" in turn:
        return {"avoids": anything_but(events_on(day_named(turn["about"], now.date())))}
    match turn.get("says"):
        case "thanks":
            return {"calls": [], "matches": [_WELCOME], "avoids": anything_but([])}
        case "time":
            soon = "|".join(clock(now + timedelta(minutes=minutes)) for minutes in range(20))
            return {**agent, "function": "Now", "matches": [soon]}
        case "date":
            return {**agent, "returns": [str(now.date())], "matches": [rf"(?<!\d)0?{now.day}(?!\d)"]}
    return {}


def with_moments(value: Any, now: datetime) -> Any:
    if isinstance(value, dict):
        return {key: with_moments(it, now) for key, it in value.items()}
    if isinstance(value, list):
        return [with_moments(it, now) for it in value]
    if not (isinstance(value, str) and value.startswith("@")):
        return value
    name, time = value[1:].split()
    moment = datetime.fromisoformat(f"{day_named(name, now.date())}T{time}").astimezone()
    return {"one_of": [moment.isoformat(), moment.isoformat(timespec="minutes"), f"{moment:%Y-%m-%d %H:%M}"]}


def cases(number: int, conversation: Row) -> Iterable[Row]:
    team, lang = conversation["team"], conversation["lang"]
    now = datetime.now(ZoneInfo("Asia/Taipei") if team == "office_zh" else None)
    has, lacks = _LANGUAGES[lang]
    for turn in conversation["turns"]:
        case = checks(turn, team, now) | {key: it for key, it in turn.items() if key not in ("days", "about", "says")}
        if not turn.get("calls"):  # A turn that waits for approval has no reply.
            case |= {"matches": [*case.get("matches", ()), has], "avoids": [*case.get("avoids", ()), lacks]}
        yield with_moments(case, now) | {"conversation": number, "lang": lang}


def score(team: str, rows: list[Row], flags: list[str]) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
        command = [sys.executable, "-m", "kernel_app", "eval", team, f"{folder}/cases.jsonl", "--json", *flags]
        results: list[Row] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["results"]
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=["tune", "unseen"])
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the conversations to run, from 1")
    parser.add_argument("--model", default="local")
    parser.add_argument("--base-url")
    options = parser.parse_args()
    flags = ["--model", options.model, *(["--base-url", options.base_url] if options.base_url else [])]
    turns, right = Counter[str](), Counter[str]()
    for number, conversation in enumerate(YAML(typ="safe").load(HERE / "conversations.yaml"), 1):
        if conversation["split"] != options.split or number not in (options.only or [number]):
            continue
        for result in score(conversation["team"], list(cases(number, conversation)), flags):
            turns[conversation["lang"]] += 1
            right[conversation["lang"]] += result["passed"]
            verdict = "right" if result["passed"] else "WRONG"
            print(f"{verdict} {number}, {result['seconds']:.0f} s: {result['case']['text']}")
            calls = [f"{it['function']}({it['arguments']})" for it in result["calls"]]
            faults = [fault[:120] for fault in result["faults"]]
            print(*calls, f"{result['agent']}: {result['reply']!r}", *faults, sep="\n", end="\n\n", flush=True)
    for lang, count in turns.items():
        print(f"{lang}: {right[lang]} of {count}")


if __name__ == "__main__":
    main()
