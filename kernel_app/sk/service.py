"""The base of our own model services: a Semantic Kernel connector with one method to write."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from functools import partial
from typing import Any, ClassVar, TypeAlias

from pydantic import Field, NonNegativeInt, PositiveInt
from semantic_kernel.connectors.ai import PromptExecutionSettings
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.connectors.ai.function_calling_utils import kernel_function_metadata_to_function_call_format
from semantic_kernel.contents import ChatHistory, ChatMessageContent, StreamingChatMessageContent

from kernel_app.concurrency import Pipe
from kernel_app.messages import Message
from kernel_app.models.request import ModelReply, ModelRequest, OnText, Price, ToolSpec
from kernel_app.run.scope import TeamLike
from kernel_app.sk.contents import as_piece, described, from_contents, lasting_content, settings_of

Connector: TypeAlias = ChatCompletionClientBase


class ChatService(ChatCompletionClientBase):
    """The base class of a model service. To reach a new kind of server, subclass it and write `complete`.

    A run puts retries, fallback, limits and the log around each call. Stock Semantic Kernel agents can use it too.
    """

    SUPPORTS_FUNCTION_CALLING: ClassVar[bool] = True
    speculative: ClassVar[bool] = True
    """False for a model that serves one request at a time, where a guess would hold up the real request."""

    max_retries: NonNegativeInt = 2
    """How often a call is made again after a passing failure."""
    context: PositiveInt | None = None
    """How many tokens a request and its reply may take. If it is unset, the server's refusal tells."""
    reply_tokens: int | None = None
    """The `max_tokens` that the service's own settings send, for which room is left in the context."""
    price: Price | None = None
    """In place of the listed one."""
    reads: tuple[str, ...] = ("text", "image")
    """The kinds of file that `complete` takes: `image` in a message's `images`, and `pdf` among its `files`.

    With `results`, a function's result may have them too. Whatever else a run has comes as text.
    """
    fallback: list[Connector] = Field(default_factory=list, repr=False)
    """The services to ask, in order, when this one is down."""

    @abstractmethod
    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        """Make one model call, passing each piece of the reply's text to `on_text`. Raise `ModelError` on failure."""

    async def prepare(self) -> None:
        """Do slow one-off work, such as a download. Called before a run's first request, with its clock stopped."""

    @property
    def needs_preparing(self) -> bool:
        """True if it has a `prepare` of its own, which must finish before the first request."""
        return type(self).prepare is not ChatService.prepare

    async def aclose(self) -> None:
        """Release connections and processes. The service may be used again afterwards."""

    def _update_function_choice_settings_callback(self) -> Any:
        def offer(config: Any, settings: PromptExecutionSettings, choice: Any) -> None:
            offered = map(kernel_function_metadata_to_function_call_format, config.available_functions or ())
            settings.extension_data["tools"] = [ToolSpec(**entry["function"]) for entry in offered]
            settings.extension_data["tool_choice"] = choice.value

        return offer

    def _reset_function_choice_settings(self, settings: PromptExecutionSettings) -> None:
        settings.extension_data["tool_choice"] = "none"

    async def _inner_get_chat_message_contents(
        self, chat_history: ChatHistory, settings: PromptExecutionSettings
    ) -> list[ChatMessageContent]:
        return [self._content(await self.complete(_request(chat_history, settings)))]

    async def _inner_get_streaming_chat_message_contents(
        self, chat_history: ChatHistory, settings: PromptExecutionSettings, function_invoke_attempt: int = 0
    ) -> AsyncGenerator[list[StreamingChatMessageContent], Any]:
        pieces: Pipe[str, ModelReply] = Pipe(partial(self.complete, _request(chat_history, settings)))
        async with aclosing(pieces):
            async for piece in pieces:
                yield [as_piece(None, piece, self.ai_model_id)]
            yield [as_piece(None, "", self.ai_model_id, self._content(pieces.result()))]

    def _content(self, reply: ModelReply) -> ChatMessageContent:
        content = lasting_content(Message("assistant", parts=reply.parts))
        return described(content, self.ai_model_id, reply, reply.incomplete)


def chat_services(kernel: Any) -> dict[str, Connector]:
    return {id: service for id, service in kernel.services.items() if isinstance(service, Connector)}


def with_fallbacks(services: Iterable[Any]) -> list[Connector]:
    """Each of the services once, and then those that they fall back on."""
    found = {id(it): it for it in services}
    fallbacks = [it for service in found.values() for it in getattr(service, "fallback", ())]
    return list((found | {id(it): it for it in fallbacks}).values())


def services_of(team: TeamLike) -> list[Connector]:
    """Those of its kernels and its agents, and their fallbacks."""
    agents = team.agents.values()
    kernels = [team.kernel, *(agent.kernel for agent in agents)]
    held = [it for kernel in kernels for it in chat_services(kernel).values()]
    return with_fallbacks([*held, *filter(None, (agent.own_model() for agent in agents))])


def _request(history: ChatHistory, settings: PromptExecutionSettings) -> ModelRequest:
    values = settings_of(settings)
    tools, choice = values.pop("tools", ()), values.pop("tool_choice", "auto")
    return ModelRequest(from_contents(history.messages), tools, choice, values)
