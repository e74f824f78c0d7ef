"""Sending a request to an API, with the host's credentials, and nowhere else."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import aiohttp
import httpx
from yarl import URL

from kernel_app import Secrets, ToolError
from kernel_app_plugins.openapi.operation import JSON
from kernel_app_plugins.openapi.request import Request

MAX_RESPONSE_BYTES = 5_000_000

_certificates = cache(httpx.create_ssl_context)


@dataclass(frozen=True, slots=True)
class Server:
    """An address, and what goes with every request to it. Uses aiohttp, since httpx logs each address in full."""

    url: URL = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    query: Mapping[str, str] = field(repr=False)

    async def call(self, request: Request) -> Any:
        """The answer, as JSON data or text."""
        response, content = await self.send(request, MAX_RESPONSE_BYTES)
        status = f"HTTP {response.status} {response.reason or ''}".strip()
        if not content:
            return status
        try:
            text = self._secrets.hide_keys(content.decode(response.charset or "utf-8-sig"))
        except (UnicodeError, LookupError):
            return f"{status}: [{len(content):,} bytes of {response.content_type}, which cannot be shown]"
        with suppress(ValueError, RecursionError):
            return json.loads(text) if JSON.fullmatch(response.content_type) else text
        return text

    async def send(self, request: Request, limit: int) -> tuple[aiohttp.ClientResponse, bytes]:
        """Raises `ToolError` unless the server answers with success."""
        try:
            response, content = await self._exchange(request, limit)
        except aiohttp.ClientConnectorError as error:
            raise ToolError(f"Could not connect to {self.url.origin()} ({type(error.os_error).__name__}).") from None
        except aiohttp.ClientError as error:  # Its text may hold the address, keys and all.
            raise ToolError(f"No proper answer came ({type(error).__name__}); it may still take effect.") from None
        if response.status >= 300:
            said = f"HTTP {response.status} {response.reason}: {content.decode(errors='replace').strip()}"
            raise ToolError(self._secrets.hide(said)[:2000].removesuffix(": "))
        return response, content

    @property
    def _secrets(self) -> Secrets:
        return Secrets(self.headers, self.query, url=str(self.url))

    async def _exchange(self, request: Request, limit: int) -> tuple[aiohttp.ClientResponse, bytes]:
        ours = {**self.url.query, **self.query}
        taken = {name.lower() for name in ours}
        query = [*(pair for pair in request.query if pair[0].lower() not in taken), *ours.items()]
        path = self.url.raw_path.rstrip("/") + request.path if request.path else self.url.raw_path
        url = self.url.with_path(path, encoded=True).with_query(query)
        # A session for each call shares no cookie between users, and belongs to no event loop.
        async with (
            aiohttp.ClientSession(
                headers=request.headers, trust_env=True, middlewares=[self._stay], timeout=aiohttp.ClientTimeout()
            ) as session,
            session.request(
                request.method, url, headers=self.headers, data=request.body, ssl=_certificates()
            ) as response,
        ):
            content = bytearray()
            async for chunk in response.content.iter_chunked(65536):
                content += chunk
                if len(content) > limit:
                    raise ToolError(f"The answer is larger than the limit of {limit:,} bytes.")
            return response, bytes(content)

    async def _stay(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """Runs before each hop of a redirect too."""
        below = f"{request.url.path}/".startswith(self.url.path.rstrip("/") + "/")
        if request.url.origin() != self.url.origin() or not below:
            raise ToolError("The server redirects to a place outside the API, which is not followed.")
        return await send(request)
