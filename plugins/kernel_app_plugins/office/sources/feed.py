"""A published calendar at an http, https or webcal address.

The address is often the only secret that guards it. So errors name just the host, and requests go through urllib:
httpx logs every address it fetches.
"""

import re
import threading
from base64 import b64encode
from datetime import datetime, tzinfo
from http.client import HTTPException, HTTPResponse
from time import monotonic
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, Request, build_opener

from kernel_app import ConfigError, ToolError

from ..document import Document
from ..limits import MAX_BYTES, MAX_SECONDS, TOO_BIG
from .source import Source

_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class Feed(Source):
    """Fetched on first use and again once it is `refresh` seconds old. A stale copy never stands in for a failure."""

    def __init__(self, url: str, zone: tzinfo, refresh: float) -> None:
        try:
            parts = urlsplit(re.sub(r"(?i)^webcals?:", "https:", url.strip()))
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise ConfigError("A calendar's address must be a valid https://, webcal:// or http:// one.") from None
        self.name, self._zone, self._refresh = parts.hostname, zone, refresh
        login, _, host = parts.netloc.rpartition("@")
        path, query = (quote(part, safe="%/:=&?~+!$,;'@()*[]") for part in (parts.path, parts.query))
        self._url = parts._replace(netloc=host, path=path, query=query).geturl()
        self._headers = {"Authorization": f"Basic {b64encode(unquote(login).encode()).decode()}"} if login else {}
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
        from httpx import create_ssl_context

        request = Request(self._url, headers={"User-Agent": "kernel-app", **self._conditions})
        for name, value in self._headers.items():
            request.add_unredirected_header(name, value)
        deadline = monotonic() + MAX_SECONDS
        try:
            opener = build_opener(_SafeRedirects, HTTPSHandler(context=create_ssl_context()))
            with opener.open(request, timeout=MAX_SECONDS) as response:
                data = self._download(response, deadline)
        except HTTPError as error:
            error.close()
            if error.code == 304 and self._document:
                return self._document
            raise ToolError(f"The calendar feed at {self.name} answered with HTTP {error.code}.") from None
        except (OSError, HTTPException, ValueError) as error:
            reason = getattr(error, "reason", error)
            cause = getattr(reason, "strerror", None) or type(reason).__name__
            raise ToolError(f"Cannot fetch the calendar feed at {self.name}: {cause}.") from None
        unchanged = self._document if self._document and self._document.data == data else None
        document = unchanged or Document(self.name, data, self._zone)
        self._conditions = {
            ask: response.headers[told] for told, ask in _VALIDATORS.items() if told in response.headers
        }
        return document

    def _download(self, response: HTTPResponse, deadline: float) -> bytes:
        data = bytearray()
        while len(data) + (response.length or 0) <= MAX_BYTES:
            if not (chunk := response.read1(1 << 20)):
                return bytes(data)
            if monotonic() > deadline:
                raise ToolError(f"The calendar feed at {self.name} takes over the limit of {MAX_SECONDS} seconds.")
            data += chunk
        raise ToolError(f"The calendar feed at {self.name} {TOO_BIG}.")


class _SafeRedirects(HTTPRedirectHandler):
    """Never leaves https for something weaker, and never reads a redirect's body, which has no bound."""

    def redirect_request(self, req: Request, fp: Any, code: int, msg: str, headers: Any, newurl: str) -> Request | None:
        fp.close()
        if urlsplit(newurl).scheme not in ("https", req.type):
            raise ToolError(f"The calendar feed at {urlsplit(req.full_url).hostname} redirects to an insecure address.")
        return super().redirect_request(req, fp, code, msg, headers, newurl)
