"""Gemini, on Google's Gemini API."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar

import httpx2

from kernel_app import is_incomplete
from kernel_app_plugins.providers.service import NO_KEY, ProviderService

if TYPE_CHECKING:
    from pydantic_ai.models import Model

_closes_response: ContextVar[AsyncExitStack] = ContextVar("closes_response")


class GoogleChatService(ProviderService):
    """A Gemini model. `api_key` defaults to `GOOGLE_API_KEY` or `GEMINI_API_KEY`, `base_url` to the SDK's variable."""

    provider: ClassVar[str] = "google"
    sdk: ClassVar[str] = "google.genai"
    key_variables: ClassVar[tuple[str, ...]] = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    url_variables: ClassVar[tuple[str, ...]] = ("GOOGLE_GEMINI_BASE_URL",)

    def _vendor_url(self) -> str:
        return "https://generativelanguage.googleapis.com"

    async def _connect(self, stack: AsyncExitStack) -> Model:
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        url, http = self._url.removesuffix("/v1beta"), self._http_client(stack)
        http.event_hooks["response"].append(_hold)
        provider = GoogleProvider(api_key=self._key or NO_KEY, base_url=url, http_client=http)
        stack.callback(provider.client.close)
        models: Any = provider.client.aio.models
        models.generate_content_stream = _mended(models.generate_content_stream)
        return GoogleModel(self.ai_model_id.removeprefix("models/"), provider=provider)

    def _tuned(self, model: Model, settings: dict[str, Any]) -> dict[str, Any]:
        """The SDK would pass the timeout on as a limit for the whole reply, where ours limits a silence."""
        return settings | {"extra_headers": {"X-Server-Timeout": "3600", **settings.get("extra_headers", {})}}


def _mended(generate: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """The SDK leaves the connection of an abandoned reply open, so Gemini would go on writing it."""

    async def chunks(arguments: dict[str, Any]) -> AsyncGenerator[Any, None]:
        async with AsyncExitStack() as stack:
            _closes_response.set(stack)
            async for chunk in await stack.enter_async_context(aclosing(await generate(**arguments))):
                for candidate in chunk.candidates or ():
                    if candidate.finish_reason and candidate.finish_message:  # Pydantic AI would drop those words.
                        is_incomplete(candidate.finish_reason.value, candidate.finish_message)
                yield chunk

    async def stream(**arguments: Any) -> AsyncGenerator[Any, None]:
        return chunks(arguments)

    return stream


async def _hold(response: httpx2.Response) -> None:
    _closes_response.get().push_async_callback(response.aclose)
