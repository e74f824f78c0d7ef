"""A calendar on a CalDAV server.

The `caldav` library logs in and finds the calendar. Events go through its plain requests, because its event objects
rewrite the data they load and expand repeats with no limit.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from icalendar import Event
from pydantic import BaseModel, ConfigDict, HttpUrl, SecretStr, ValidationError

from kernel_app import ConfigError, Secrets, ToolError, needs_extra, unknown

from ..blocks import outlines
from ..document import Document
from ..edits import EMPTY_CALENDAR, added
from ..limits import MAX_BYTES, MAX_EVENTS, MAX_SECONDS, TOO_BIG
from ..user import User
from .source import Source

_QUERY = """<?xml version="1.0" encoding="utf-8"?>
<C:calendar-query xmlns:D="DAV:" xmlns:C="urn:ietf:params:xml:ns:caldav">
  <D:prop><D:getetag/><C:calendar-data/></D:prop>
  <C:filter><C:comp-filter name="VCALENDAR"><C:comp-filter name="VEVENT">
    <C:time-range start="{:%Y%m%dT%H%M%SZ}" end="{:%Y%m%dT%H%M%SZ}"/>
  </C:comp-filter></C:comp-filter></C:filter>
</C:calendar-query>"""
_KIND = '<propfind xmlns="DAV:"><prop><resourcetype/></prop></propfind>'
_CALENDAR = ".//{urn:ietf:params:xml:ns:caldav}calendar"
# The server places all-day and floating events in a zone of its own choosing.
_MARGIN = timedelta(days=2)


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    caldav: HttpUrl
    username: str | None = None
    password: SecretStr | None = None
    name: str = ""


class _Resource(Document):
    """One event or series on the server, with the version that a write must still find there."""

    def __init__(self, name: str, data: bytes, user: User, url: str, etag: str | None) -> None:
        super().__init__(name, data, user)
        self.url, self.etag = url, etag


class CalDavCalendar(Source):
    """Asks the server for every query. The address is a calendar's, or an account's with the calendar's `name`."""

    def __init__(self, setting: Mapping[str, object], user: User) -> None:
        try:
            self._settings = _Settings.model_validate(setting)
        except ValidationError as error:
            problems = "; ".join(f"{problem['loc'][0]}: {problem['msg']}" for problem in error.errors())
            raise ConfigError(f"A CalDAV calendar takes caldav, username, password and name. {problems}.") from None
        if self._settings.caldav.username or self._settings.caldav.password:
            raise ConfigError("Give a CalDAV login as username and password, not inside the address.")
        with needs_extra("caldav", "A CalDAV calendar"):
            import caldav
        self._library: Any = caldav
        self.name = self._settings.name or str(self._settings.caldav.host)
        self._user = user.of_calendar(f"{self._settings.username} {self.name} {self._settings.caldav.path}")
        self._resource = lru_cache(MAX_EVENTS)(_Resource)
        self._session = threading.Lock()
        self._url = ""
        password = self._settings.password
        self._secrets = Secrets(password.get_secret_value() if password else "", url=str(self._settings.caldav))

    @property
    def writable(self) -> bool:
        return True

    def documents(self, start: datetime, stop: datetime) -> list[Document]:
        with self._connected() as client:
            reply = client.report(self._url, _QUERY.format(start - _MARGIN, stop + _MARGIN), depth=1)
            self._expect(reply.status, 207)
            items = [item for item in reply.parse_calendar_query() if item.status != 404]
        files = [(self._url_of(item.href), item) for item in items if item.status != 200 or item.href[-1] != "/"]
        if any(not item.calendar_data for _, item in files):
            raise ToolError(f"The CalDAV server of {self.name} left some events out of its answer.")
        if sum(len(item.calendar_data) for _, item in files) > MAX_BYTES:
            raise ToolError(f"What {self.name} holds for those days {TOO_BIG}.")
        return [
            self._resource(self.name, item.calendar_data.encode(), self._user, url, item.etag) for url, item in files
        ]

    def add(self, event: Event) -> None:
        data = added(Document(self.name, EMPTY_CALENDAR, self._user), event)
        with self._connected() as client:
            self._put(client, f"{self._url}{event['UID']}.ics", data, {"If-None-Match": "*"})

    def replace(self, document: Document, data: bytes) -> None:
        assert isinstance(document, _Resource)
        if not document.etag:
            raise ToolError(f"The CalDAV server of {self.name} gives no ETag, so a change could overwrite another.")
        unchanged = {"If-Match": document.etag}
        with self._connected() as client:
            if any(outline.events for outline in outlines(data)):
                self._put(client, document.url, data, unchanged)
            else:
                self._expect(client.delete(document.url, unchanged).status, 200, 204)

    def _put(self, client: Any, url: str, data: bytes, condition: dict[str, str]) -> None:
        reply = client.put(url, data.decode(), {"Content-Type": "text/calendar; charset=utf-8", **condition})
        self._expect(reply.status, 200, 201, 204)

    def _expect(self, status: int, *good: int) -> None:
        if status == 412:
            raise self.changed_meanwhile()
        if status not in good:
            raise ToolError(f"The CalDAV server of {self.name} answered with HTTP {status}.")

    def _url_of(self, href: str) -> str:
        """Only the path is taken from the server's answer, so that the login goes nowhere else."""
        path = urlsplit(href).path if "://" in href else href
        return urljoin(self._url, "/" + quote(path, safe="/@").lstrip("/"))

    @cached_property
    def _client(self) -> Any:
        settings = self._settings
        return self._library.DAVClient(
            url=str(settings.caldav),
            username=settings.username,
            password=settings.password.get_secret_value() if settings.password else None,
            timeout=MAX_SECONDS,
            enable_rfc6764=False,
        )

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        """The client, for one thread at a time. The library's errors quote addresses, so none is passed on."""
        errors = self._library.lib.error
        with self._session, self._secrets.hidden_in_logs("caldav", "urllib3", "urllib3_future"):
            try:
                self._url = self._url or self._discover(self._client).rstrip("/") + "/"
                yield self._client
            except errors.AuthorizationError as error:
                what = "does not allow that" if error.status == 403 else "refused the username or password"
                raise ToolError(f"The CalDAV server of {self.name} {what}.") from None
            except (errors.DAVError, OSError, SyntaxError) as error:  # lxml's parse errors are SyntaxErrors
                raise ToolError(f"Cannot use the CalDAV server of {self.name}: {type(error).__name__}.") from None

    def _discover(self, client: Any) -> str:
        address = str(self._settings.caldav)
        reply = client.propfind(address, _KIND)
        self._expect(reply.status, 207)
        if reply.tree is not None and reply.tree.find(_CALENDAR) is not None:
            return address
        calendars = [found for found in client.get_calendars() if "VEVENT" in found.get_supported_components()]
        named = [(found.get_display_name() or "", str(found.url)) for found in calendars]
        urls = [url for name, url in named if self._settings.name.casefold() in ("", name.casefold())]
        if len(urls) == 1:
            return urls[0]
        names = [name for name, _ in named]
        if self._settings.name and not urls:
            raise ToolError(f"The CalDAV account has {unknown('calendar', self.name, names)}")
        raise ToolError(f"The CalDAV account has {len(urls)} calendars {names}. Set `name`, or give one's own address.")
