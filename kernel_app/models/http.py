"""One model on one OpenAI-compatible server: its connections, its errors, and what it turns out not to support."""

import asyncio
import re
from base64 import b64encode
from collections.abc import AsyncGenerator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from weakref import finalize

import httpx2
import openai
import orjson

from kernel_app.errors import ConfigError, ModelAuthError, ModelConnectionError
from kernel_app.models.chat_completions import body_of, extras_of
from kernel_app.models.failures import error_for, message_of
from kernel_app.models.request import ModelRequest

OPENAI = "https://api.openai.com/v1"
_HINTS = {401: " Check OPENAI_API_KEY or the model's api_key.", 404: " Check the model's name and the base URL."}
_TELEMETRY = (
    "Lang",
    "Package-Version",
    "OS",
    "Arch",
    "Runtime",
    "Runtime-Version",
    "Async",
    "Retry-Count",
    "Read-Timeout",
)
_UNSENT = {f"X-Stainless-{name}": openai.omit for name in _TELEMETRY}
"""The client's headers about this machine. No server needs them, and each costs CPU in three libraries."""
_REASONING = "reasoning_content"
"""Some servers demand a call's reasoning back, and others refuse it."""
_STARTS_A_TICK = 8
"""Requests begun in one pass of the event loop. A burst then neither stalls the loop nor needs a connection each."""

_holders: set[AsyncGenerator[openai.AsyncOpenAI, None]] = set()
"""Keeps clients from the garbage collector until their endpoint goes, so that they are closed without a warning."""


class _OnLoop(NamedTuple):
    client: openai.AsyncOpenAI
    starting: asyncio.Semaphore
    holder: AsyncGenerator[openai.AsyncOpenAI, None]


class Endpoint:
    def __init__(
        self,
        model: str,
        url: str,
        key: str,
        settings: dict[str, Any],
        headers: dict[str, str],
        timeout: float,
        retries: int,
    ) -> None:
        try:
            parts = urlsplit(url.strip())
            usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ConfigError(f'the base URL of model "{model}" must start with http:// or https://, then HOST[:PORT]')
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f'the API key of model "{model}" holds a character that no key has; paste it again')
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self._model, self._key, self._settings = model, key, settings
        if parts.username:
            login = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
            headers = {"Authorization": f"Basic {login}", **headers}
        self._secrets = [text for text in (key, parts.password, *headers.values()) if text]
        self._headers: dict[str, Any] = _UNSENT | headers
        self._options: openai.RequestOptions = {
            "headers": self._headers,
            "params": dict(parse_qsl(parts.query)),
            "timeout": openai.Timeout(timeout, connect=10),
            "max_retries": retries,
        }
        self._rejected: set[str] = set()
        self._clients: dict[asyncio.AbstractEventLoop, _OnLoop] = {}

    async def post(self, request: ModelRequest) -> httpx2.Response:
        """Send the request, without those of our own extras that the server rejects."""
        if not self._key and self.address == OPENAI:
            raise ModelAuthError(self.complain("no key. Set OPENAI_API_KEY, or give the base URL of your own server."))
        if self._settings:
            request = replace(request, settings={**self._settings, **request.settings})
        body = body_of(request, self._model)
        extras = {
            name: it for name, it in extras_of(request).items() if name not in body and name not in self._rejected
        }
        dropped: list[str] = []
        while True:
            if "max_tokens" in self._rejected and "max_tokens" in body:
                body["max_completion_tokens"] = body.pop("max_tokens")
            if omitted := _REASONING in self._rejected or _REASONING in dropped:
                for message in body["messages"]:
                    message.pop(_REASONING, None)
            try:
                response = await self._send(orjson.dumps(body | extras, default=dict))
            except openai.APIStatusError as error:
                said, status = message_of(error.body or error.message), error.status_code
                if status == 400 and "'max_completion_tokens' instead" in said and "max_tokens" in body:
                    self._rejected.add("max_tokens")
                elif status in (400, 422) and _REASONING in said and not omitted:
                    dropped.append(_REASONING)
                elif blamed := _blame(status, said, extras):
                    dropped.append(blamed)
                    del extras[blamed]
                else:
                    text = self.complain(f"HTTP {status}: {said}") + _HINTS.get(status, "")
                    raise error_for(status, text) from None
            else:
                # One agent's odd schema says nothing of what the server makes of others.
                self._rejected.update(name for name in dropped if not (request.schema and name == "response_format"))
                return response

    def complain(self, cause: str) -> str:
        """An error's text. Servers quote a wrong key back, so it is taken out."""
        for secret in self._secrets:
            cause = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[hidden]", cause)
        return f'model "{self._model}" at {self.address}: {cause[:500]}'

    async def aclose(self) -> None:
        if held := self._clients.pop(asyncio.get_running_loop(), None):
            await held.holder.aclose()
            _holders.discard(held.holder)

    async def _send(self, content: bytes) -> httpx2.Response:
        client, starting, _ = await self._on_this_loop()
        await starting.acquire()
        asyncio.get_running_loop().call_soon(starting.release)
        url = f"{self.address}/chat/completions"
        try:
            response = await client.post(
                url, cast_to=httpx2.Response, content=content, options=self._options, stream=True
            )
        except openai.APIConnectionError as error:
            cause = "did not answer in time" if isinstance(error.__cause__, httpx2.ReadTimeout) else "cannot be reached"
            raise ModelConnectionError(self.complain(f"the server {cause}. Is it running?")) from error
        if response.headers.get("server") == "llama.cpp":
            self._headers["Connection"] = "close"  # It hangs up after a stream without saying so.
        return response

    async def _on_this_loop(self) -> _OnLoop:
        """Connections belong to an event loop, so each loop has its own client."""
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            holder = _hold(self.address, self._key)
            _holders.add(holder)
            finalize(self, _holders.discard, holder)
            self._clients = {other: held for other, held in self._clients.items() if not other.is_closed()}
            self._clients[loop] = _OnLoop(await anext(holder), asyncio.Semaphore(_STARTS_A_TICK), holder)
        return self._clients[loop]


async def _hold(address: str, key: str) -> AsyncGenerator[openai.AsyncOpenAI, None]:
    """An event loop closes its generators as it ends, and so this client, also for a host that never closes us."""
    direct = urlsplit(address).hostname in ("127.0.0.1", "localhost", "::1")  # No proxy can reach our loopback.
    transport = openai.DefaultAioHttpClient(trust_env=not (direct and address.startswith("http:")))
    async with openai.AsyncOpenAI(base_url=address, api_key=key or "no-key-needed", http_client=transport) as client:
        yield client


def _blame(status: int, said: str, extras: Mapping[str, Any]) -> str | None:
    """The extra to try without. Servers word their refusal of a schema in many ways, so it is the default suspect."""
    named = next((name for name in extras if name in said), None)
    if status in (400, 422, 501):
        return named or ("response_format" if "response_format" in extras else None)
    return named if status == 500 else None
