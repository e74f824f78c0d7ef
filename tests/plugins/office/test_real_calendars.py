"""Calendars saved by Google Calendar, Exchange, Apple, Thunderbird and Nextcloud, where that data set is at hand."""

import json
import shutil
from datetime import date, timedelta
from pathlib import Path

import pytest

from kernel_app_plugins.office import OfficePlugin

DATA = Path(__file__).parents[4] / "shared" / "data" / "calendars"
CALENDARS = json.loads((DATA / "expected.json").read_bytes())["calendars"] if DATA.is_dir() else []
QUERIES = [
    pytest.param(calendar["file"], query, id=f"{calendar['file']}-{query['date']}")
    for calendar in CALENDARS
    for query in calendar["queries"]
]

pytestmark = pytest.mark.skipif(not QUERIES, reason="the data set ../shared/data/calendars is not here")


@pytest.mark.parametrize(("file", "query"), QUERIES)
def test_a_day_has_the_expected_events(file, query):
    events = OfficePlugin([DATA / file], query["timezone"]).get_schedule(query["date"])["events"]

    found = [(event["summary"], event["start"][:19], event["all_day"]) for event in events]
    assert sorted(found) == sorted((event["summary"], event["start"], event["all_day"]) for event in query["events"])


@pytest.mark.parametrize(("file", "query"), [case for case in QUERIES if case.values[1]["events"]])
def test_moving_and_cancelling_touch_one_instance_alone(file, query, tmp_path):
    office = OfficePlugin([shutil.copyfile(DATA / file, tmp_path / file)], query["timezone"])
    day = date.fromisoformat(query["date"])

    def around():
        return office.get_schedule_range(str(day - timedelta(60)), str(day + timedelta(60)))["events"]

    event = office.get_schedule(query["date"])["events"][0]
    others = [other for other in around() if other != event]

    moved = office.move_event(event["summary"], event["start"], str(day + timedelta(3)), allow_clash=True)["moved"]
    assert sorted(around(), key=str) == sorted([*others, moved], key=str)

    office.cancel_event(moved["summary"], moved["start"])
    assert around() == others
