"""The service for OpenAI and every server that speaks its protocol."""

import asyncio
import os
import re
from base64 import b64encode
from collections.abc import AsyncGenerator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit
from weakref import finalize

import httpx2
import openai
import orjson
from pydantic import PrivateAttr

from kernel_app.errors import ConfigError, ModelAuthError, ModelConnectionError, ModelError, ModelRateLimitError
from kernel_app.models.openai_wire import ReplyReader, body_of, extras_of, message_of
from kernel_app.models.request import ModelReply, ModelRequest, OnText
from kernel_app.models.service import ChatService

_OPENAI = "https://api.openai.com/v1"
_NO_KEY = "no-key-needed"
_ERRORS: Mapping[int, type[ModelError]] = {401: ModelAuthError, 403: ModelAuthError, 429: ModelRateLimitError}
_HINTS = {401: " Check OPENAI_API_KEY or the model's api_key.", 404: " Check the model's name and the base URL."}


class OpenAIChatService(ChatService):
    """A model at OpenAI, Azure's v1 endpoint, Ollama, vLLM, llama.cpp or any other compatible server.

    `base_url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`; a server of one's own needs no key.
    `timeout` is the longest silence, in seconds. `settings` go with every request, unless that sets its own.
    """

    _endpoint: "_Endpoint" = PrivateAttr()

    def __init__(
        self,
        name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        service_id: str = "",
        settings: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 120,
        max_retries: int = 2,
    ) -> None:
        super().__init__(ai_model_id=name, service_id=service_id)
        url = base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI
        if not re.match(r"https?://[^/\s]", url):
            raise ConfigError(f'the base URL of model "{name}" must start with http:// or https://')
        key = (api_key or os.environ.get("OPENAI_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f'the API key of model "{name}" holds a character that no key has; paste it again')
        options = {
            "timeout": openai.Timeout(timeout, connect=10),
            "max_retries": max_retries,
            "default_headers": headers,
        }
        self._endpoint = _Endpoint(name, url, key, settings or {}, options)

    def service_url(self) -> str:
        return self._endpoint.address

    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        endpoint, reader = self._endpoint, ReplyReader()
        response = await endpoint.post(request)
        try:
            async for data in response.aiter_bytes():
                for text in reader.feed(data):
                    if on_text:
                        await on_text(text)
            for text in reader.end():
                if on_text:
                    await on_text(text)
            return reader.reply()
        except httpx2.HTTPError as error:
            cause = "went silent" if isinstance(error, httpx2.TimeoutException) else "dropped the connection"
            raise ModelConnectionError(endpoint.complain(f"the server {cause} in mid-reply")) from error
        except ModelError as error:
            raise ModelError(endpoint.complain(str(error))) from None
        finally:
            await response.aclose()

    async def aclose(self) -> None:
        await self._endpoint.aclose()


_holders: set[AsyncGenerator[openai.AsyncOpenAI, None]] = set()
"""Keeps clients from the garbage collector until their service goes, so that they are closed without a warning."""


class _Endpoint:
    """One model on one server: its connections, and what the server has turned out not to support."""

    def __init__(self, model: str, url: str, key: str, settings: Mapping[str, Any], options: dict[str, Any]) -> None:
        parts = urlsplit(url)
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self._model, self._key, self._settings = model, key, settings
        if parts.username:
            login = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
            options["default_headers"] = {"Authorization": f"Basic {login}", **(options["default_headers"] or {})}
        self._options = {
            "base_url": self.address,
            "default_query": dict(parse_qsl(parts.query)),
            "api_key": key or _NO_KEY,
            **options,
        }
        self._secrets = [text for text in (key, parts.password, *(options["default_headers"] or {}).values()) if text]
        self._rejected: set[str] = set()
        self._clients: dict[asyncio.AbstractEventLoop, tuple[openai.AsyncOpenAI, AsyncGenerator[Any, None]]] = {}

    async def post(self, request: ModelRequest) -> httpx2.Response:
        """Send the request, without those of our own extras that the server rejects."""
        if not self._key and self.address == _OPENAI:
            raise ModelAuthError(self.complain("no key. Set OPENAI_API_KEY, or give the base URL of your own server."))
        client = await self._client()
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
            try:
                content = orjson.dumps(body | extras, default=dict)
                response = await client.post("/chat/completions", cast_to=httpx2.Response, content=content, stream=True)
            except openai.APIStatusError as error:
                said, status = message_of(error.body or error.message), error.status_code
                if status == 400 and "'max_completion_tokens' instead" in said and "max_tokens" in body:
                    self._rejected.add("max_tokens")
                elif blamed := _blame(status, said, extras):
                    dropped.append(blamed)
                    del extras[blamed]
                else:
                    text = self.complain(f"HTTP {status}: {said}") + _HINTS.get(status, "")
                    raise _ERRORS.get(status, ModelError)(text, status) from None
            except openai.APIConnectionError as error:
                cause = (
                    "did not answer in time" if isinstance(error.__cause__, httpx2.ReadTimeout) else "cannot be reached"
                )
                raise ModelConnectionError(self.complain(f"the server {cause}. Is it running?")) from error
            else:
                self._rejected.update(dropped)
                return response

    def complain(self, cause: str) -> str:
        """An error's text. Servers quote a wrong key back, so it is taken out."""
        for secret in self._secrets:
            cause = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[hidden]", cause)
        return f'model "{self._model}" at {self.address}: {cause[:500]}'

    async def aclose(self) -> None:
        if held := self._clients.pop(asyncio.get_running_loop(), None):
            await held[1].aclose()
            _holders.discard(held[1])

    async def _client(self) -> openai.AsyncOpenAI:
        """Connections belong to an event loop, so each loop has its own client."""
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            holder = _hold(self._options)
            _holders.add(holder)
            finalize(self, _holders.discard, holder)
            self._clients = {other: held for other, held in self._clients.items() if not other.is_closed()}
            self._clients[loop] = await anext(holder), holder
        return self._clients[loop][0]


async def _hold(options: dict[str, Any]) -> AsyncGenerator[openai.AsyncOpenAI, None]:
    """An event loop closes its generators as it ends, and so this client, also for a host that never closes us."""
    direct = options["base_url"].startswith("http://127.0.0.1:")  # No proxy can reach this machine's loopback.
    async with openai.AsyncOpenAI(**options, http_client=openai.DefaultAioHttpClient(trust_env=not direct)) as client:
        yield client


def _blame(status: int, said: str, extras: Mapping[str, Any]) -> str | None:
    """The extra to try without. Servers word their refusal of a schema in many ways, so it is the default suspect."""
    named = next((name for name in extras if name in said), None)
    if status in (400, 422, 501):
        return named or ("response_format" if "response_format" in extras else None)
    return named if status == 500 else None
