"""Claude, on Anthropic's Messages API."""

from __future__ import annotations

import os
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, ClassVar

from kernel_app_plugins.providers.service import NO_KEY, ProviderService

if TYPE_CHECKING:
    from pydantic_ai.models import Model

_EFFORTS: dict[object, str] = {False: "low", "minimal": "low"}
"""Levels of thinking for which Claude has no effort of the same name."""


class AnthropicChatService(ProviderService):
    """A model at Anthropic. `api_key` and `base_url` default to `ANTHROPIC_API_KEY` and `ANTHROPIC_BASE_URL`."""

    provider: ClassVar[str] = "anthropic"
    sdk: ClassVar[str] = "anthropic"
    key_variables: ClassVar[tuple[str, ...]] = ("ANTHROPIC_API_KEY",)
    url_variables: ClassVar[tuple[str, ...]] = ("ANTHROPIC_BASE_URL",)

    def _vendor_url(self) -> str:
        return "https://api.anthropic.com"

    async def _connect(self, stack: AsyncExitStack) -> Model:
        from anthropic import AsyncAnthropic, omit
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        # The SDK adds these headers by itself, and they often hold a gateway's key.
        lines = () if self._own_address else os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines()
        headers: dict[str, Any] = {line.partition(":")[0].strip(): omit for line in lines}
        if not self._is_vendor(self._url):
            headers["X-Api-Key"] = self._key or NO_KEY  # Gateways may not read the `Authorization` that the SDK sends.
        client = AsyncAnthropic(
            api_key=self._key or NO_KEY,
            base_url=self._url.removesuffix("/v1"),
            default_headers=headers,
            http_client=self._http_client(stack),
            max_retries=0,
        )
        return AnthropicModel(self.ai_model_id, provider=AnthropicProvider(anthropic_client=client))

    def _tuned(self, model: Model, settings: dict[str, Any]) -> dict[str, Any]:
        """The newest models refuse an earlier thought once the instructions, the functions or the history differ.

        State, transfers and summaries change those as a matter of course, so the server is told to drop such a thought.
        """
        thinking = settings.get("anthropic_thinking", {"type": "adaptive"})
        is_off = settings.get("thinking") is False and not model.profile.get("thinking_always_enabled")
        if is_off or thinking.get("type") != "adaptive" or not model.profile.get("anthropic_binds_thinking_blocks"):
            return settings
        tuned = {"anthropic_thinking": {"block_binding": {"prefix_mismatch_behavior": "drop_block"}, **thinking}}
        level = settings.get("thinking")
        effort = {"anthropic_effort": _EFFORTS.get(level, level)} if level not in (None, True) else {}
        return effort | {name: it for name, it in settings.items() if name != "thinking"} | tuned
