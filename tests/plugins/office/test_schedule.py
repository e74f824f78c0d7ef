import re
from datetime import date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from kernel_app import ConfigError, ToolError
from kernel_app_plugins.office import OfficePlugin

SAMPLE = Path(__file__).parents[3] / "samples" / "office.ics"
REVIEW = "SUMMARY:設計 review|DTSTART:20400305T020000Z|DTEND:20400305T030000Z|LOCATION:Room 2\\, east"


def custom_zone(offset):
    rule = f"BEGIN:STANDARD|DTSTART:16010101T000000|TZOFFSETFROM:{offset}|TZOFFSETTO:{offset}|END:STANDARD"
    return f"BEGIN:VTIMEZONE|TZID:Customized Time Zone|{rule}|END:VTIMEZONE"


def test_a_day_is_listed_in_time_order_in_the_users_zone(office_with):
    office = office_with(
        REVIEW,
        "SUMMARY:Dropped|DTSTART:20400305T040000Z|STATUS:CANCELLED",
        "SUMMARY:Fair|DTSTART;VALUE=DATE:20400304|DTEND;VALUE=DATE:20400307",
    )

    assert office.get_schedule("2040-03-05") == {
        "date": "2040-03-05",
        "timezone": "Asia/Taipei",
        "events": [
            {"summary": "Fair", "start": "2040-03-04", "end": "2040-03-06", "all_day": True, "location": ""},
            {
                "summary": "設計 review",
                "start": "2040-03-05T10:00:00+08:00",
                "end": "2040-03-05T11:00:00+08:00",
                "all_day": False,
                "location": "Room 2, east",
            },
        ],
    }


def test_the_sample_has_a_short_schedule_every_day():
    office = OfficePlugin([SAMPLE.name], "Pacific/Auckland", base_dir=SAMPLE.parent)
    for days in range(7):
        assert 2 <= len(office.get_schedule(f"in {days} days")["events"]) <= 4
    assert office.get_schedule("明天")["date"] == str(datetime.now(ZoneInfo("Pacific/Auckland")).date() + timedelta(1))


def test_several_files_are_merged_and_outside_edits_are_seen(ics, tmp_path, brief):
    for name, hour in (("a", 15), ("b", 10)):
        (tmp_path / f"{name}.ics").write_bytes(ics(f"SUMMARY:{name}|DTSTART:20400305T{hour}0000"))
    office = OfficePlugin(["a.ics", "b.ics"], "UTC", base_dir=tmp_path)
    assert brief(office, "2040-03-05") == ["03-05 10:00 b", "03-05 15:00 a"]

    (tmp_path / "b.ics").write_bytes(ics("SUMMARY:b|DTSTART:20400305T160000"))
    assert brief(office, "2040-03-05") == ["03-05 15:00 a", "03-05 16:00 b"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\r\n", b"\n"),
        lambda data: data.replace(b"20400305", b"2040\r\n 0305").replace(b"\r\n", b"\r"),
        lambda data: data.replace(b"\r\n", b" \r\n\r\n").rstrip(),
        lambda data: re.sub(rb"(?m)^(BEGIN:\w+|END:\w+|\w+)", lambda name: name[0].lower(), data),
        lambda data: data.replace("設".encode(), b"\xe8\r\n \xa8\xad").replace(b"20400305", b"2040\r\n\t0305"),
        lambda data: data.replace(b"review", b"review\0"),
        lambda data: b"BEGIN:VCALENDAR\r\nEND:VCALENDAR\r\n" + data,
    ],
    ids=["bom", "lf", "cr", "stray-space", "lower-case", "folded-anywhere", "nul", "two-calendars"],
)
def test_a_file_reads_the_same_however_it_was_saved(saved, office_with, path, brief):
    office = office_with(REVIEW)
    path.write_bytes(saved(path.read_bytes()))
    assert brief(office, "2040-03-05") == ["03-05 10:00 設計 review"]


@pytest.mark.parametrize(
    "event",
    [
        "DTSTART:20400101T090000|DURATION:P70D",
        "DTSTART:20400101T090000|RDATE:20400305T090000",
        "DTSTART:20400101T090000|RDATE;VALUE=PERIOD:20400301T090000/P6D",
        "DTSTART:20400101T090000|DTEND:20400120T090000|RRULE:FREQ=MONTHLY;UNTIL=20400301T090000",
        "DTSTART;TZID=Asia/Taipei:20400301T200000|RRULE:FREQ=DAILY;UNTIL=20400305",
        "DTSTART:20400301T200000|RRULE:FREQ=DAILY;UNTIL=20400305T120000Z",
        "DTSTART;TZID=Asia/Tokyo:20400301T200000|RRULE:FREQ=DAILY;UNTIL=99991231T235959Z",
        "DTSTART;TZID=Pacific/Pago_Pago:20400304T060000",
        "DTSTART;VALUE=DATE:16040305|RRULE:FREQ=YEARLY",
        "DTSTART;VALUE=DATE:20400305|DTEND;VALUE=DATE:20400305",
        "DTSTART:20400305T090000|BEGIN:VALARM|TRIGGER:-PT5M|DURATION:nonsense|END:VALARM",
    ],
)
def test_an_event_is_found_however_it_reaches_the_day(event, office_with):
    assert len(office_with(event).get_schedule("2040-03-05")["events"]) == 1


def test_a_series_keeps_its_own_clock_time_when_its_clocks_change(office_with, brief):
    office = office_with("SUMMARY:Call|DTSTART;TZID=Europe/London:20270322T090000|RRULE:FREQ=WEEKLY")
    assert brief(office, "2027-03-22", "2027-03-29") == ["03-22 17:00 Call", "03-29 16:00 Call"]


def test_outlooks_all_day_series_keeps_its_last_day(office_with, brief):
    bins = "SUMMARY:Bins|DTSTART;VALUE=DATE:20400301|RRULE:FREQ=WEEKLY;UNTIL=20400307T230000Z"
    assert brief(office_with(bins, head=custom_zone("+0100")), "2040-03-01", "2040-03-31") == [
        "03-01 Bins",
        "03-08 Bins",
    ]


def test_two_calendars_may_define_one_zone_name_differently(office_with, brief):
    event = "SUMMARY:Call|DTSTART;TZID=Customized Time Zone:20400305T120000"
    assert brief(office_with(event, head=custom_zone("+0100"), timezone="UTC"), "2040-03-05") == ["03-05 11:00 Call"]
    assert brief(office_with(event, head=custom_zone("-0300"), timezone="UTC"), "2040-03-05") == ["03-05 15:00 Call"]


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ("DTSTART:5 March", "DTSTART cannot be read"),
        ("DTSTART:20300305T090000|RR ULE:FREQ=DAILY", "'RR ULE:FREQ=DAILY' is garbled"),
        ("DTSTART:20400305T090000|DTEDN:20400305T100000", "DTEDN.* is garbled"),
        ("DTSTART:20400305T090000|URL:x|EXDATE 20400305T090000", "EXDATE.* is garbled"),
        ("DTSTART:20400305T090000|URL:x|ST\ufffdTUS:CANCELLED", "CANCELLED' is garbled"),
        ("DTSTART:20400305T090000|LOCATION:Room|two, upstairs", "upstairs' is garbled"),
        ("LOCATION:Here", "needs one DTSTART"),
        ("DTSTART;TZID=Mars/Olympus:20400305T090000", '"Mars/Olympus" is unknown'),
        ("DTSTART:20400305T090000|RRULE:FREQ=DAILY;INTERVAL=0", "INTERVAL"),
        ("DTSTART:20400305T090000" + "|RRULE:FREQ=DAILY" * 5, "limit of 4 RRULEs"),
        ("DTSTART:20000101T090000|RRULE:FREQ=SECONDLY", "limit of 100,000 times"),
        ("DTSTART:20000101T090000|RRULE:FREQ=SECONDLY;COUNT=999999999", "limit of 100,000 times"),
        ("DTSTART:20400305T090000|RRULE:FREQ=SECONDLY;BYSETPOS=2", "cannot have BY parts"),
        ("DTSTART:20400101T090000|RRULE:FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30", "matches no date"),
    ],
)
def test_an_unusable_event_is_named_with_its_line_and_cause(event, cause, office_with):
    with pytest.raises(ToolError, match=f'work.ics:4: cannot use the event "Odd": .*{cause}'):
        office_with(f"SUMMARY:Odd|{event}").get_schedule("2040-03-05")


def test_unknown_properties_and_an_unfolded_description_do_no_harm(office_with, brief):
    unknown = "UID:a|COLOR:red|X-START:20400305|GUID:1|UPDATED:20400101T000000Z"
    office = office_with(f"{REVIEW}|{unknown}|DESCRIPTION:Agenda|Status of the work: fine||Meeting ID: 12345678")
    assert brief(office, "2040-03-05") == ["03-05 10:00 設計 review"]


def test_a_series_whose_rule_is_on_an_instance_is_shown_and_edited(office_with, brief):
    def instance(day, hour, rule=""):
        return f"UID:s|SUMMARY:Sync|RECURRENCE-ID:204003{day}T090000|DTSTART:204003{day}T{hour}0000{rule}"

    office = office_with(
        instance("06", "15"),
        instance("05", "09", "|RRULE:FREQ=DAILY;COUNT=3"),
        instance("12", "11", "|RRULE:FREQ=WEEKLY;COUNT=2"),
    )
    listed = ["03-05 09:00 Sync", "03-06 15:00 Sync", "03-07 09:00 Sync", "03-12 11:00 Sync", "03-19 11:00 Sync"]
    assert brief(office, "March 2040") == listed
    office.move_event("Sync", "2040-03-05", "10:00")
    office.move_event("Sync", "2040-03-12", "12:00")
    office.cancel_event("Sync", "2040-03-07")
    assert brief(office, "March 2040") == ["03-05 10:00 Sync", listed[1], "03-12 12:00 Sync", listed[4]]


@pytest.mark.parametrize(
    "day", [";TZID=Asia/Taipei:20400306T000000", ":20400306T000000Z", ":20400305T160000Z", ":20400306T000000"]
)
@pytest.mark.parametrize("start", [";TZID=Asia/Taipei:20400305T090000", ";VALUE=DATE:20400305"])
def test_an_instance_named_by_its_midnight_is_moved_or_left_out(start, day, office_with, brief):
    series = f"UID:s|SUMMARY:Sync|DTSTART{start}|RRULE:FREQ=DAILY;COUNT=3"
    moved = office_with(series, f"UID:s|SUMMARY:Sync|RECURRENCE-ID{day}|DTSTART:20400309T150000")
    assert [it[:5] for it in brief(moved, "March 2040")] == ["03-05", "03-07", "03-09"]
    assert [it[:5] for it in brief(office_with(f"{series}|EXDATE{day}"), "March 2040")] == ["03-05", "03-07"]


def invited(answer):
    return (
        f'{REVIEW}|ATTENDEE;CN="Mei: HQ";PARTSTAT={answer}:mailto:Mei@x.org|ATTENDEE;PARTSTAT=DECLINED:mailto:b@x.org'
    )


@pytest.mark.parametrize(
    ("event", "settings", "status"),
    [
        (invited("DECLINED"), {"user": "mei@x.org"}, "declined"),
        (invited("DECLINED"), {"user": ["a@x.org", "MEI@x.org"]}, "declined"),
        (invited("DECLINED"), {"head": "X-WR-CALNAME:mei@x.org"}, "declined"),
        (invited("DECLINED"), {"head": "X-WR-CALNAME:mei@x.org", "user": "ei@x.org"}, None),
        (invited("DECLINED"), {}, None),
        (invited("ACCEPTED"), {"user": "mei@x.org"}, None),
        (f"{REVIEW}|TRANSP:OPAQUE|X-MICROSOFT-CDO-BUSYSTATUS:FREE", {}, "free"),
        (f"{REVIEW}|X-MICROSOFT-CDO-BUSYSTATUS:OOF", {}, None),
    ],
)
def test_an_event_that_the_user_declined_or_shows_as_free_leaves_them_free(event, settings, status, office_with):
    office = office_with(event, **settings)
    assert office.get_schedule("2040-03-05")["events"][0].get("status") == status
    assert len(office.find_free_time("2040-03-05")["free"]) == (1 if status else 2)


def test_one_instance_is_declined_in_a_file_named_after_the_user(ics, tmp_path):
    path = tmp_path / "mei@x.org.ics"
    series = f"UID:s|{invited('ACCEPTED')}|RRULE:FREQ=DAILY"
    path.write_bytes(ics(series, f"UID:s|{invited('DECLINED')}|RECURRENCE-ID:20400305T020000Z"))
    events = OfficePlugin([path], "UTC").get_schedule_range("2040-03-05", "2040-03-06")["events"]
    assert [it.get("status") for it in events] == ["declined", None]


def test_text_that_is_not_utf8_is_refused_not_garbled(office_with, path):
    office = office_with("SUMMARY:Café|DTSTART:20400305T090000")
    path.write_bytes(path.read_bytes().decode().encode("cp1252"))
    with pytest.raises(ToolError, match="not UTF-8"):
        office.get_schedule("2040-03-05")


def test_many_rules_that_are_too_much_together_meet_a_limit(office_with):
    with pytest.raises(ToolError, match="limit of 5,000,000 times"):
        office_with(*["DTSTART:20300101T000000|RRULE:FREQ=HOURLY"] * 60).get_schedule("2040-03-05")


def test_too_many_days_or_events_meet_a_limit(office_with):
    office = office_with("DTSTART:20400305T000000|RRULE:FREQ=SECONDLY;COUNT=5001")
    with pytest.raises(ToolError, match="limit of 366 days"):
        office.get_schedule_range("2040-01-01", "2042-01-01")
    with pytest.raises(ToolError, match="limit of 5,000 events"):
        office.get_schedule("2040-03-05")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not an iCalendar"),
        (b"Subject,Start Date\n", "not an iCalendar"),
        (b"BEGIN:VCALENDAR\nBEGIN:VEVENT\nSUMMARY:Cut", "cut short"),
        (b"BEGIN:VCALENDAR\nBEGIN:VEVENT\nBEGIN:VALARM\nEND:VEVENT\n", "line 4 has an unexpected END:VEVENT"),
        (b"BEGIN:VCALENDAR\nBEGIN:VEVENT\nBEGIN:VEVENT\n", "line 3 has an unexpected BEGIN:VEVENT"),
    ],
)
def test_a_file_that_is_no_whole_calendar_fails_at_once(data, cause, path):
    path.write_bytes(data)
    with pytest.raises(ConfigError, match=cause):
        OfficePlugin([path])


def test_a_huge_file_is_refused_unread(path):
    with path.open("wb") as file:
        file.truncate(50_000_001)
    with pytest.raises(ConfigError, match="limit of 50 MB"):
        OfficePlugin([path])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"calendars": []}, "has no calendar"),
        ({"calendars": ["missing.ics"]}, "missing.ics does not exist"),
        ({"timezone": "Asia/Taipie"}, 'Did you mean "Asia/Taipei"'),
        ({"working_hours": "18:00-09:00"}, "working_hours"),
        ({"user": "Mei"}, "e-mail address"),
        ({"working_days": ["Mondy"]}, 'Did you mean "Monday"'),
    ],
)
def test_a_bad_setting_fails_at_once(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        OfficePlugin(**{"calendars": [SAMPLE], **settings})


def test_free_time_is_what_busy_events_leave_of_working_hours(office_with):
    office = office_with(
        "DTSTART:20400304T230000|DTEND:20400305T093000",
        "DTSTART:20400305T110000|DTEND:20400305T140000",
        "DTSTART:20400305T120000|DTEND:20400305T130000",
        "DTSTART:20400305T141500|DTEND:20400305T160000",
        "DTSTART:20400305T163000|DTEND:20400305T170000|TRANSP:TRANSPARENT",
    )

    def free(**wishes):
        return [(gap["start"][11:16], gap["minutes"]) for gap in office.find_free_time("2040-03-05", **wishes)["free"]]

    assert free() == [("09:30", 90), ("16:00", 120)]
    assert free(minutes=15, earliest="noon", latest="8pm") == [("14:00", 15), ("16:00", 240)]
    assert free(earliest="7:00", latest="8:30 pm") == [("19:00", 90)]
    assert free(earliest="22:00", latest="24:00") == [("22:00", 120)]
    assert free(latest="10pm") == [("09:30", 90), ("16:00", 360)]


def test_free_time_skips_days_off_unless_only_they_are_asked_for(office_with):
    office = office_with("SUMMARY:Leave|DTSTART;VALUE=DATE:20400305")

    def free_days(first, last):
        return [
            date.fromisoformat(gap["start"][:10]).day for gap in office.find_free_time(first, end_date=last)["free"]
        ]

    assert free_days("2040-03-02", "2040-03-06") == [2, 6]
    assert free_days("2040-03-03", "2040-03-04") == [3, 4]


def test_time_that_has_gone_by_is_not_free(office_with):
    office = office_with(working_hours="00:00-23:59", working_days=["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
    before = datetime.now().astimezone()
    free = office.find_free_time("yesterday", end_date="tomorrow")["free"]
    assert datetime.fromisoformat(free[0]["start"]) >= before


@pytest.mark.parametrize(
    ("times", "head"),
    [
        ("DTSTART;TZID=America/New_York:20271107T000000|DTEND;TZID=Europe/London:20271107T110000", ""),
        ("DTSTART:20271107T060000Z|DTEND:20271107T110000Z", "X-WR-TIMEZONE:America/New_York"),
    ],
)
def test_a_flight_across_a_change_of_the_clocks_keeps_its_times(office_with, times, head):
    [event] = office_with(f"SUMMARY:Flight|{times}", head=head, timezone="UTC").get_schedule("2027-11-07")["events"]

    assert (event["start"][11:16], event["end"][11:16]) == ("06:00" if head else "04:00", "11:00")
