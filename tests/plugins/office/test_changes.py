import os
import re
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from importlib.resources import files
from pathlib import Path

import pytest
from icalendar import Calendar

from kernel_app import ToolError
from kernel_app_plugins.office import OfficePlugin

REVIEW = "SUMMARY:Review|DTSTART:20400305T100000|DTEND:20400305T113000"
ALARM = "BEGIN:VALARM|ACTION:DISPLAY|TRIGGER:-PT5M|DURATION:PT1M|REPEAT:2|END:VALARM"
STARTS = [
    ":20400305T090000",
    ":20400305T010000Z",
    ";TZID=Asia/Tokyo:20400305T100000",
    ";TZID=Tokyo Standard Time:20400305T100000",
]


def daily(start=STARTS[0]):
    return f"UID:daily|SUMMARY:Stand-up|DTSTART{start}|DURATION:PT15M|RRULE:FREQ=DAILY;COUNT=3|X-MINE:kept|{ALARM}"


def test_only_the_functions_that_write_need_approval():
    needing = {
        name
        for name, member in vars(OfficePlugin).items()
        if getattr(getattr(member, "__tool_policy__", None), "approval", False)
    }
    assert needing == {"add_event", "move_event", "cancel_event"}


def test_an_added_event_has_its_place_and_reminder(office_with, path):
    office = office_with(REVIEW)
    result = office.add_event("牙醫; check, up", "2040-03-05 11:30", location="Clinic", reminder_minutes=20)

    assert office.get_schedule("2040-03-05")["events"][1] == result["added"]
    assert (result["added"]["summary"], result["added"]["end"]) == ("牙醫; check, up", "2040-03-05T12:30:00+08:00")
    [alarm] = Calendar.from_ical(path.read_bytes()).events[1].subcomponents
    assert alarm["TRIGGER"].dt == timedelta(minutes=-20)


def test_days_without_a_time_make_an_all_day_event(office_with):
    office = office_with(REVIEW)
    office.add_event("Fair", "2040-03-05", "2040-03-06")
    [fair] = office.get_schedule("2040-03-06")["events"]
    assert (fair["start"], fair["end"], fair["all_day"]) == ("2040-03-05", "2040-03-06", True)


def test_a_title_stays_text(office_with, path):
    office = office_with()
    office.add_event("Hi\r\nEND:VEVENT\r\nBEGIN:VEVENT\x00", "2040-03-05 09:00")
    assert [event["SUMMARY"] for event in Calendar.from_ical(path.read_bytes()).events] == [
        "Hi END:VEVENT BEGIN:VEVENT"
    ]


def test_a_clash_is_refused_and_named_unless_allowed(office_with, path, brief):
    office = office_with(REVIEW, daily())
    before = path.read_bytes()
    with pytest.raises(ToolError, match=r'clashes with "Review" \(2040-03-05 10:00 to 11:30, in work.ics\)'):
        office.add_event("Dentist", "2040-03-05 11:00")
    with pytest.raises(ToolError, match='clashes with "Stand-up"'):
        office.move_event("Review", "2040-03-05", "2040-03-06 08:00")
    assert path.read_bytes() == before

    office.add_event("Dentist", "2040-03-05 11:00", allow_clash=True)
    assert "03-05 11:00 Dentist" in brief(office, "2040-03-05")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((" ", "2040-03-05 09:00"), "needs a title"),
        (("A", "2040-03-05 09:00", "08:00"), "not after the start"),
        (("A", "2040-03-05 14:00", "12:00"), "not after the start"),
        (("A", "2040-03-05", "10:00"), "for both the start and the end"),
        (("A", "2040-03-05", "2050-03-05"), "limit of 366 days"),
    ],
)
def test_an_impossible_event_is_refused(arguments, cause, office_with):
    with pytest.raises(ToolError, match=cause):
        office_with().add_event(*arguments)


@pytest.mark.parametrize(
    ("new", "start", "end"),
    [
        (("10:30",), "03-05T10:30", "03-05T12:00"),
        (("10.30",), "03-05T10:30", "03-05T12:00"),
        (("an hour later",), "03-05T11:00", "03-05T12:30"),
        (("a week earlier",), "02-27T10:00", "02-27T11:30"),
        (("7:00", "8:30 pm"), "03-05T19:00", "03-05T20:30"),
        (("2040-03-07",), "03-07T10:00", "03-07T11:30"),
        (("2040-03-07 2pm", "2:20pm"), "03-07T14:00", "03-07T14:20"),
    ],
)
def test_a_move_keeps_what_it_is_not_told_to_change(new, start, end, office_with):
    office = office_with(REVIEW)
    office.move_event("review", "2040-03-05", *new)
    [event] = office.get_schedule_range("2040-02-01", "2040-03-31")["events"]
    assert (event["start"][5:16], event["end"][5:16]) == (start, end)


@pytest.mark.parametrize("start", STARTS)
def test_one_instance_of_a_series_is_moved_moved_again_and_cancelled(start, office_with, path, brief):
    office = office_with(daily(start))
    others = ["03-05 09:00 Stand-up", "03-07 09:00 Stand-up"]

    office.move_event("Stand-up", "2040-03-06", "16:00")
    office.move_event("Stand-up", "2040-03-06", "2040-04-20")
    assert brief(office, "2040-03-01", "2040-04-30") == [*others, "04-20 16:00 Stand-up"]
    master, change = Calendar.from_ical(path.read_bytes()).events
    assert change["RECURRENCE-ID"].dt == master.start + timedelta(1)
    assert change["RECURRENCE-ID"].params == master["DTSTART"].params
    assert (change["X-MINE"], change.subcomponents, "RRULE" in change) == ("kept", master.subcomponents, False)

    office.cancel_event("Stand-up", "2040-04-20")
    assert brief(office, "2040-03-01", "2040-04-30") == others


def test_cancelling_an_instance_spares_the_one_whose_local_time_is_its_utc_time(office_with, brief):
    office = office_with("SUMMARY:Pill|DTSTART;TZID=Asia/Taipei:20400305T090000|RRULE:FREQ=DAILY;BYHOUR=9,17")
    with pytest.raises(ToolError, match="Several events match"):
        office.cancel_event("Pill", "2040-03-06")
    office.cancel_event("Pill", "2040-03-06 17:00")
    assert brief(office, "2040-03-06") == ["03-06 09:00 Pill"]


def test_instances_after_a_change_to_all_later_ones_are_edited_alone(office_with, brief):
    later = "UID:daily|SUMMARY:Sync|RECURRENCE-ID;RANGE=THISANDFUTURE:20400306T090000|DTSTART:20400306T110000"
    office = office_with(daily().replace("COUNT=3", "COUNT=4"), later)
    with pytest.raises(ToolError, match="all later ones"):
        office.move_event("Sync", "2040-03-06", "15:00")
    office.move_event("Sync", "2040-03-07", "15:00")
    office.cancel_event("Sync", "2040-03-06")
    assert brief(office, "2040-03-05", "2040-03-09") == ["03-05 09:00 Stand-up", "03-07 15:00 Sync", "03-08 11:00 Sync"]


def test_a_whole_series_goes_with_its_moved_instances(office_with, ics, path):
    office = office_with(REVIEW, daily())
    office.move_event("Stand-up", "2040-03-06", "16:00")
    office.cancel_event("Stand-up", "2040-03-07", whole_series=True)
    assert path.read_bytes() == ics(REVIEW)


def test_a_near_miss_changes_nothing_and_lists_the_day(office_with):
    with pytest.raises(ToolError, match=r'no "Rev" on 2040-03-05\. That day has "Review"'):
        office_with(REVIEW).cancel_event("Rev", "2040-03-05")


@pytest.mark.parametrize("newline", [b"\r\n", b"\n", b"\r"])
def test_writes_keep_every_other_byte(newline, office_with, path):
    office = office_with(f"{REVIEW}|x-odd;a=b:folded| here|DESCRIPTION:a\\Nb", head="BEGIN:VTODO|UID:t|END:VTODO")
    before = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\r\n", newline)
    path.write_bytes(before)

    office.add_event("Dentist", "2040-03-06 09:00")
    office.move_event("Dentist", "2040-03-06", "10:00")
    assert set(re.findall(rb"[\r\n]+", path.read_bytes())) == {newline}
    office.cancel_event("Dentist", "2040-03-06")
    assert path.read_bytes() == before

    office.move_event("Review", "2040-03-05", "14:00")
    lost = set(before.splitlines()) - set(path.read_bytes().splitlines())
    assert lost == {b"DTSTART:20400305T100000", b"DTEND:20400305T113000"}


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX links and modes")
def test_a_write_follows_a_link_and_keeps_the_mode(office_with, path):
    office_with()
    path.chmod(0o640)
    (link := path.with_name("link.ics")).symlink_to(path)
    OfficePlugin([link, path], "UTC").add_event("Dentist", "2040-03-06 09:00")
    assert link.is_symlink() and b"Dentist" in path.read_bytes()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_failed_write_leaves_the_file_whole(office_with, path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    office = office_with(REVIEW)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(ToolError, match="No space left"):
        office.cancel_event("Review", "2040-03-05")
    assert path.read_bytes() == before
    assert {file.name for file in path.parent.iterdir()} <= {"work.ics", ".work.ics.lock"}


def test_another_programs_write_is_not_overwritten(office_with, ics, path, monkeypatch):
    office = office_with(REVIEW)
    monkeypatch.setattr(os, "fsync", lambda _: path.write_bytes(ics(daily())))
    with pytest.raises(ToolError, match="Another program has just changed"):
        office.cancel_event("Review", "2040-03-05")
    assert path.read_bytes() == ics(daily())


def test_separate_writers_neither_lose_events_nor_book_one_hour_twice(office_with, path, brief):
    office = office_with()

    def book(hour):
        try:
            return bool(OfficePlugin([path], "Asia/Taipei").add_event("Slot", f"2040-03-05 {hour}:00"))
        except ToolError as error:
            assert "clashes" in str(error)
            return False

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(book, [10, 11, 12, 13] * 2)) == 4
    assert brief(office, "2040-03-05") == [f"03-05 {hour}:00 Slot" for hour in (10, 11, 12, 13)]


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's folder with XDG_DATA_HOME")
def test_a_change_to_the_sample_goes_into_the_users_private_copy():
    installed = Path(str(files("kernel_app_samples") / "office.ics"))
    before = installed.read_bytes(), set(installed.parent.iterdir())
    reader = OfficePlugin([installed], "UTC")
    OfficePlugin([installed], "UTC").add_event("Dentist", "2040-03-05 20:00")

    assert (installed.read_bytes(), set(installed.parent.iterdir())) == before
    copy = Path(os.environ["XDG_DATA_HOME"], "kernel-app", "calendars", "office.ics")
    assert [stat.S_IMODE(it.stat().st_mode) for it in (copy, copy.parent)] == [0o600, 0o700]
    for office in (reader, OfficePlugin([installed], "UTC")):
        *usual, added = office.get_schedule("2040-03-05")["events"]
        assert usual and added["summary"] == "Dentist"


def test_a_calendar_can_be_chosen_by_name(ics, tmp_path):
    for name in ("work.ics", "home.ics"):
        (tmp_path / name).write_bytes(ics())
    office = OfficePlugin(["work.ics", "home.ics"], "UTC", base_dir=tmp_path)
    assert office.add_event("A", "2040-03-05 09:00")["calendar"] == "work.ics"
    office.add_event("Dentist", "2040-03-05 10:00", calendar="Home")
    assert b"Dentist" in (tmp_path / "home.ics").read_bytes()
    with pytest.raises(ToolError, match=r'Did you mean "home\.ics"'):
        office.add_event("C", "2040-03-05 11:00", calendar="hom.ics")
