"""How the `openai` client's requests travel: on aiohttp alone, as the layers of httpx took a sixth of a turn's CPU.

The client decides what is tried again, and when, and raises the errors.
"""

from collections.abc import Awaitable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
import openai
from openai._models import FinalRequestOptions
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
_NOTHING = httpx2.ByteStream(b"")
_ERROR_BYTES = 2**20


class Post(NamedTuple):
    url: URL
    headers: Mapping[str, str]
    body: bytes


class Client(openai.AsyncOpenAI):
    """For one server, on one event loop."""

    def __init__(self, address: str, timeout: float, retries: int) -> None:
        super().__init__(
            base_url=address,
            api_key="set for each request",
            max_retries=retries,
            http_client=_Connections(URL(address), timeout),
        )
        self._options = FinalRequestOptions.construct(method="post", url="", security={}, idempotency_key="not sent")

    async def start(self, post: Post) -> aiohttp.ClientResponse:
        options = self._options.model_copy(update={"json_data": post})
        return cast(_Started, await self.request(httpx2.Response, options, stream=True)).source

    def _build_request(self, options: FinalRequestOptions, *, retries_taken: int = 0) -> httpx2.Request:
        """With none of the client's own headers, which come from the environment or tell of this machine."""
        return httpx2.Request("POST", self.base_url, stream=_NOTHING, extensions={"post": options.json_data})

    async def _sleep_for_retry(self, **retry: Any) -> None:
        """The client's own `on_retry` would slow every request down."""
        if report := on_retry.get():
            cause, tries = _RETRY_CAUSES.get(retry["reason"], "failed"), retry["max_retries"] + 1
            await report(f"The model server {cause}. Trying again ({retry['retries_taken'] + 2} of {tries})…")
        await super()._sleep_for_retry(**retry)


class _Started(httpx2.Response):
    """A success, whose headers and body are read from its `source`."""

    source: aiohttp.ClientResponse

    def raise_for_status(self) -> "_Started":
        return self


class _Connections(httpx2.AsyncClient):
    def __init__(self, home: URL, timeout: float) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport())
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

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        url, headers, body = request.extensions["post"]

        def hop(it: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> Awaitable[aiohttp.ClientResponse]:
            """A key may be in any header, such as Azure's `api-key`, so none follows a redirect to another server."""
            it.headers.update(_PUBLIC)
            if it.url is url or (it.url.scheme, it.url.raw_host, it.url.port) in self._homes:
                it.headers.update(headers)
            return send(it)

        try:
            source = await self._session.post(url, data=body, middlewares=(hop,))
        except BROKEN as error:
            raise httpx2.TransportError(type(error).__name__) from error
        if source.status >= 300:
            return await _refusal(source, request)
        response = _Started(source.status, stream=_NOTHING, request=request)
        response.source = source
        return response

    async def aclose(self) -> None:
        await self._session.close()


async def _refusal(source: aiohttp.ClientResponse, request: httpx2.Request) -> httpx2.Response:
    """Its status counts even if its body breaks off."""
    body = b""
    with suppress(*BROKEN):
        async with source:
            while len(body) < _ERROR_BYTES and (data := await source.content.readany()):
                body += data
    headers = [it for it in source.raw_headers if it[0].lower() != b"content-encoding"]
    return httpx2.Response(source.status, headers=headers, content=body, request=request)


def _proxy_for(home: URL) -> str | None:
    """The environment's, though none can reach our own loopback."""
    proxies = getproxies()
    proxy = proxies.get(home.scheme) or proxies.get("all")
    if not proxy or home.host in ("127.0.0.1", "localhost", "::1") or proxy_bypass(home.host_port_subcomponent or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
