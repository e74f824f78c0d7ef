"""The service that stands between a team and its real one while a recording is attached."""

from collections.abc import Awaitable, Callable
from dataclasses import fields
from typing import Any

from pydantic_core import to_jsonable_python

from kernel_app.errors import ModelContextError, ModelError
from kernel_app.files import File
from kernel_app.messages import Call, Message
from kernel_app.models.failures import is_outage
from kernel_app.models.request import ModelReply, ModelRequest, OnText, ToolSpec
from kernel_app.run.model_filters import ModelFilter
from kernel_app.run.run import ModelCallContext
from kernel_app.sk.connectors import as_service
from kernel_app.sk.service import ChatService
from kernel_app.testing.tape import Tape

_MESSAGE = ("name", "images", "files", "calls", "answers")
_KEPT = {"context", "reply_tokens", "price", "reads"}
"""What a run's requests and limits depend on, besides the replies."""
_REQUESTS_FAULT = ("context_length", "invalid_call", "refused", "filtered")


class TapedService(ChatService):
    """On replay it has no `real` service, so nothing can be prepared, downloaded or called."""

    tape: Tape
    agent: str = ""
    real: ChatService | None = None
    url: str | None = None

    def service_url(self) -> str | None:
        return self.url

    async def prepare(self) -> None:
        if self.real:
            await self.real.prepare()

    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        asked = _as_data(request)
        if self.real is None:
            saved = self.tape.answer(self.agent, asked)
            if "error" in saved:
                raise _error_in(saved["error"])
            reply = ModelReply(calls=[Call(**it) for it in saved.pop("calls", ())], **saved)
            if reply.text and on_text:
                await on_text(reply.text)
            return reply
        exchange = self.tape.begin(self.agent, asked)
        try:
            reply = await self.real.complete(request, on_text)
        except Exception as error:
            # A run acts on a refusal, so that is replayed. An outage is left out, and the attempt after it is kept.
            if isinstance(error, ModelError) and error.code in _REQUESTS_FAULT and not is_outage(error):
                exchange.reply = {"error": _set_in(error, "code", "status", "reason", "limit")}
            elif not (isinstance(error, ModelError) and is_outage(error)):
                self.tape.spoiled = True
            raise
        exchange.reply = _as_data(reply)
        return reply


def taping_filter(tape: Tape) -> ModelFilter:
    """It swaps the service and answers nothing itself, so other filters, usage and limits work as they do live."""
    services: dict[tuple[int, str], TapedService] = {}

    def taped(real: Any, agent: str, *, first: bool = True) -> TapedService:
        model = as_service(real)
        return TapedService(
            tape=tape,
            agent=agent,
            real=None if tape.replaying else model,
            ai_model_id=model.ai_model_id,
            url=model.service_url(),
            max_retries=model.max_retries,
            fallback=[taped(it, agent, first=False) for it in model.fallback if first],
            **{name: getattr(model, name) for name in _KEPT},
        )

    async def taping(context: ModelCallContext, next: Callable[[ModelCallContext], Awaitable[None]]) -> None:
        real, agent = context.service, context.run.agent.name
        if isinstance(real, TapedService) and real.tape is tape and real.agent:  # A kernel above is attached too.
            await next(context)
            return
        context.service = services.get(key := (id(real), agent)) or services.setdefault(key, taped(real, agent))
        try:
            await next(context)
        except ModelError as error:
            tape.spoiled |= is_outage(error)
            raise
        finally:
            context.service = real

    return taping


def described(service: Any) -> dict[str, Any]:
    """What stands for a team file's model on replay."""
    model = as_service(service)
    return {"ai_model_id": model.ai_model_id, **_set_in(model, *sorted(_KEPT))}


def _error_in(saved: dict[str, Any]) -> ModelError:
    error = (ModelContextError if saved["code"] == "context_length" else ModelError)(saved.get("reason", ""))
    vars(error).update(saved)
    return error


def _as_data(value: Any) -> Any:
    """What a recording keeps: the fields that are set, and no provider's opaque data."""
    match value:
        case list() | tuple():
            return [_as_data(item) for item in value]
        case Call():
            return {"id": value.id, "name": value.name, "arguments": value.arguments}
        case Message():
            thought = ["reasoning"] if value.calls else []
            return {"role": value.role, "text": value.text, **_set_in(value, *_MESSAGE, *thought)}
        case File():
            return {"name": value.name, "sha256": value.id}
        case ModelReply():
            counts = [it.name for it in fields(value) if it.name != "parts"]
            return _set_in(value, "text", "calls", "reasoning", *counts)
        case ToolSpec():
            return to_jsonable_python(value, include={"name", "description", "parameters"}, fallback=str)
        case ModelRequest():
            return _set_in(
                value, *(it.name for it in fields(value) if it.compare and getattr(value, it.name) != it.default)
            )
    return to_jsonable_python(value, fallback=str)


def _set_in(value: object, *names: str) -> dict[str, Any]:
    return {name: _as_data(field) for name in names if (field := getattr(value, name, None))}
