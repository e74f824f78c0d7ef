"""The embedded chat model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from pydantic import PrivateAttr

from kernel_app import (
    ChatService,
    ConfigError,
    ModelConnectionError,
    ModelContextError,
    ModelError,
    ModelReply,
    ModelRequest,
    OnText,
    OpenAIChatService,
    Price,
)
from kernel_app_plugins.local.constrained import ConstrainedModel
from kernel_app_plugins.local.prefixes import SavedPrefixes, fixed_part
from kernel_app_plugins.local.server import LocalServer
from kernel_app_plugins.local.transfers import without_bounce

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"
TEMPLATE = Path(__file__).with_name("smollm3.jinja")
_SETTINGS = {"temperature": 0, "max_tokens": 512}
_PATIENCE = 3600
"""Seconds. Requests queue and a long prompt takes minutes on a CPU; the run's own limit is the one that counts."""


class LocalChatService(ChatService):
    """A model that runs on this machine, with no key and no server. It is fetched once, on first use.

    `name` is `OWNER/REPO` or `OWNER/REPO/FILE.gguf` on Hugging Face, or a GGUF file's path from `base_dir`.
    `context` is how many tokens a prompt and its reply may take. `settings` go with every request.
    """

    speculative: ClassVar[bool] = False

    _server: LocalServer = PrivateAttr()
    _settings: Mapping[str, Any] = PrivateAttr()
    _connection: tuple[ConstrainedModel, SavedPrefixes] | None = PrivateAttr(None)

    def __init__(
        self,
        name: str = "",
        *,
        service_id: str = "",
        base_dir: Path = Path(),
        settings: Mapping[str, Any] | None = None,
        context: int = 8192,
    ) -> None:
        super().__init__(ai_model_id=name or DEFAULT_MODEL, service_id=service_id)
        if context < 256:
            raise ConfigError(f"the embedded model's context must be at least 256 tokens, not {context}")
        self.context, self.price = context, Price(0, 0)
        self.reads = ("text",)
        template = TEMPLATE.read_text("utf-8") if self.ai_model_id == DEFAULT_MODEL else ""
        self._server = LocalServer(self.ai_model_id, base_dir, context, template=template)
        self._settings = {**_SETTINGS, **(settings or {})}

    async def prepare(self) -> None:
        await self._connect()

    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        if any(message.images for message in request.messages):
            reason = "it reads no images. Name a model that does."
            raise ModelError(f'embedded model "{self.ai_model_id}": {reason}', code="refused", reason=reason)
        model, prefixes = await self._connect()
        try:
            return await _ask(model, prefixes, without_bounce(request), on_text)
        except ModelError as error:
            if isinstance(error, ModelConnectionError):
                error.reason = "its process ended. Is memory short?"
            elif isinstance(error, ModelContextError):
                error.limit = error.limit or self._server.job.context
                error.reason = (
                    f"the request does not fit its context of {error.limit} tokens. Shorten it, or raise that."
                )
            error.args = (f'embedded model "{self.ai_model_id}": {error.reason}',)
            raise

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        self._server.stop()
        if connection:
            await connection[0].model.aclose()

    async def _connect(self) -> tuple[ConstrainedModel, SavedPrefixes]:
        listening = await self._server.start()
        url, key = f"{listening.url}/v1", self._server.job.key
        if not self._connection or self._connection[0].model.service_url() != url:
            # The server hangs up after a stream without saying so, which would fail the next request.
            headers = {"Connection": "close"}
            model = OpenAIChatService(
                "local", url, key, settings=self._settings, headers=headers, timeout=_PATIENCE, max_retries=0
            )
            self._connection = ConstrainedModel(model, listening.renders_calls), SavedPrefixes(listening, key)
        return self._connection


async def _ask(
    model: ConstrainedModel, prefixes: SavedPrefixes, request: ModelRequest, on_text: OnText | None
) -> ModelReply:
    async with prefixes.turn() as release:

        async def show(text: str) -> None:
            release()  # The server has the request now, and `on_text` may wait for another.
            if on_text:
                await on_text(text)

        if fixed := fixed_part(request):
            await prefixes.load(model.as_sent(fixed))
        return await model.complete(request, show)
