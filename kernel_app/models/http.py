"""The transport under both OpenAI protocols: one server's connections and credentials, on the `openai` client."""

import asyncio
import os
from base64 import b64encode
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit
from weakref import finalize

import aiohttp
import httpx2
import openai
from openai._models import FinalRequestOptions

from kernel_app.concurrency import call_off_loop
from kernel_app.errors import ConfigError, ModelAuthError, ModelConnectionError
from kernel_app.models.request import on_retry
from kernel_app.secrets import Secrets

ApiKey: TypeAlias = str | Callable[[], str | Awaitable[str]]

OPENAI = "https://api.openai.com/v1"
_UNSENT = {"X-Stainless-Retry-Count": openai.omit, "X-Stainless-Read-Timeout": openai.omit}
_RETRY_CAUSES = {"http": "answered with an error", "connection": "did not answer", "timeout": "did not answer"}
_KEY_HEADERS = {"authorization", "api-key", "x-api-key"}
_STARTS_A_TICK = 8
"""Requests begun in one pass of the event loop. A burst then neither stalls the loop nor needs a connection each."""

_holders: set[AsyncGenerator["_Client", None]] = set()
"""Keeps clients from the garbage collector until their endpoint goes, so that they are closed without a warning."""


class _Client(openai.AsyncOpenAI):
    """An endpoint's requests differ in little but their body. Building each anew took a fifth of a turn's CPU."""

    _asked: tuple[object, FinalRequestOptions] | None = None
    _built: tuple[object, httpx2.Request] | None = None

    async def start(self, url: str, options: openai.RequestOptions, body: bytes) -> httpx2.Response:
        if self._asked is None or self._asked[0] != (url, options):
            self._asked = (url, options), FinalRequestOptions.construct(method="post", url=url, **options)
        return await self.request(httpx2.Response, self._asked[1].model_copy(update={"content": body}), stream=True)

    def _build_request(self, options: FinalRequestOptions, *, retries_taken: int = 0) -> httpx2.Request:
        same = options.url, options.headers, [(it.name, it.value) for it in self._client.cookies.jar]
        if self._built is None or self._built[0] != same:
            self._built = same, super()._build_request(options.model_copy(update={"content": b""}))
        built, body = self._built[1], cast(bytes, options.content)
        stream = httpx2.ByteStream(body)
        request = httpx2.Request("POST", built.url, headers=built.headers, stream=stream, extensions=built.extensions)
        request.headers["Content-Length"] = str(len(body))
        request.read()
        return request

    async def _sleep_for_retry(self, **retry: Any) -> None:
        """The client's own `on_retry` would slow every request down."""
        if report := on_retry.get():
            cause, tries = _RETRY_CAUSES.get(retry["reason"], "failed"), retry["max_retries"] + 1
            await report(f"The model server {cause}. Trying again ({retry['retries_taken'] + 2} of {tries})…")
        await super()._sleep_for_retry(**retry)

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """None from the environment, which are meant for one address, and none about this machine."""
        return {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": self.user_agent}


class _OnLoop(NamedTuple):
    client: _Client
    starting: asyncio.Semaphore
    holder: AsyncGenerator["_Client", None]


class Endpoint:
    """One server. The environment's key and headers go to it only if it is the environment's own address."""

    def __init__(
        self, model: str, url: str | None, key: ApiKey | None, headers: Mapping[str, str], timeout: float, retries: int
    ) -> None:
        home = os.environ.get("OPENAI_BASE_URL") or OPENAI
        self._url = url or home
        if not (parts := _parsed(self._url)):
            raise ConfigError(f'the base URL of model "{model}" must start with http:// or https://, then HOST[:PORT]')
        self.address = _address(parts)
        given = {name.lower(): value for name, value in headers.items()}
        if (other := _parsed(home)) and _address(other) == self.address:
            given = _headers_of_environment(with_key=key is None) | given
            key = os.environ.get("OPENAI_API_KEY") if key is None else key
        if parts.username:
            login = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
            given.setdefault("authorization", f"Basic {login}")
        self._model, self._given = model, given
        self._get_key = key if callable(key) else None
        self._keys = [self._checked(key)] if isinstance(key, str) and key.strip() else []
        self._headers: dict[str, Any] = _UNSENT | {"Authorization": self._authorization(*self._keys)}
        self._headers |= {name: value for name, value in given.items() if name != "authorization"}
        self._options: openai.RequestOptions = {
            "headers": self._headers,
            "params": dict(parse_qsl(parts.query)),
            "timeout": openai.Timeout(timeout, connect=10),
            "max_retries": retries,
            "security": {},  # The key is among the headers already.
        }
        secrets = Secrets(url=self._url)
        self._key_in_query = secrets if parts.query and secrets.hide_keys(parts.query) != parts.query else None
        self._clients: dict[asyncio.AbstractEventLoop, _OnLoop] = {}

    @property
    def has_key(self) -> bool:
        return bool(self._keys or self._get_key or self._key_in_query or self._given.keys() & _KEY_HEADERS)

    def hide(self, text: str) -> str:
        return Secrets(*self._keys, os.environ.get("OPENAI_API_KEY", ""), self._given, url=self._url).hide(text)

    async def post(self, path: str, content: bytes) -> httpx2.Response:
        """Start a response. The client retries what may pass, and then raises a status as `APIStatusError`."""
        if not self.has_key and self.address == OPENAI:
            raise ModelAuthError("no key. Set OPENAI_API_KEY, or give the base URL of your own server.", code="no_key")
        options = self._options
        if self._get_key:
            authorization = self._authorization(await self._token(self._get_key))
            options = {**options, "headers": self._headers | {"Authorization": authorization}}
        client, starting, _ = await self._on_this_loop()
        await starting.acquire()
        asyncio.get_running_loop().call_soon(starting.release)
        url = f"{self.address}/{path}"
        try:
            # Both libraries log each request's address.
            with self._key_in_query.hidden_in_logs("httpx2", "openai") if self._key_in_query else nullcontext():
                response = await client.start(url, options, content)
        except openai.APIConnectionError as error:
            raise _connection_error(error.__cause__) from None  # The cause may quote the address with its query.
        if response.headers.get("server") == "llama.cpp":
            self._headers = self._headers | {"connection": "close"}  # It hangs up after a stream without saying so.
            self._options = {**self._options, "headers": self._headers}
        return response

    async def aclose(self) -> None:
        if held := self._clients.pop(asyncio.get_running_loop(), None):
            await held.holder.aclose()
            _holders.discard(held.holder)

    def _authorization(self, key: str = "") -> str | openai.Omit:
        return self._given.get("authorization") or (f"Bearer {key}" if key else openai.omit)

    def _checked(self, key: str) -> str:
        if not (key.isascii() and key.strip().isprintable()):
            cause = "holds a character that no key has; paste it again"
            raise ConfigError(f'the API key of model "{self._model}" {cause}')
        return key.strip()

    async def _token(self, get_key: Callable[[], object]) -> str:
        try:
            token = await call_off_loop(get_key)
        except Exception as error:
            raise ModelAuthError(f"the api_key function failed: {error}", code="no_key") from error
        if not isinstance(token, str) or not token.strip():
            raise ModelAuthError("the api_key function must return the token as text", code="no_key")
        if (token := self._checked(token)) not in self._keys:
            self._keys = [*self._keys[-7:], token]  # A request in flight may still be answered about an earlier one.
        return token

    async def _on_this_loop(self) -> _OnLoop:
        """Connections belong to an event loop, so each loop has its own client."""
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            holder = _hold(self.address, list(self._given))
            _holders.add(holder)
            finalize(self, _holders.discard, holder)
            self._clients = {other: held for other, held in self._clients.items() if not other.is_closed()}
            self._clients[loop] = _OnLoop(await anext(holder), asyncio.Semaphore(_STARTS_A_TICK), holder)
        return self._clients[loop]


async def _hold(address: str, private: list[str]) -> AsyncGenerator["_Client", None]:
    """An event loop closes its generators as it ends, and so this client, also for a host that never closes us."""
    direct = urlsplit(address).hostname in ("127.0.0.1", "localhost", "::1")  # No proxy can reach our loopback.
    transport = openai.DefaultAioHttpClient(
        trust_env=not (direct and address.startswith("http:")),
        event_hooks={"request": [partial(_keep_at_home, httpx2.URL(address), private)] if private else []},
    )
    async with _Client(base_url=address, api_key="set for each request", http_client=transport) as client:
        yield client


async def _keep_at_home(home: httpx2.URL, private: list[str], request: httpx2.Request) -> None:
    """On a redirect httpx guards only `Authorization`, but a key may be in any header, such as Azure's `api-key`."""
    if (request.url.scheme, request.url.netloc) != (home.scheme, home.netloc):
        for name in private:
            request.headers.pop(name, None)


def _connection_error(cause: BaseException | None) -> ModelConnectionError:
    if isinstance(cause, httpx2.ReadTimeout):
        return ModelConnectionError("the server did not answer in time")
    first = cause.__cause__ if cause else None  # The transport calls every connection error a timeout.
    dropped = aiohttp.ServerDisconnectedError | aiohttp.ClientOSError | ConnectionResetError
    if isinstance(first, dropped) and not isinstance(first, aiohttp.ClientConnectorError):
        return ModelConnectionError("the server dropped the connection before it answered")
    return ModelConnectionError("the server cannot be reached. Is it running?", code="unreachable")


def _parsed(url: str) -> SplitResult | None:
    try:
        parts = urlsplit(url.strip())
        return parts if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 else None
    except ValueError:
        return None


def _address(parts: SplitResult) -> str:
    """The base URL in one spelling, without its login and query."""
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(":443" if parts.scheme == "https" else ":80")
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}"


def _headers_of_environment(*, with_key: bool) -> dict[str, str]:
    """Those that the `openai` client documents."""
    variables = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
    headers = {name: os.environ[variable] for name, variable in variables.items() if os.environ.get(variable)}
    lines = (line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines())
    headers |= {name.strip().lower(): value.strip() for name, colon, value in lines if colon}
    return {name: value for name, value in headers.items() if with_key or name != "authorization"}
