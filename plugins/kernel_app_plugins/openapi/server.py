"""Sending a request to an API, with the host's credentials, and nowhere else."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

import aiohttp
from yarl import URL

from kernel_app import Secrets, ToolError
from kernel_app_plugins.credentials import file_without_keys
from kernel_app_plugins.fetch import fetch
from kernel_app_plugins.openapi.operation import JSON
from kernel_app_plugins.openapi.request import Request

MAX_RESPONSE_BYTES = 5_000_000
_MEDIA = re.compile(r"(image|audio|video|font)/(?!svg).*|application/(pdf|zip)")


@dataclass(frozen=True)
class Server:
    """An address, and what goes with every request to it."""

    url: URL = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    query: Mapping[str, str] = field(repr=False)

    async def call(self, request: Request) -> Any:
        """The answer, as JSON data, text or a file."""
        response, content = await self.send(request, MAX_RESPONSE_BYTES)
        if not content:
            return f"HTTP {response.status} {response.reason or ''}".strip()
        kind, given = response.content_type, response.content_disposition
        is_json, is_download = JSON.fullmatch(kind), given and given.type == "attachment"
        if is_json or not (is_download or _MEDIA.fullmatch(kind)):
            with suppress(UnicodeError, LookupError):
                if "\0" not in (text := self._secrets.hide_keys(content.decode(response.charset or "utf-8-sig"))):
                    with suppress(ValueError, RecursionError):
                        return json.loads(text) if is_json else text
                    return text
        name = (given and given.filename) or (response.url.name if response.url.suffix else "")
        return file_without_keys(name, content, kind, self._secrets)

    async def send(
        self, request: Request, limit: int, seconds: float | None = None
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        """Raises `ToolError` unless the server answers with success."""
        taken = {name.lower() for name in self.headers}
        headers = {**{name: it for name, it in request.headers.items() if name.lower() not in taken}, **self.headers}
        url = self._address(request)
        response, content = await fetch(
            request.method, url, headers, request.body, limit=limit, seconds=seconds, before_hop=self._refuse_if_outside
        )
        if response.status >= 300:
            said = f"HTTP {response.status} {response.reason}: {content.decode(errors='replace').strip()}"
            raise ToolError(self._secrets.hide(said)[:2000].removesuffix(": "))
        return response, content

    @cached_property
    def _secrets(self) -> Secrets:
        return Secrets(self.headers, self.query, url=str(self.url))

    def _address(self, request: Request) -> URL:
        path, _, fixed = request.path.partition("?")
        ours = {**self.url.query, **self.query}
        taken = {name.lower() for name in (*ours, *(name for name, _ in parse_qsl(fixed, keep_blank_values=True)))}
        query = [*(pair for pair in request.query if pair[0].lower() not in taken), *ours.items()]
        path = self.url.raw_path.rstrip("/") + path if path else self.url.raw_path
        whole = "&".join(filter(None, [fixed, URL().with_query(query).raw_query_string]))
        return URL(f"{self.url.with_path(path, encoded=True)}?{whole}".removesuffix("?"), encoded=True)

    def _refuse_if_outside(self, request: aiohttp.ClientRequest) -> None:
        url = URL(str(request.url))  # Parsed again, which resolves ".." in any spelling.
        below = f"{url.path}/".startswith(self.url.path.rstrip("/") + "/")
        if url.origin() != self.url.origin() or not below:
            raise ToolError("The server redirects to a place outside the API, which is not followed.")
