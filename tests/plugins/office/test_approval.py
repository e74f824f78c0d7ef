"""What a person is shown before a calendar changes, and that exactly this happens."""

from datetime import datetime

import pytest

from kernel_app import SqlStore
from kernel_app.testing import call
from kernel_app_plugins.office import OfficePlugin

STAND_UP = "SUMMARY:Stand-up|DTSTART:20270301T090000|DURATION:PT15M|RRULE:FREQ=DAILY"
FAIR = "SUMMARY:Fair|DTSTART;VALUE=DATE:20270320|DTEND;VALUE=DATE:20270322"
USUAL = ["03-02 09:00 Stand-up", "03-03 09:00 Stand-up"]


@pytest.fixture
def clock(monkeypatch):
    def set_to(now):
        monkeypatch.setattr(OfficePlugin, "_now", lambda self: datetime.fromisoformat(now).replace(tzinfo=self._zone))

    set_to("2027-03-01 23:50")
    return set_to


@pytest.fixture
def ask(office_with, scripted, chat_agent, clock):
    """A session in which the model has made one call."""

    async def run(function, arguments, **options):
        scripted.play(call(f"OfficePlugin-{function}", **arguments), "Done.")
        session = chat_agent(plugins=[office_with(STAND_UP, FAIR)]).session("s", **options)
        await session.run("go")
        return session

    return run


@pytest.mark.parametrize(
    ("function", "arguments", "preview", "after"),
    [
        (
            "CancelEvent",
            {"summary": "stand-up", "date": "tomorrow"},
            "Cancel Stand-up, Tue 2 March 09:00 (Asia/Taipei)",
            USUAL[1:],
        ),
        (
            "AddEvent",
            {"summary": "牙醫", "start": "明天下午三點", "location": "Clinic", "reminder_minutes": 10},
            "Add 牙醫, Tue 2 March 15:00–16:00 (Asia/Taipei), at Clinic, reminder 10 min before",
            [USUAL[0], "03-02 15:00 牙醫", USUAL[1]],
        ),
        (
            "AddEvent",
            {"summary": "Call", "start": "in 30 minutes"},
            "Add Call, Tue 2 March 00:20–01:20 (Asia/Taipei)",
            ["03-02 00:20 Call", *USUAL],
        ),
        (
            "MoveEvent",
            {"summary": "Stand-up", "date": "明日", "new_start": "あさって 10:00"},
            "Move Stand-up, Tue 2 March 09:00, to Wed 3 March 10:00–10:15 (Asia/Taipei)",
            [USUAL[1], "03-03 10:00 Stand-up"],
        ),
        (
            "MoveEvent",
            {"summary": "Fair", "date": "March 21", "new_start": "tomorrow"},
            "Move Fair, Sat 20 March, to Tue 2 March – Wed 3 March, all day (Asia/Taipei)",
            ["03-02 Fair", *USUAL],
        ),
    ],
)
async def test_what_was_shown_runs_after_midnight_and_a_restart(
    function, arguments, preview, after, ask, clock, chat_agent, path, brief, tmp_path
):
    async with SqlStore(f"sqlite:///{tmp_path}/s.db") as store:
        assert [it.preview for it in (await ask(function, arguments, store=store)).pending] == [preview]
    clock("2027-03-02 00:05")
    office = OfficePlugin([path], "Asia/Taipei")
    async with SqlStore(f"sqlite:///{tmp_path}/s.db") as store:
        await chat_agent(plugins=[office]).session("s", store=store).approve()
    assert brief(office, "2027-03-02", "2027-03-03") == after


@pytest.mark.parametrize(
    ("function", "arguments", "told"),
    [
        ("AddEvent", {"summary": "A", "start": "tomorrow 09:00"}, "clashes with"),
        ("AddEvent", {"summary": "A", "start": "soonish"}, "Cannot read"),
        ("AddEvent", {"summary": "A", "start": "tomorrow", "calendar": "home"}, "no calendar"),
        ("MoveEvent", {"summary": "Stand-up", "date": "tomorrow", "new_start": "Friday"}, "clashes with"),
        ("MoveEvent", {"summary": "Stand-up", "date": "tomorrow", "new_start": "1時間後"}, "ambiguous"),
        ("CancelEvent", {"summary": "Lunch", "date": "tomorrow"}, "That day has"),
    ],
)
async def test_a_change_that_must_fail_is_told_to_the_model_and_nobody_is_asked(
    function, arguments, told, ask, scripted
):
    assert not (await ask(function, arguments)).pending
    assert told in scripted.requests[-1].last


async def test_a_calendar_called_default_is_the_usual_one(ask):
    assert (await ask("AddEvent", {"summary": "A", "start": "tomorrow 15:00", "calendar": "default"})).pending


@pytest.mark.parametrize(
    ("function", "arguments", "shown"),
    [
        ("AddEvent", {"summary": "A", "start": "tomorrow 09:00", "allow_clash": True}, 'overlapping "Stand-up"'),
        ("AddEvent", {"summary": "A", "start": "2026-02-20"}, "20 February 2026, all day (Asia/Taipei), in the past"),
        ("CancelEvent", {"summary": "Stand-up", "date": "Friday", "whole_series": True}, "every repeat"),
    ],
)
async def test_the_preview_says_what_might_surprise(function, arguments, shown, ask):
    assert shown in (await ask(function, arguments)).pending[0].preview


@pytest.mark.parametrize(
    ("function", "arguments", "told"),
    [
        ("AddEvent", {"summary": "A", "start": "tomorrow 15:00"}, "clashes with"),
        ("CancelEvent", {"summary": "Stand-up", "date": "tomorrow"}, "There is no"),
    ],
)
async def test_nothing_is_written_if_the_calendar_no_longer_fits_what_was_shown(
    function, arguments, told, ask, path, scripted
):
    session = await ask(function, arguments)
    OfficePlugin([path], "Asia/Taipei").move_event("Stand-up", "tomorrow", "15:00")
    before = path.read_bytes()
    await session.approve()
    assert (path.read_bytes(), told in scripted.requests[-1].last) == (before, True)
