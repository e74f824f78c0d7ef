"""A published calendar at an http, https or webcal address.

The address is often the only secret that guards it, so errors name just the host.
"""

import asyncio
import re
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from time import monotonic
from urllib.parse import unquote, urlsplit

from aiohttp import ClientRequest, ClientResponse
from yarl import URL

from kernel_app import ToolError

from ...credentials import web_address
from ...fetch import fetch
from ..document import Document
from ..limits import MAX_BYTES, MAX_SECONDS
from ..user import User
from .source import Source

_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class Feed(Source):
    """Fetched on first use and again once it is `refresh` seconds old. A stale copy never stands in for a failure."""

    def __init__(self, url: str, user: User, refresh: float) -> None:
        url = re.sub(r"(?i)^webcals?:", "https:", url.strip())
        origin, parts = web_address(url, "A calendar's address, unless it is webcal://,").origin(), urlsplit(url)
        self.name, self._user, self._refresh = parts.hostname or "", user.of_calendar(parts.path), refresh
        self._url = URL(parts._replace(netloc=origin.raw_authority).geturl(), encoded=True)
        login = parts.netloc.rpartition("@")[0]
        self._login = {"Authorization": f"Basic {b64encode(unquote(login).encode()).decode()}"} if login else {}
        self._conditions: dict[str, str] = {}
        self._document: Document | None = None
        self._expires = 0.0
        self._fetching = threading.Lock()

    def documents(self, start: datetime, stop: datetime) -> list[Document]:
        with self._fetching:
            if self._document is None or monotonic() >= self._expires:
                self._document = self._fetch()
                self._expires = monotonic() + self._refresh
            return [self._document]

    def _fetch(self) -> Document:
        try:
            with ThreadPoolExecutor(1) as thread:  # The caller's thread may have an event loop running already.
                response, data = thread.submit(asyncio.run, self._download()).result()
        except ToolError as error:
            raise ToolError(f"Cannot fetch the calendar feed at {self.name}: {error}") from None
        if response.status == 304 and self._document:
            return self._document
        if response.status >= 300:
            raise ToolError(f"The calendar feed at {self.name} answered with HTTP {response.status}.")
        unchanged = self._document if self._document and self._document.data == data else None
        document = unchanged or Document(self.name, data, self._user)
        self._conditions = {
            ask: response.headers[told] for told, ask in _VALIDATORS.items() if told in response.headers
        }
        return document

    async def _download(self) -> tuple[ClientResponse, bytes]:
        schemes: list[str] = []

        def before_hop(request: ClientRequest) -> None:
            """The login goes with the first request alone, and https is never left for http."""
            if "https" in schemes and request.url.scheme != "https":
                raise ToolError("It redirects to an insecure address.")
            request.headers.popall("Authorization", None)  # aiohttp adds one from .netrc.
            request.headers.update({} if schemes else self._login)
            schemes.append(request.url.scheme)

        headers = {"User-Agent": "kernel-app", **self._conditions}
        return await fetch("GET", self._url, headers, limit=MAX_BYTES, seconds=MAX_SECONDS, before_hop=before_hop)
