"""The service for OpenAI and every server that speaks its protocol."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any

import httpx2
from pydantic import PrivateAttr

from kernel_app.errors import ModelConnectionError, ModelError
from kernel_app.models.chat_completions import ReplyReader
from kernel_app.models.http import OPENAI, Endpoint
from kernel_app.models.request import ModelReply, ModelRequest, OnText
from kernel_app.sk.service import ChatService


class OpenAIChatService(ChatService):
    """A model at OpenAI, Azure's v1 endpoint, Ollama, vLLM, llama.cpp or any other compatible server.

    `base_url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`; a server of one's own needs no key.
    `timeout` is the longest silence, in seconds. `settings` go with every request, unless that sets its own.
    """

    _endpoint: Endpoint = PrivateAttr()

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
        url = base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI
        key = (api_key or os.environ.get("OPENAI_API_KEY", "")).strip()
        self._endpoint = Endpoint(name, url, key, dict(settings or {}), dict(headers or {}), timeout, max_retries)

    def service_url(self) -> str:
        return self._endpoint.address

    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        endpoint, reader = self._endpoint, ReplyReader()
        response = await endpoint.post(request)
        try:
            async for data in (body := response.aiter_bytes()):
                for text in reader.feed(data):
                    if on_text:
                        await on_text(text)
                if reader.done:
                    await _drain(body)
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


async def _drain(body: AsyncIterator[bytes]) -> None:
    """Reading to the end frees the connection for another request. The reply is whole, so a failure is no loss."""
    with suppress(httpx2.HTTPError, TimeoutError):
        async with asyncio.timeout(1):
            async for _ in body:
                pass
