"""Against a real Radicale, served on loopback from this process."""

import logging
import sys
import threading
import traceback
from base64 import b64encode
from uuid import uuid4
from wsgiref.simple_server import WSGIRequestHandler, make_server

import pytest

from kernel_app import ConfigError, ToolError
from kernel_app_plugins.office import OfficePlugin, edits

PASSWORD = "s3cret"
DAILY = (
    "SUMMARY:Stand-up|DTSTAMP:20400101T000000Z|DTSTART;TZID=Asia/Taipei:20400305T090000|DURATION:PT15M"
    "|RRULE:FREQ=DAILY;COUNT=3|X-MINE:kept"
)


class Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    for module in ("caldav", "radicale"):
        pytest.importorskip(module, reason='CalDAV tests need: pip install ".[caldav]" radicale')
    from radicale import Application, config

    folder = tmp_path_factory.mktemp("radicale")
    (folder / "users").write_text(f"mei:{PASSWORD}\n")
    settings = config.load()
    auth = {
        "type": "htpasswd",
        "htpasswd_filename": str(folder / "users"),
        "htpasswd_encryption": "plain",
        "delay": "0",
    }
    settings.update({"auth": auth, "storage": {"filesystem_folder": str(folder / "data")}}, "tests")
    with make_server("127.0.0.1", 0, Application(settings), handler_class=Quiet) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def remote(url, ics):
    """A new calendar that holds a daily series, as another client sees it."""
    import caldav

    with caldav.DAVClient(url, username="mei", password=PASSWORD) as client:
        calendar = client.principal().make_calendar(name=f"Work {uuid4()}")
        client.put(f"{calendar.url}a%20b%40c.ics", ics(DAILY).decode(), {"Content-Type": "text/calendar"})
        yield calendar


def office_at(address, **settings):
    return OfficePlugin([{"caldav": str(address), "username": "mei", "password": PASSWORD, **settings}], "Asia/Taipei")


def test_the_libraries_log_neither_the_login_nor_a_key_in_the_address(remote, brief, caplog):
    caplog.set_level(logging.DEBUG)
    assert brief(office_at(f"{remote.url}?token=tok-123456"), "2040-03-05")
    logged = "".join(it.getMessage() for it in caplog.records if it.thread == threading.get_ident())
    assert "token=[hidden]" in logged
    assert [it for it in ("tok-123456", PASSWORD, b64encode(f"mei:{PASSWORD}".encode()).decode()) if it in logged] == []


def test_an_event_is_added_moved_and_cancelled_on_the_server(remote, brief):
    office = office_at(remote.url)
    with pytest.raises(ToolError, match='clashes with "Stand-up"'):
        office.add_event("牙醫", "2040-03-06 09:00")

    office.add_event("牙醫", "2040-03-09 10:00", reminder_minutes=15)
    office.move_event("牙醫", "2040-03-09", "14:00")
    assert brief(office, "2040-03-09") == ["03-09 14:00 牙醫"]
    assert any("TRIGGER:-PT15M" in event.data for event in remote.get_events())

    office.cancel_event("牙醫", "2040-03-09")
    assert len(remote.get_events()) == 1


def test_single_instances_of_a_series_are_changed_on_the_server(remote, brief):
    office = office_at(remote.url)
    office.move_event("Stand-up", "2040-03-06", "2040-04-20 16:00")
    office.cancel_event("Stand-up", "2040-03-05")

    assert brief(office, "2040-03-01", "2040-03-31") == ["03-07 09:00 Stand-up"]
    assert brief(office, "2040-04-20") == ["04-20 16:00 Stand-up"]
    [series] = remote.get_events()
    assert series.data.count("X-MINE:kept") == 2


def test_a_calendar_is_found_in_the_account_by_name(url, remote, brief):
    assert brief(office_at(url, name=remote.get_display_name()), "2040-03-05") == ["03-05 09:00 Stand-up"]
    with pytest.raises(ToolError, match='no calendar "Holidays"'):
        office_at(url, name="Holidays").get_schedule("today")


@pytest.mark.parametrize("whole_series", [False, True])
def test_another_clients_change_is_not_overwritten(whole_series, remote, brief, monkeypatch):
    cancelled = edits.cancelled

    def after_another_client(*arguments):
        office_at(remote.url).move_event("Stand-up", "2040-03-05", "16:00")
        return cancelled(*arguments)

    monkeypatch.setattr(edits, "cancelled", after_another_client)
    office = office_at(remote.url)
    with pytest.raises(ToolError, match="Another program has just changed"):
        office.cancel_event("Stand-up", "2040-03-05", whole_series)
    assert brief(office, "2040-03-05") == ["03-05 16:00 Stand-up"]


def test_a_wrong_password_is_named_but_not_quoted(remote):
    office = office_at(remote.url, password=f"not-{PASSWORD}")
    with pytest.raises(ToolError, match="refused the username or password") as caught:
        office.get_schedule("today")
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_a_missing_calendar_is_an_error_not_an_empty_day(url):
    with pytest.raises(ToolError, match="HTTP 404"):
        office_at(f"{url}mei/gone/").get_schedule("today")


def test_a_misspelt_setting_is_named_but_not_quoted():
    with pytest.raises(ConfigError, match="pasword") as caught:
        office_at("https://127.0.0.1/", pasword=PASSWORD)
    assert PASSWORD not in str(caught.value)


def test_without_the_extra_the_install_command_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "caldav", None)
    with pytest.raises(ConfigError, match=r"kernel-app\[caldav\]"):
        office_at("https://127.0.0.1/")
