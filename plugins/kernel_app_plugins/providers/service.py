"""What the three services share: the address and its key, and a client for each event loop."""

from __future__ import annotations

import asyncio
import os
from abc import abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

import httpx2
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, PrivateAttr

from kernel_app import (
    ChatService,
    ConfigError,
    ModelAuthError,
    ModelError,
    ModelReply,
    ModelRequest,
    OnText,
    Price,
    Secrets,
    ThinkingHabit,
    needs_extra,
    reworded,
)
from kernel_app_plugins.credentials import web_address

if TYPE_CHECKING:
    from pydantic_ai.models import Model

NO_KEY = "no-key-needed"
"""Given to an SDK in place of no key, since it would then take one from the environment."""


class ProviderService(ChatService):
    """A model behind its vendor's SDK.

    A key from the environment goes only to the vendor's own address, or to the one that the environment names.
    `timeout` is the longest silence, in seconds. `settings` go with every request, unless that sets its own.
    """

    provider: ClassVar[str]
    """The name of the model type, of its extra, and of its module in Pydantic AI."""
    sdk: ClassVar[str]
    key_variables: ClassVar[tuple[str, ...]]
    url_variables: ClassVar[tuple[str, ...]]

    reads: tuple[str, ...] = ("text", "image", "pdf", "results")

    _url: str = PrivateAttr()
    _own_address: bool = PrivateAttr()
    _key: str = PrivateAttr()
    _secrets: Secrets = PrivateAttr()
    _timeout: float = PrivateAttr()
    _settings: dict[str, Any] = PrivateAttr()
    _habit: ThinkingHabit = PrivateAttr()
    _open: dict[asyncio.AbstractEventLoop, tuple[Model, AsyncExitStack]] = PrivateAttr(default_factory=dict)

    def __init__(
        self,
        name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        service_id: str = "",
        settings: Mapping[str, Any] | None = None,
        timeout: PositiveFloat = 120,
        max_retries: NonNegativeInt = 2,
        context: PositiveInt | None = None,
        price: Price | Mapping[str, float] | None = None,
        fallback: Sequence[Any] = (),
    ) -> None:
        fields = {"max_retries": max_retries, "context": context, "price": price, "fallback": fallback}
        self._set_up(name, base_url, api_key, settings, timeout, service_id=service_id, **fields)

    def _set_up(
        self,
        name: str,
        base_url: str | None,
        api_key: str | None,
        settings: Mapping[str, Any] | None,
        timeout: float,
        **fields: Any,
    ) -> None:
        with needs_extra(self.provider, f'a model of type "{self.provider}"'):
            import_module(self.sdk)
            import_module(f"pydantic_ai.models.{self.provider}")
        from kernel_app_plugins.providers.options import translated

        super().__init__(ai_model_id=name, **fields)
        named = _first_set(self.url_variables).rstrip("/")
        self._url = (base_url or "").strip().rstrip("/") or named or self._vendor_url()
        web_address(self._url, f'the base URL of model "{name}"')
        self._own_address = self._url == named or self._is_vendor(self._url)
        self._key = _first_set(self.key_variables) if api_key is None and self._own_address else (api_key or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ConfigError(f'the API key of model "{name}" holds a character that no key has; paste it again')
        self._settings, self._timeout = translated(settings or {}, self.provider), timeout
        self._secrets = Secrets(self._key, self._settings.get("extra_headers", {}), url=self._url)
        self._habit, self.reply_tokens = ThinkingHabit(name), self._settings.get("max_tokens")

    def service_url(self) -> str:
        """The server's address, without any key."""
        return self._secrets.hide(str(web_address(self._url, "base_url").with_user(None).with_query(None)))

    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        # What `on_text` raises is the caller's own, so it is called outside the generator that rewords errors.
        async with aclosing(self._answer(request)) as answer:
            while isinstance(item := await anext(answer), str):
                if on_text:
                    await on_text(item)
        return item

    async def aclose(self) -> None:
        if held := self._open.pop(asyncio.get_running_loop(), None):
            await held[1].aclose()

    async def _answer(self, request: ModelRequest) -> AsyncGenerator[str | ModelReply, None]:
        from kernel_app_plugins.providers.exchange import Exchange
        from kernel_app_plugins.providers.options import translated

        settings = self._settings | translated(request.settings, self.provider)
        try:
            model = await self._model()
            request = replace(request, settings=self._tuned(model, settings))
            async with aclosing(Exchange(model, request, self._signer, self._habit).run(self.max_retries)) as answer:
                async for item in answer:
                    yield item
        except ModelError as error:
            hint = ""
            if isinstance(error, ModelAuthError):
                error.code = error.code if self._key or not self._needs_key else "no_key"
                hint = f"Check the model's api_key{f' or {self.key_variables[0]}' if self._own_address else ''}."
            elif error.status == 404 or error.code == "unreachable":
                hint = "Check the model's name and the base URL."
            about = f'model "{self.ai_model_id}" at {self.service_url()}'
            raise reworded(error, about, self._secrets.hide, hint) from None

    async def _model(self) -> Model:
        """Connections belong to an event loop, so each loop has its own client."""
        loop = asyncio.get_running_loop()
        if loop not in self._open:
            if self._needs_key and not self._key and self._is_vendor(self._url):
                raise ModelAuthError("no key.", code="no_key")
            stack = AsyncExitStack()
            model = await self._connect(stack)
            self._open = {other: held for other, held in self._open.items() if not other.is_closed()}
            if self._open.setdefault(loop, (model, stack))[0] is not model:
                await stack.aclose()
        return self._open[loop][0]

    def _http_client(self, stack: AsyncExitStack) -> httpx2.AsyncClient:
        """It follows no redirect, which would take the key along."""
        timeout = httpx2.Timeout(self._timeout, connect=10)
        client = httpx2.AsyncClient(timeout=timeout, limits=httpx2.Limits(), trust_env=not self._is_loopback)
        stack.push_async_callback(client.aclose)
        return client

    @property
    def _is_loopback(self) -> bool:
        """No proxy can reach it."""
        url = web_address(self._url, "base_url")
        return url.scheme == "http" and url.host in ("127.0.0.1", "localhost", "::1")

    @property
    def _signer(self) -> str:
        """Another server that speaks the vendor's protocol is another provider."""
        return self.provider if self._is_vendor(self._url) else f"{self.provider} {self.service_url()}"

    @property
    def _needs_key(self) -> bool:
        return True

    def _is_vendor(self, url: str) -> bool:
        return web_address(url, "base_url").origin() == web_address(self._vendor_url(), "base_url")

    def _tuned(self, model: Model, settings: dict[str, Any]) -> dict[str, Any]:
        """The settings, with what this provider needs besides."""
        return settings

    @abstractmethod
    def _vendor_url(self) -> str: ...

    @abstractmethod
    async def _connect(self, stack: AsyncExitStack) -> Model:
        """Make the model on a client that does not retry, and have the stack close it."""


def _first_set(variables: Iterable[str]) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), "")
