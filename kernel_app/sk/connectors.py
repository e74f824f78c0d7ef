"""Any Semantic Kernel connector as one of our services."""

from base64 import b64decode
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any

import orjson
from pydantic import Field, PrivateAttr
from semantic_kernel import Kernel
from semantic_kernel.connectors.ai import FunctionChoiceBehavior, PromptExecutionSettings
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.connectors.ai.function_call_choice_configuration import FunctionCallChoiceConfiguration
from semantic_kernel.contents import AuthorRole, ChatHistory, ChatMessageContent, FunctionCallContent
from semantic_kernel.functions import KernelFunctionMetadata

from kernel_app.errors import KernelAppError, ModelError
from kernel_app.messages import Message
from kernel_app.models.alternation import alternating
from kernel_app.models.chat_completions import Reader, messages_of
from kernel_app.models.dialect import Dialect, Quirk, quirks_by_name, suspects
from kernel_app.models.failures import reworded
from kernel_app.models.fitting import reply_tokens_in
from kernel_app.models.request import ModelReply, ModelRequest, OnText, ToolSpec
from kernel_app.models.think_tags import ThinkingHabit
from kernel_app.secrets import Secrets
from kernel_app.sk import connector_kinds as kinds
from kernel_app.sk.contents import call_of, to_content
from kernel_app.sk.service import ChatService
from kernel_app.tools.tool import parameters_of
from kernel_app.values import digest, well_formed

_KEY_PLACES = ("client.api_key", "async_client.api_key", "service_settings.api_key")
_BOOKKEEPING = {*PromptExecutionSettings.model_fields, "ai_model_id", "messages", "stream", "tools", "tool_choice"}


def as_service(connector: ChatCompletionClientBase) -> ChatService:
    """The connector behind our one interface. Keep the result, which remembers what the server refuses."""
    return connector if isinstance(connector, ChatService) else ConnectorService(connector)


class ConnectorService(ChatService):
    """A Semantic Kernel connector. `settings` go with every request, unless that sets its own."""

    connector: ChatCompletionClientBase
    settings: dict[str, Any] = Field(default_factory=dict)
    _kind: kinds.Kind = PrivateAttr()
    _dialect: Dialect = PrivateAttr()
    _habit: ThinkingHabit = PrivateAttr()

    def __init__(
        self, connector: ChatCompletionClientBase, settings: Mapping[str, Any] | None = None, max_retries: int = 2
    ) -> None:
        name = connector.ai_model_id
        fields: dict[str, Any] = {"connector": connector, "settings": settings or {}}
        fields["reply_tokens"] = reply_tokens_in(settings or {})
        super().__init__(ai_model_id=name, service_id=connector.service_id, max_retries=max_retries, **fields)
        self._kind, self._habit = kinds.kind_of(connector), ThinkingHabit(name)
        self.reads = self._kind.reads
        provider = f"sk:{digest(f'{self._kind.class_name} {self.service_url()} {name}')}"
        self._dialect = Dialect(name, provider, self._kind.quirks | quirks_by_name(name))
        self._translated(self.settings)  # A wrong key is refused when the team is loaded.

    def service_url(self) -> str | None:
        return self.connector.service_url()

    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        # What `on_text` raises is the caller's own, so it is called outside the generator that rewords errors.
        async with aclosing(self._answer(request)) as answer:
            while isinstance(item := await anext(answer), str):
                if on_text:
                    await on_text(item)
        return item

    async def _answer(self, request: ModelRequest) -> AsyncGenerator[str | ModelReply, None]:
        """Send the request, and again with one more quirk for as long as a refusal points to one."""
        dialect = self._dialect
        while True:
            reader = Reader(request, dialect, self._habit)
            try:
                async with aclosing(self._chunks(request, dialect)) as chunks:
                    async for chunk in chunks:
                        for text in reader.feed(b"data: %b\n" % orjson.dumps(chunk, default=str)):
                            yield text
                        if reader.failed:
                            break
                for text in reader.end():
                    yield text
                reply = reader.reply()
                break
            except ModelError as error:
                found = suspects(error.status, error.reason) if error.code == "refused" else ()
                others = (replace(dialect, quirks=dialect.quirks | {quirk}) for quirk in found)
                sent = _wire(request, dialect)
                if not (other := next((it for it in others if _wire(request, it) != sent), None)):
                    raise self._explained(error) from error.__cause__
                dialect = other
        self._dialect = replace(dialect, quirks=dialect.quirks - {Quirk.STALE_REASONING})
        yield reply

    async def _chunks(self, request: ModelRequest, dialect: Dialect) -> AsyncGenerator[dict[str, Any], None]:
        """The connector's reply as chunks of chat completions."""
        kind, begun, ending = self._kind, False, "stop"
        try:
            async with aclosing(self._contents(request, dialect)) as contents:
                async for content, streamed in contents:
                    begun, chunk = True, _chunk(content, request.tools)
                    choice = chunk["choices"][0]
                    if kind.own_type and streamed and content.inner_content is not None:
                        ending = ""  # These connectors' providers always say why a reply ended.
                        chunk["usage"] = kind.restore(choice, content.inner_content) or chunk["usage"]
                    ending = "" if choice["finish_reason"] else ending
                    yield chunk
        except KernelAppError:
            raise
        except Exception as error:
            if not (ending := kind.lost_ending(error.__cause__ or error)):
                failure = kinds.failure_of(error, kind, begun=begun)
                raise failure from (None if failure.status else error)  # A server may quote the key.
        yield {"choices": [{"finish_reason": ending or None}]}

    async def _contents(
        self, request: ModelRequest, dialect: Dialect
    ) -> AsyncGenerator[tuple[ChatMessageContent, bool], None]:
        connector = self.connector
        history = ChatHistory(messages=_history(request, dialect, self._kind))
        given = self._translated(self.settings) | self._translated(request.settings)
        settings = connector.instantiate_prompt_execution_settings(**given)
        if request.tools:
            offer = {"type_": dialect.tool_choice(request.tool_choice), "tools": request.tools}
            settings.function_choice_behavior = _Offer.model_validate(offer | {"maximum_auto_invoke_attempts": 0})
        try:
            stream = connector.get_streaming_chat_message_contents(history, settings, kernel=Kernel())
            async with aclosing(stream):
                async for contents in stream:
                    for content in contents[:1]:
                        yield content, True
        except NotImplementedError:
            for whole in (await connector.get_chat_message_contents(history, settings, kernel=Kernel()))[:1]:
                yield whole, False

    def _translated(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        fields = self.connector.get_prompt_execution_settings_class().model_fields
        return self._kind.settings(settings, [it for it in fields if it not in _BOOKKEEPING]) if settings else {}

    def _explained(self, error: ModelError) -> ModelError:
        keys = []
        for place in _KEY_PLACES:
            with suppress(AttributeError):
                key = attrgetter(place)(self.connector)
                keys.append(key if isinstance(key, str) else key.get_secret_value())
        if error.status in (401, 403):
            error.reason = "the key was refused"  # The server may quote it, and we cannot find every connector's.
        own, others = Secrets(*keys, url=self.service_url() or ""), Secrets.from_environment()
        return reworded(error, f'model "{self.ai_model_id}"', lambda text: others.hide(own.hide(text)))


def _wire(request: ModelRequest, dialect: Dialect) -> tuple[list[dict[str, Any]], str]:
    """The messages in the form of chat completions, with their ids and signatures settled, and the tool choice."""
    return messages_of(request, dialect), dialect.tool_choice(request.tool_choice)


class _Verbatim(ChatMessageContent):
    """OpenAI's connector sends what `to_dict` gives, and the stock one leaves out reasoning and signatures."""

    wire: dict[str, Any] = Field(exclude=True)

    def to_dict(self, role_key: str = "role", content_key: str = "content") -> dict[str, Any]:
        return dict(self.wire)


def _history(request: ModelRequest, dialect: Dialect, kind: kinds.Kind) -> list[ChatMessageContent]:
    if not kind.own_type:
        return sk_contents(request.messages)
    history: list[ChatMessageContent] = []
    for message, wire in zip(alternating(request.messages), _wire(request, dialect)[0], strict=True):
        content = _content(message)
        if isinstance(kind, kinds.OpenAI):
            history.append(_Verbatim.model_construct(role=content.role, items=content.items, wire=wire))
            continue
        if message.images and isinstance(kind, kinds.Anthropic):
            raise ModelError(f"{kind.class_name} cannot carry images. {kind.advice}", code="refused")
        calls = [item for item in content.items if isinstance(item, FunctionCallContent)]
        for call, sent in zip(calls, wire.get("tool_calls", ()), strict=True):
            _settle(call, sent, kind, first=call is calls[0])
        if message.answers:
            content.items[0].id = wire["tool_call_id"]  # type: ignore[union-attr]
        # Bedrock wants all of a reply's results in one message, and its connector does not join them.
        if message.answers and isinstance(kind, kinds.Bedrock) and history[-1].role == AuthorRole.TOOL:
            history[-1].items += content.items
        else:
            history.append(content)
    return history


def _settle(call: FunctionCallContent, sent: Mapping[str, Any], kind: kinds.Kind, *, first: bool) -> None:
    """Give an earlier call the id, the arguments and the signature that this provider takes."""
    try:
        arguments = orjson.loads(sent["function"]["arguments"])
    except ValueError:
        arguments = {}
    call.id, call.arguments = sent["id"], arguments if isinstance(arguments, dict) else {}
    if isinstance(kind, kinds.Ollama):
        call.function_name = call.name or ""  # The connector would leave the plugin out, and the model copy that.
    elif isinstance(kind, kinds.Google):
        call.name = (call.name or "").replace("-", "__", 1)  # As the connector names the function and the result.
        placeholder = b"skip_thought_signature_validator" if first else b""
        call.metadata["thought_signature"] = b64decode(sent.get("thought_signature", "")) or placeholder


def _chunk(content: ChatMessageContent, tools: Sequence[ToolSpec]) -> dict[str, Any]:
    calls = []
    for item in content.items:
        if isinstance(item, FunctionCallContent):
            # Google's connector takes `__` for its own mark between a plugin and a function.
            alike = (it.name for it in tools if it.name.replace("__", "-") == item.name)
            name = item.name if any(it.name == item.name for it in tools) else next(alike, item.name)
            arguments = "{}" if item.arguments == {} else call_of(item).arguments
            calls.append({"index": item.index, "id": item.id, "function": {"name": name, "arguments": arguments}})
    usage = content.metadata.get("usage")
    choice = {"delta": {"content": well_formed(content.content), "tool_calls": calls}}
    return {
        "choices": [choice | {"finish_reason": content.finish_reason}],
        "usage": usage if isinstance(usage, dict) else usage and orjson.loads(orjson.dumps(usage, default=vars)),
    }


class _Offer(FunctionChoiceBehavior):
    """Has the connector describe our tools in its own way, and leave the calling to us."""

    tools: Sequence[Any] = ()

    def get_config(self, kernel: Kernel) -> FunctionCallChoiceConfiguration:
        return FunctionCallChoiceConfiguration(available_functions=[_metadata(tool) for tool in self.tools])


def _metadata(tool: ToolSpec) -> KernelFunctionMetadata:
    plugin, _, name = tool.name.partition("-") if "-" in tool.name else ("", "", tool.name)
    return KernelFunctionMetadata.model_construct(
        name=name,
        plugin_name=plugin or None,
        description=tool.description,
        parameters=parameters_of(tool.parameters),
        is_prompt=False,
    )


def sk_contents(messages: Sequence[Message]) -> list[ChatMessageContent]:
    """A request's messages for stock code to send."""
    return [_content(message) for message in alternating(messages)]


def _content(message: Message) -> ChatMessageContent:
    content = to_content(message)
    content.name = None  # Servers restrict it, and peers are already named in the text.
    return content
