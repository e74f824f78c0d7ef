"""One server of either OpenAI protocol: its address, its credentials and its connections."""

import asyncio
import os
from base64 import b64encode
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import NamedTuple, TypeAlias
from urllib.parse import SplitResult, unquote, urlsplit
from weakref import finalize

import aiohttp
import openai
from yarl import URL

from kernel_app.concurrency import call_off_loop
from kernel_app.errors import ConfigError, ModelAuthError, ModelConnectionError
from kernel_app.models.transport import Connections, Post
from kernel_app.secrets import Secrets

ApiKey: TypeAlias = str | Callable[[], str | Awaitable[str]]

OPENAI = "https://api.openai.com/v1"
_KEY_HEADERS = {"authorization", "api-key", "x-api-key"}

_holders: set[AsyncGenerator[Connections, None]] = set()
"""Keeps connections from the garbage collector until their endpoint goes, so that they are closed without a warning."""


class _OnLoop(NamedTuple):
    connections: Connections
    holder: AsyncGenerator[Connections, None]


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
        self._headers = _with_key(given, *self._keys)
        self._timeout, self._retries = timeout, retries
        self._key_in_query = Secrets(url=self._url).hide_keys(parts.query) != parts.query
        self._query = parts.query
        self._on_loops: dict[asyncio.AbstractEventLoop, _OnLoop] = {}

    @property
    def has_key(self) -> bool:
        return bool(self._keys or self._get_key or self._key_in_query or self._given.keys() & _KEY_HEADERS)

    def hide(self, text: str) -> str:
        return Secrets(*self._keys, os.environ.get("OPENAI_API_KEY", ""), self._given, url=self._url).hide(text)

    async def post(self, path: str, content: bytes) -> aiohttp.ClientResponse:
        """Start a response. The client retries what may pass, and then raises a status as `APIStatusError`."""
        if self.address == OPENAI and not self.has_key:
            raise ModelAuthError("no key. Set OPENAI_API_KEY, or give the base URL of your own server.", code="no_key")
        headers = self._headers
        if self._get_key:
            headers = _with_key(headers, await self._token(self._get_key))
        loop = asyncio.get_running_loop()
        connections, _ = self._on_loops.get(loop) or await self._open(loop)
        try:
            response = await connections.start(Post(URL(f"{self.address}/{path}?{self._query}"), headers, content))
        except openai.APIConnectionError as error:
            # The cause may quote the address with its query.
            raise _connection_error(error.__cause__ and error.__cause__.__cause__) from None
        if response.headers.get("server") == "llama.cpp":
            self._headers = self._headers | {"connection": "close"}  # It hangs up after a stream without saying so.
        return response

    async def aclose(self) -> None:
        if held := self._on_loops.pop(asyncio.get_running_loop(), None):
            await held.holder.aclose()
            _holders.discard(held.holder)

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

    async def _open(self, loop: asyncio.AbstractEventLoop) -> _OnLoop:
        """Connections belong to an event loop, so each loop has its own."""
        holder = _hold(Connections(self.address, self._timeout, self._retries))
        _holders.add(holder)
        finalize(self, _holders.discard, holder)
        self._on_loops = {other: held for other, held in self._on_loops.items() if not other.is_closed()}
        self._on_loops[loop] = opened = _OnLoop(await anext(holder), holder)
        return opened


async def _hold(connections: Connections) -> AsyncGenerator[Connections, None]:
    """An event loop closes its generators as it ends, and so these, also for a host that never closes us."""
    async with aclosing(connections):
        yield connections


def _with_key(headers: dict[str, str], key: str = "") -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} | headers if key else headers


def _connection_error(cause: BaseException | None) -> ModelConnectionError:
    if isinstance(cause, aiohttp.SocketTimeoutError):
        return ModelConnectionError("the server did not answer in time")
    if isinstance(cause, aiohttp.ClientConnectorCertificateError):
        why = getattr(cause.certificate_error, "verify_message", "")
        fix = "For an authority of your own, set SSL_CERT_FILE."
        return ModelConnectionError(f"the server's certificate is not trusted ({why}). {fix}", code="unreachable")
    dropped = aiohttp.ServerDisconnectedError | aiohttp.ClientOSError | ConnectionResetError
    if isinstance(cause, dropped) and not isinstance(cause, aiohttp.ClientConnectorError):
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
