"""The service for OpenAI and every server that speaks one of its protocols."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, PrivateAttr

from kernel_app.models.fitting import reply_tokens_in
from kernel_app.models.http import ApiKey, Endpoint
from kernel_app.models.openai_model import Api, OpenAIModel
from kernel_app.models.request import ModelReply, ModelRequest, OnText, Price
from kernel_app.sk.service import ChatService, Connector


class OpenAIChatService(ChatService):
    """A model at OpenAI, Azure's v1 endpoint, Ollama, vLLM, llama.cpp or any other compatible server.

    `base_url` defaults to `OPENAI_BASE_URL`, or else OpenAI. For that address alone, `api_key` defaults to
    `OPENAI_API_KEY`. It may be a function, blocking or async, that gives a token for each request; `""` sends none.
    `api` is the protocol: `responses` by default at OpenAI and Azure, and `chat` elsewhere.
    `timeout` is the longest silence, in seconds. `settings` go with every request, unless that sets its own.
    `reads` lists the files that it is sent as they are: `image`, `pdf`, and `results` for those that functions return.
    """

    _model: OpenAIModel = PrivateAttr()

    def __init__(
        self,
        name: str,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        *,
        api: Api | None = None,
        service_id: str = "",
        settings: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: PositiveFloat = 120,
        max_retries: NonNegativeInt = 2,
        context: PositiveInt | None = None,
        price: Price | Mapping[str, float] | None = None,
        fallback: Sequence[Connector] = (),
        reads: Sequence[str] | None = None,
    ) -> None:
        fields: dict[str, Any] = {"max_retries": max_retries, "context": context, "price": price, "fallback": fallback}
        super().__init__(
            ai_model_id=name, service_id=service_id, reply_tokens=reply_tokens_in(settings or {}), **fields
        )
        endpoint = Endpoint(name, base_url, api_key, headers or {}, timeout, max_retries)
        self._model = OpenAIModel(name, endpoint, api, dict(settings or {}), reads)
        self.reads = self._model.reads

    def service_url(self) -> str:
        """The server's address, fit to be shown."""
        return self._model.endpoint.address

    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        return await self._model.complete(request, on_text)

    async def aclose(self) -> None:
        await self._model.endpoint.aclose()
