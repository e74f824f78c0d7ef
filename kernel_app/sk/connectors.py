"""One model call on any Semantic Kernel connector."""

from collections.abc import Sequence
from typing import Any

from semantic_kernel import Kernel
from semantic_kernel.connectors.ai import FunctionChoiceBehavior
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.connectors.ai.function_call_choice_configuration import FunctionCallChoiceConfiguration
from semantic_kernel.contents import ChatHistory, ChatMessageContent, FunctionCallContent
from semantic_kernel.functions import KernelFunctionMetadata, KernelParameterMetadata

from kernel_app.errors import KernelAppError
from kernel_app.messages import Message
from kernel_app.models.alternation import alternating
from kernel_app.models.call_assembler import CallAssembler
from kernel_app.models.failures import error_for, message_of
from kernel_app.models.request import JsonSchema, ModelReply, ModelRequest, OnText, ToolSpec
from kernel_app.sk.contents import call_of, to_content
from kernel_app.sk.service import ChatService
from kernel_app.values import well_formed


async def complete(service: ChatCompletionClientBase, request: ModelRequest, on_text: OnText) -> ModelReply:
    if isinstance(service, ChatService):
        return await service.complete(request, on_text)
    reply = _Reply()
    try:
        history = ChatHistory(messages=stock_contents(request.messages))
        settings = service.instantiate_prompt_execution_settings(**request.settings)
        if request.tools:
            offer = {"type_": request.tool_choice, "maximum_auto_invoke_attempts": 0, "tools": request.tools}
            settings.function_choice_behavior = _Offer.model_validate(offer)
        try:
            async for parts in service.get_streaming_chat_message_contents(history, settings, kernel=Kernel()):
                await reply.add(parts, on_text)
        except NotImplementedError:
            await reply.add(await service.get_chat_message_contents(history, settings, kernel=Kernel()), on_text)
    except KernelAppError:
        raise
    except Exception as error:
        cause = error.__cause__ or error
        status = getattr(cause, "status_code", None)
        said = "the key was refused" if status in (401, 403) else message_of(cause)[:500] or type(cause).__name__
        raise error_for(status, f'model "{service.ai_model_id}": {said}') from error
    return reply.finish()


def parameters_of(schema: JsonSchema) -> list[KernelParameterMetadata]:
    """A schema's properties as Semantic Kernel's parameters, whose names are otherwise too restricted."""
    return [
        KernelParameterMetadata.model_construct(
            name=name,
            description=field.get("description") if isinstance(field, dict) else None,
            schema_data=field,
            is_required=name in schema.get("required", ()),
        )
        for name, field in schema.get("properties", {}).items()
    ]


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


def stock_contents(messages: Sequence[Message]) -> list[ChatMessageContent]:
    """A request's messages for stock code to send."""
    return [_content(message) for message in alternating(messages)]


def _content(message: Message) -> ChatMessageContent:
    content = to_content(message)
    content.name = None  # Servers restrict it, and peers are already named in the text.
    return content


class _Reply:
    def __init__(self) -> None:
        self._text: list[str] = []
        self._calls = CallAssembler()
        self._finish: Any = None
        self._usage: Any = None

    async def add(self, parts: Sequence[ChatMessageContent], on_text: OnText) -> None:
        for part in parts[:1]:
            if text := well_formed(part.content):
                self._text.append(text)
                await on_text(text)
            for item in part.items:
                if isinstance(item, FunctionCallContent):
                    self._calls.add(item.index, item.id, item.name, call_of(item).arguments)
            self._finish = part.finish_reason or self._finish
            self._usage = part.metadata.get("usage") or self._usage

    def finish(self) -> ModelReply:
        return ModelReply(
            "".join(self._text),
            self._calls.calls(),
            incomplete=self._finish in ("length", "content_filter"),
            input_tokens=getattr(self._usage, "prompt_tokens", 0) or 0,
            output_tokens=getattr(self._usage, "completion_tokens", 0) or 0,
        )
