"""Sending a request to a model's server, on aiohttp.

When that fails, the `openai` client takes over: it decides what is tried again and when, and raises the errors.
Its layers and those of httpx would take a third of a turn's CPU, so a request that succeeds at once passes neither.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
import openai
from yarl import URL

from kernel_app.models.request import on_retry

BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)
"""What a connection that fails raises."""
_RETRY_CAUSES = {"http": "answered with an error", "connection": "did not answer", "timeout": "did not answer"}
_PUBLIC = {
    "Accept": "application/json",
    "Content-Type": "application/json",
    "User-Agent": f"AsyncOpenAI/Python {openai.__version__}",
}
_ERROR_BYTES = 2**20
_STARTS_A_TICK = 8
"""Requests begun in one pass of the event loop. A burst then neither stalls the loop nor needs a connection each."""


class Post(NamedTuple):
    url: URL
    headers: Mapping[str, str]
    body: bytes


Outcome: TypeAlias = aiohttp.ClientResponse | httpx2.Response | BaseException
"""A success, a refusal, or what broke the connection."""


class Connections:
    """Those to one server, on one event loop."""

    def __init__(self, address: str, timeout: float, retries: int) -> None:
        home, self._address, self._retries = URL(address), address, retries
        self._homes = {(home.scheme, home.raw_host, home.port)}
        if home.port == 80:
            self._homes.add(("https", home.raw_host, 443))
        certificates = httpx2.create_ssl_context() if home.scheme == "https" else True
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=1000, keepalive_timeout=5, ssl=certificates),
            timeout=aiohttp.ClientTimeout(connect=timeout, sock_connect=10, sock_read=timeout),
            cookie_jar=aiohttp.CookieJar(unsafe=True),
            proxy=_proxy_for(home),
            max_field_size=65536,
        )
        self._unanswered, self._starts = 0, asyncio.Semaphore(_STARTS_A_TICK)

    async def start(self, post: Post) -> aiohttp.ClientResponse:
        """A successful response, with its body still to come. Raises `APIStatusError` or `APIConnectionError`."""
        first = await self._send(post)
        if isinstance(first, aiohttp.ClientResponse):
            return first
        tries = _Tries(first, partial(self._send, post))
        client = openai.AsyncOpenAI(
            base_url=self._address, api_key="unused", max_retries=self._retries, http_client=tries, on_retry=_report
        )
        await client.post("", cast_to=httpx2.Response)
        return cast(aiohttp.ClientResponse, tries.latest)

    async def aclose(self) -> None:
        await self._session.close()

    async def _send(self, post: Post) -> Outcome:
        def hop(it: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> Awaitable[aiohttp.ClientResponse]:
            """A key may be in any header, such as Azure's `api-key`, so none follows a redirect to another server."""
            it.headers.update(_PUBLIC)
            if it.url is post.url or (it.url.scheme, it.url.raw_host, it.url.port) in self._homes:
                it.headers.update(post.headers)
            return send(it)

        self._unanswered += 1
        try:
            if self._unanswered > _STARTS_A_TICK:
                await self._starts.acquire()
                asyncio.get_running_loop().call_soon(self._starts.release)
            response = await self._session.post(post.url, data=post.body, middlewares=(hop,))
            return response if response.status < 300 else await _refusal(response)
        except BROKEN as error:
            return error
        finally:
            self._unanswered -= 1


class _Tries(httpx2.AsyncClient):
    """What the `openai` client sends through. Its first try is the one that has failed already."""

    def __init__(self, first: Outcome, again: Callable[[], Awaitable[Outcome]]) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport())
        self.latest, self._again, self._begun = first, again, False

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        if self._begun:
            self.latest = await self._again()
        self._begun = True
        if isinstance(self.latest, BaseException):
            raise httpx2.TransportError(type(self.latest).__name__) from self.latest
        response = self.latest if isinstance(self.latest, httpx2.Response) else httpx2.Response(200)
        response.request = request
        return response


async def _report(retry: openai.RetryEvent) -> None:
    if report := on_retry.get():
        cause = _RETRY_CAUSES.get(retry.reason, "failed")
        await report(f"The model server {cause}. Trying again ({retry.next_attempt} of {retry.max_attempts})…")


async def _refusal(source: aiohttp.ClientResponse) -> httpx2.Response:
    """Its status counts even if its body breaks off."""
    body = b""
    with suppress(*BROKEN):
        async with source:
            while len(body) < _ERROR_BYTES and (data := await source.content.readany()):
                body += data
    headers = [it for it in source.raw_headers if it[0].lower() != b"content-encoding"]
    return httpx2.Response(source.status, headers=headers, content=body)


def _proxy_for(home: URL) -> str | None:
    """The environment's, though none can reach our own loopback."""
    proxies = getproxies()
    proxy = proxies.get(home.scheme) or proxies.get("all")
    if not proxy or home.host in ("127.0.0.1", "localhost", "::1") or proxy_bypass(home.host_port_subcomponent or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
