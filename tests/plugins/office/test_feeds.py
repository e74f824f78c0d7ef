import logging
import socket
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kernel_app import ConfigError, ToolError
from kernel_app_plugins.office import OfficePlugin
from kernel_app_plugins.office.sources import feed as feed_module

MATCH = "SUMMARY:Match|DTSTART:20400305T100000Z|DTEND:20400305T120000Z"
SECRET = "s3cret"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        self.server.paths.append(self.path)
        status, headers, body = self.server.replies.pop(0)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.paths, server.replies = [], [], []
        server.url = f"http://me:{SECRET}@127.0.0.1:{server.server_port}/{SECRET}/日曆.ics?key={SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_feed_is_fetched_on_first_use_and_then_cached(server, ics, brief, caplog):
    caplog.set_level(logging.DEBUG)
    server.replies = [(200, {}, ics(MATCH))]
    office = OfficePlugin([server.url], "UTC")
    assert server.requests == []

    assert brief(office, "2040-03-05") == ["03-05 10:00 Match"]
    assert brief(office, "2040-03-06") == []
    assert [request["Authorization"] for request in server.requests] == ["Basic bWU6czNjcmV0"]
    assert SECRET not in caplog.text


def test_an_expired_feed_is_asked_whether_it_changed(server, ics, brief):
    server.replies = [(200, {"ETag": '"1"'}, ics(MATCH)), (304, {}, b""), (200, {}, ics())]
    office = OfficePlugin([server.url], "UTC", refresh_seconds=0)
    assert [len(brief(office, "2040-03-05")) for _ in range(3)] == [1, 1, 0]
    assert server.requests[1]["If-None-Match"] == '"1"'


def test_a_redirect_is_followed_without_the_login(server, ics, brief):
    server.replies = [(302, {"Location": "/moved.ics"}, b""), (200, {}, ics(MATCH))]
    assert brief(OfficePlugin([server.url], "UTC"), "2040-03-05") == ["03-05 10:00 Match"]
    assert "Authorization" not in server.requests[1]


async def test_a_signed_address_is_sent_as_it_was_written_also_from_async_code(server, ics, brief):
    server.replies = [(302, {"Location": "/a b/c%40d.ics?sig=e%2Ff%3A"}, b""), (200, {}, ics(MATCH))]
    assert brief(OfficePlugin([f"{server.url}%2F#part"], "UTC"), "2040-03-05") == ["03-05 10:00 Match"]
    assert server.paths == [f"/{SECRET}/%E6%97%A5%E6%9B%86.ics?key={SECRET}%2F", "/a%20b/c%40d.ics?sig=e%2Ff%3A"]


def test_a_silent_server_is_given_up_on(monkeypatch):
    monkeypatch.setattr(feed_module, "MAX_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ToolError, match=r"within 0\.05 s"):
        OfficePlugin([f"http://127.0.0.1:{silent.getsockname()[1]}/"], "UTC").get_schedule("today")


def test_a_feed_is_read_only_but_counts_for_clashes(server, ics, path):
    server.replies = [(200, {}, ics(MATCH))]
    path.write_bytes(ics())
    office = OfficePlugin([server.url, path], "UTC")
    with pytest.raises(ToolError, match="read-only"):
        office.cancel_event("Match", "2040-03-05")
    with pytest.raises(ToolError, match='clashes with "Match"'):
        office.add_event("Dentist", "2040-03-05 11:00")
    assert office.add_event("Dentist", "2040-03-05 12:00")["calendar"] == "work.ics"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((404, {}, b""), "HTTP 404"),
        ((200, {}, b"<html>Sign in</html>"), "not an iCalendar"),
        ((200, {"Content-Length": "900"}, b"BEGIN:VCALENDAR\r\n"), "cut short"),
        ((200, {"Content-Length": "9000000000"}, b""), "larger than the limit"),
        ((200, {}, b"x" * 2000), "larger than the limit"),
    ],
)
def test_a_failing_feed_says_why_and_keeps_its_address_secret(reply, cause, server, monkeypatch):
    monkeypatch.setattr(feed_module, "MAX_BYTES", 1000)
    server.replies = [reply]
    with pytest.raises(ToolError, match=cause) as caught:
        OfficePlugin([server.url], "UTC").get_schedule("today")
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_webcal_means_https(server):
    with pytest.raises(ToolError, match=r"Cannot fetch the calendar feed at 127\.0\.0\.1: .*SSL"):
        OfficePlugin([server.url.replace("http:", "webcal:")], "UTC").get_schedule("today")
    assert server.requests == []


def test_another_kind_of_address_is_refused_unquoted():
    with pytest.raises(ConfigError, match="https://") as caught:
        OfficePlugin([f"ftp://127.0.0.1/{SECRET}.ics"])
    assert SECRET not in str(caught.value)
