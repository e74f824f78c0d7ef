"""Where a remote agent's requests may go, and how much may come back."""

from collections.abc import AsyncIterator, Mapping
from functools import cache

import httpx
from a2a import types as a2a
from yarl import URL

CARD = ".well-known/agent-card.json"
BINDINGS = ["JSONRPC", "HTTP+JSON"]

_certificates = cache(httpx.create_ssl_context)


class TooLargeError(Exception):
    """A response has passed the limit."""


def card_and_base(url: URL) -> tuple[URL, URL]:
    """The card's address and the agent's own, from either."""
    path = url.raw_path.rstrip("/")
    card = path if path.endswith(".json") else f"{path}/{CARD}"
    base = card.rpartition("/")[0].removesuffix("/.well-known") if card == path else url.raw_path
    return url.with_path(card, encoded=True, keep_query=True), url.with_path(base or "/", encoded=True, keep_query=True)


def pin(card: a2a.AgentCard, base: URL) -> None:
    """A card may choose a path below the given address, and no more. Many name a host that only their server knows."""
    for interface in card.supported_interfaces:
        try:
            named = URL(interface.url)
        except ValueError:
            named = base
        below = f"{named.path}/".startswith(f"{base.path.rstrip('/')}/") and not (
            ".." in named.path or "\\" in named.path
        )
        interface.url = str(base.with_path(named.raw_path, encoded=True, keep_query=True) if below else base)


def http_client(headers: Mapping[str, str], max_bytes: int) -> httpx.AsyncClient:
    """It follows no redirect. A turn has its own, so that users share no cookie."""

    async def limit(response: httpx.Response) -> None:
        if response.headers.get("content-encoding", "identity") != "identity":
            raise httpx.DecodingError("the response is compressed, though it was asked not to be")
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _Limited(response.stream, max_bytes)

    return httpx.AsyncClient(
        headers={**headers, "Accept-Encoding": "identity"},
        timeout=httpx.Timeout(None, connect=10),
        verify=_certificates(),
        event_hooks={"response": [limit]},
    )


class _Limited(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream, left: int) -> None:
        self._stream, self._left = stream, left

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._left -= len(chunk)
            if self._left < 0:
                raise TooLargeError
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
