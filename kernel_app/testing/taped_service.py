"""The service that stands between a team and its real one while a recording is attached."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import TypeAdapter
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase

from kernel_app.models.connectors import complete
from kernel_app.models.request import ModelReply, ModelRequest, OnText
from kernel_app.models.service import ChatService
from kernel_app.runs.model_calls import ModelCallContext, ModelFilter, ignore
from kernel_app.testing.tape import Tape

_REQUEST, _REPLY = TypeAdapter(ModelRequest), TypeAdapter(ModelReply)


class TapedService(ChatService):
    """On replay it has no `real` service, so nothing can be prepared, downloaded or called."""

    tape: Tape
    agent: str = ""
    real: ChatCompletionClientBase | None = None

    async def prepare(self) -> None:
        if isinstance(self.real, ChatService):
            await self.real.prepare()

    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        asked = _as_data(_REQUEST, request)
        if self.real is None:
            reply = _REPLY.validate_python(self.tape.answer(self.agent, asked))
            if reply.text and on_text:
                await on_text(reply.text)
            return reply
        exchange = self.tape.begin(self.agent, asked)
        try:
            reply = await complete(self.real, request, on_text or ignore)
        except Exception:
            self.tape.spoiled = True
            raise
        exchange.reply = _as_data(_REPLY, reply)
        return reply


def taping_filter(tape: Tape) -> ModelFilter:
    """It swaps the service and answers nothing itself, so other filters, usage and limits work as they do live."""
    services: dict[tuple[int, str], TapedService] = {}

    async def taping(context: ModelCallContext, next: Callable[[ModelCallContext], Awaitable[None]]) -> None:
        real, agent = context.service, context.run.agent.name
        taped = TapedService(
            ai_model_id=real.ai_model_id, tape=tape, agent=agent, real=None if tape.replaying else real
        )
        context.service = services.setdefault((id(real), agent), taped)
        try:
            await next(context)
        finally:
            context.service = real

    return taping


def _as_data(adapter: TypeAdapter[Any], value: object) -> dict[str, Any]:
    data: dict[str, Any] = adapter.dump_python(value, mode="json", exclude_defaults=True, fallback=str, warnings=False)
    return data
