from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_app import ConfigError, ToolError
from kernel_app_plugins.dates import DateTimePlugin
from kernel_app_plugins.dates.phrases import resolve_day, resolve_moment
from kernel_app_plugins.dates.spans import resolve_days, resolve_span

WEDNESDAY = date(2027, 3, 10)
NOW = datetime(2027, 3, 10, 8, tzinfo=ZoneInfo("America/New_York"))

DAYS = {
    "2027-03-10": "today|Today.|tonight|this afternoon|Wednesday|今天|今日|本日|今晚|週三|水曜日",
    "2027-03-11": " Tomorrow |tomorrow morning|tomorrow at 3pm|明天|明日|あした|明天下午|明日の午後|in a day|Thurs",
    "2027-03-12": "the day after tomorrow|後天|后天|明後日|Friday|on Fri|this Friday|next Friday"
    "|星期五|這週五|今週の金曜日|次の金曜日|3/12(金)|3/12（五）|3/12 下午3點|明天晚上兩點",
    "2027-03-13": "in 3 days|three days from now|三天後|3天后|３日後|大後天",
    "2027-03-09": "yesterday|last night|昨夜|昨天|昨日|last Tuesday|1 day ago",
    "2027-03-08": "前天|一昨日|おととい|本周一|Monday this week",
    "2027-03-03": "last Wednesday|上週三|先週の水曜日|a week ago|一週前",
    "2027-03-17": "next Wednesday|in one week|1週間後|下个星期三",
    "2027-03-19": "Friday next week|next week Friday|下週五|下周五|下禮拜五|下個星期五"
    "|来週の金曜日|來週五|来週金曜|下週五下午三點|a week from Friday|a week on Friday",
    "2027-03-21": "下週日|下星期天|来週の日曜日",
    "2027-03-26": "下下週五|再来週の金曜日",
    "2027-03-05": "March 5|5 March|the 5th of March|Mar. 5, 2027|Friday, March 5"
    "|3月5日|三月五號|2027年3月5日(金)|3月5日 星期五|Fri 05.03|2027-03-05 midnight|Friday the 5th|Fri 3/5",
    "2027-12-25": "2027-12-25|2027/12/25|20271225|25/12/2027|12/25|25.12.2027|十二月二十五日|2027-12-25T00:00:00Z",
    "2027-04-04": "04/04/2027|下個月4號|来月4日",
    "2027-05-10": "in 2 months|兩個月後|2ヶ月後",
    "2028-01-15": "January 15|明年1月15日|来年の1月15日",
    "2028-02-29": "2028-02-29|Feb 29",
    "2027-03-15": "the 15th|15號|十五号|15日|Monday the 15th|3 days after Friday|週五的三天後"
    "|民國116年3月15日|令和9年3月15日|the day before March 16|third Monday of March",
    "2027-03-31": "the 31st|end of the month|the last day of this month|月底|今月末|the last Wednesday of March",
    "2027-04-01": "the 1st|the 1st of next month|the first of April|来月の1日|下個月第一個週四|4月の第1木曜日",
    "2027-03-18": "a week tomorrow|明日から1週間後|the Thursday of next week",
    "2027-03-24": "in a fortnight|in two weeks' time|兩個星期後",
    "2027-03-23": "Tuesday in two weeks|Tuesday the week after next|2週間後の火曜日",
}


@pytest.mark.parametrize(("expected", "phrases"), DAYS.items(), ids=DAYS)
def test_phrases_in_three_languages_name_the_day(expected, phrases):
    resolved = {phrase: str(resolve_day(phrase, WEDNESDAY)) for phrase in phrases.split("|")}
    assert resolved == dict.fromkeys(resolved, expected)


@pytest.mark.parametrize(
    ("phrase", "reason"),
    [
        ("01/02/2027", "ambiguous: it can be 2027-01-02 or 2027-02-01"),
        ("5/6", "ambiguous"),
        ("Friday 3/12", "ambiguous: it can be 2027-03-12 or 2027-12-03"),
        ("the 8th", "ambiguous: it can be 2027-03-08 or 2027-04-08"),
        ("the 31st of next month", "not a real date"),
        ("the fifth Friday of March", "that month has 4"),
        ("2027-02-30", "not a real date"),
        ("in 99999999999 days", "not a real date"),
        ("0001-01-01", "outside the years"),
        ("Monday, March 5", "2027-03-05 is a Friday, not a Monday"),
        ("next week", "several days, 2027-03-15 to 2027-03-21"),
        ("not tomorrow", "Cannot read"),
        ("", "Cannot read"),
        ("x" * 101, "at most 100 characters"),
    ],
)
def test_a_doubtful_day_is_refused_with_the_reason(phrase, reason):
    with pytest.raises(ToolError, match=reason):
        resolve_day(phrase, WEDNESDAY)


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("this week", "", "03-08 03-14"),
        ("来週", "", "03-15 03-21"),
        ("the weekend", "", "03-13 03-14"),
        ("下個月", "", "04-01 04-30"),
        ("Monday", "Friday", "03-15 03-19"),
        ("today", "next week", "03-10 03-21"),
        ("April", "", "04-01 04-30"),
        ("上週一", "週五", "03-01 03-05"),
        ("先週の月曜", "水曜", "03-01 03-03"),
        ("Monday", "today", "03-08 03-10"),
        ("next Monday", "next Friday", "03-15 03-19"),
        ("last Monday", "last Friday", "03-01 03-05"),
        ("4月5日", "20號", "04-05 04-20"),
        ("the 1st", "the 15th", "03-01 03-15"),
        ("the 28th", "the 12th", "03-28 04-12"),
        ("the 20th", "May 25", "05-20 05-25"),
        ("the 20th", "next month", "03-20 04-30"),
        ("下週一到週三", "", "03-15 03-17"),
        ("from Monday to Friday", "", "03-15 03-19"),
    ],
)
def test_a_run_of_days_includes_both_ends(first, last, expected):
    assert "{:%m-%d} {:%m-%d}".format(*resolve_days(first, last, WEDNESDAY)) == expected


@pytest.mark.parametrize(
    ("expected", "phrases"),
    [
        (time(15), "15:00|3pm|3 P.M.|3:00 in the afternoon|下午三點|午後3時|15時"),
        (time(9, 30), "9:30|09:30:00|9:30am|上午九点半|午前9時30分"),
        (time(12), "noon|12pm|中午12點|中午|正午"),
        (time(0, 15), "00:15|12:15 am|凌晨12点15分"),
    ],
)
def test_times_are_read_in_three_languages(expected, phrases):
    assert {resolve_moment(phrase, NOW).time() for phrase in phrases.split("|")} == {expected}


@pytest.mark.parametrize(
    "phrase", ["Friday 15:00", "at 3pm on Friday", "週五3點pm", "星期五十五點", "2027-03-12T20:00Z"]
)
def test_a_day_and_a_time_make_a_moment_in_the_users_zone(phrase):
    assert resolve_moment(phrase, NOW).isoformat() == "2027-03-12T15:00:00-05:00"


@pytest.mark.parametrize(
    ("phrase", "reason"),
    [
        ("2027-03-14 02:30", "does not exist in America/New_York"),
        ("2027-11-07 01:30", "comes twice"),
        ("tomorrow 3:00", "ambiguous"),
        ("Friday midnight", "ambiguous"),
        ("tomorrow afternoon", "does not say the time"),
        ("tomorrow 25:00", "not a real time"),
        ("tomorrow at 7", "write 07:00 for the morning or 19:00"),
        ("10.30", "ambiguous"),
        ("Friday 12.03", "ambiguous"),
        ("tonight at 1pm", "not in that part of the day"),
        ("tomorrow 3-4pm", "Cannot read"),
        ("tomorrow 15:00 PST", "Cannot read"),
    ],
)
def test_a_doubtful_moment_is_refused_with_the_reason(phrase, reason):
    with pytest.raises(ToolError, match=reason):
        resolve_moment(phrase, NOW)


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("Feb 1", "Feb 20", "2027-02-01 2027-02-20"),
        ("Feb 1", "today", "2027-02-01 2027-03-10"),
        ("Jan 5", "Jan 20", "2028-01-05 2028-01-20"),
        ("12月28日", "1月3日", "2027-12-28 2028-01-03"),
        ("2029-05-01", "May 10", "2029-05-01 2029-05-10"),
        ("May 1", "10 May 2029", "2029-05-01 2029-05-10"),
    ],
)
def test_an_end_with_no_year_takes_it_from_the_other(first, last, expected):
    assert "{} {}".format(*resolve_days(first, last, WEDNESDAY)) == expected
    assert "{} {}".format(*resolve_span(first, last, NOW)) == expected


@pytest.mark.parametrize(("first", "last"), [("March 20", "March 15"), ("Friday", "tomorrow"), ("March 20", "today")])
def test_a_range_that_runs_backwards_is_refused(first, last):
    with pytest.raises(ToolError, match="is before the first"):
        resolve_days(first, last, WEDNESDAY)


MOMENTS = {
    "03-11 00:00": "今夜0時|今晚12點|tonight at midnight|12 tonight|今天24:00",
    "03-11 01:30": "tonight at 1:30|1:30 tonight|tonight 1:30am|今晚一點半|今日25時30分|今晩1時半|明天凌晨1點半",
    "03-12 02:00": "明天晚上兩點|明晚2點|明日の深夜2時|明日の夜2時|tomorrow night at 2|2 am tomorrow night",
    "03-10 01:30": "last night at 1:30|昨晚1點半",
    "03-10 20:00": "tonight at 8|8 tonight|eight o'clock this evening|今晚八點|今夜8時|in 12 hours|12小時後",
    "03-11 10:30": "tomorrow 10.30|half past ten tomorrow|10h30 tomorrow|明日の朝10時半ごろ|tmrw around 10:30",
    "03-11 11:45": "tomorrow at a quarter to twelve|明天中午11點3刻",
    "03-10 09:30": "in 90 minutes|in 1.5 hours|1時間半後|一個半小時後|in an hour and 30 minutes",
    "10-30 15:00": "10.30 15:00|3pm on 30.10",
}


@pytest.mark.parametrize(("expected", "phrases"), MOMENTS.items(), ids=MOMENTS)
def test_phrases_in_three_languages_name_the_moment(expected, phrases):
    resolved = {phrase: f"{resolve_moment(phrase, NOW):%m-%d %H:%M}" for phrase in phrases.split("|")}
    assert resolved == dict.fromkeys(resolved, expected)


def test_tonight_has_two_meanings_after_midnight():
    with pytest.raises(ToolError, match="Write 2027-03-10 01:30 or 2027-03-11 01:30"):
        resolve_moment("tonight at 1:30", NOW.replace(hour=0, minute=20))


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("tomorrow 7:00", "8:30 pm", "11 19:00, 11 20:30"),
        ("明天三點", "下午五點", "11 15:00, 11 17:00"),
        ("tomorrow 07:00", "8:30 pm", "11 07:00, 11 20:30"),
        ("tomorrow 9:00", "5pm", "11 09:00, 11 17:00"),
        ("tomorrow 9:00", "21:30", "11 09:00, 11 21:30"),
        ("明日午後7時", "9時", "11 19:00, 11 21:00"),
        ("tomorrow 11am", "1:00", "11 11:00, 11 13:00"),
        ("tomorrow 10:00", "11.20", "11 10:00, 11 11:20"),
        ("tomorrow 22:00", "01:00", "11 22:00, 12 01:00"),
        ("tomorrow 9pm", "midnight", "11 21:00, 12 00:00"),
        ("tomorrow 21:00", "12:30", "11 21:00, 12 00:30"),
        ("今晚一點", "三點", "11 01:00, 11 03:00"),
        ("Monday 09:00", "Friday 17:00", "15 09:00, 19 17:00"),
        ("下週五14:00", "週五16:00", "19 14:00, 19 16:00"),
        ("金曜22時", "翌朝6時", "12 22:00, 13 06:00"),
        ("Friday 15:00", "90 minutes", "12 15:00, 12 16:30"),
    ],
)
def test_the_ends_of_an_event_are_read_together(start, end, expected):
    assert "{:%d %H:%M}, {:%d %H:%M}".format(*resolve_span(start, end, NOW)) == expected


WORDS = "next|last|in| |0|3|12|99|2027|-|/|:|T|Z|pm|March|Friday|week|days|ago|下|週|十|月|日|點|後|(|)|金|٣"
WORDS += "|th|.|night|hours|at|later"


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(WORDS.split("|")), max_size=7).map("".join))
def test_any_phrase_gives_a_date_or_an_error_for_the_model(phrase):
    try:
        assert 1900 <= resolve_moment(phrase, NOW).year < 2200
    except ToolError as error:
        assert str(error).endswith(".")


def test_today_is_the_users_not_the_machines():
    east, west = (DateTimePlugin(zone).today()["date"] for zone in ("Pacific/Kiritimati", "Pacific/Pago_Pago"))
    assert east > west


def test_now_can_be_asked_of_a_city():
    now = DateTimePlugin("UTC").now("new york")
    assert now["timezone"] == "America/New_York"
    assert now["datetime"][-6:] in ("-05:00", "-04:00")


def test_a_day_keeps_the_clock_time_and_24_hours_do_not_when_clocks_change():
    dates = DateTimePlugin("America/New_York")
    assert dates.add_to_date("2027-03-13 12:00", days=1)["datetime"] == "2027-03-14T12:00:00-04:00"
    assert dates.add_to_date("2027-03-13 12:00", hours=24)["datetime"] == "2027-03-14T13:00:00-04:00"


def test_dates_are_resolved_added_to_and_counted():
    dates = DateTimePlugin("UTC")
    assert dates.resolve_date("5 March 2027") == {"date": "2027-03-05", "weekday": "Friday"}
    assert dates.add_to_date("2027-01-31", months=1) == {"date": "2027-02-28", "weekday": "Sunday"}
    assert dates.days_between("2027-03-01", "2027-02-01")["days"] == -28
    with pytest.raises(ToolError, match="outside the years"):
        dates.add_to_date("today", years=10_000)


def test_a_time_is_converted_between_zones():
    converted = DateTimePlugin("Asia/Taipei").convert_time("2027-07-01 09:00", "America/Los_Angeles")
    assert converted == {
        "datetime": "2027-06-30T18:00:00-07:00",
        "weekday": "Wednesday",
        "timezone": "America/Los_Angeles",
    }


def test_an_unknown_zone_is_named_with_the_nearest_one():
    with pytest.raises(ConfigError, match='Did you mean "Asia/Taipei"'):
        DateTimePlugin("Asia/Taipie")
    with pytest.raises(ToolError, match='no time zone "CST"'):
        DateTimePlugin("UTC").now("CST")


@pytest.mark.parametrize("end", ["1h", "2h", "1h30"])
def test_an_end_that_may_be_a_length_or_a_time_is_refused(end):
    with pytest.raises(ToolError, match="ambiguous"):
        resolve_span("tomorrow 15:00", end, NOW)


@pytest.mark.parametrize(("start", "end", "hours"), [("6:00", "14:00", (6, 14)), ("9h", "11h", (9, 11))])
def test_one_end_settles_how_the_other_is_read(start, end, hours):
    assert tuple(it.hour for it in resolve_span(f"tomorrow {start}", end, NOW)) == hours


@pytest.mark.parametrize(
    ("first", "last", "expected"), [("Nov", "Feb", "2027-11-01 2028-02-29"), ("1月", "3月", "2027-01-01 2027-03-31")]
)
def test_two_months_are_read_together(first, last, expected):
    assert " ".join(map(str, resolve_days(first, last, WEDNESDAY))) == expected


@pytest.mark.parametrize("phrase", ["2027-03-11 24:00", "2027-03-12 14:00 +09:00"])
def test_the_end_of_a_day_and_an_offset_after_a_space_are_read(phrase):
    assert resolve_moment(phrase, NOW).isoformat() == "2027-03-12T00:00:00-05:00"


def test_utc_is_not_suggested_for_an_offset_from_it():
    with pytest.raises(ToolError, match="Use a name like"):
        DateTimePlugin("UTC").now("UTC+8")
