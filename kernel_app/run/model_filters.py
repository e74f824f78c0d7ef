"""The `model_call` filters of a run's kernels, around one request."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from kernel_app.models.request import ModelReply, ModelRequest, Service


@dataclass(slots=True)
class CallContext:
    service: Service
    request: ModelRequest
    reply: ModelReply | None = None
    stream: bool = False


Next = Callable[[Any], Awaitable[None]]
ModelFilter = Callable[[Any, Next], Awaitable[None]]
Send = Callable[[Service, ModelRequest, bool], Awaitable[ModelReply]]
"""Asks the service, and streams its text if the last argument is true."""


def filters_of(kernels: Sequence[Any], own: Any = None) -> list[ModelFilter]:
    """The kernels' filters, outermost first, and then any others of the request's `own` kernel."""
    filters = [each for kernel in reversed(kernels) for each in getattr(kernel, "model_call_filters", ())]
    return filters if own is None else filters + [each for each in filters_of([own]) if each not in filters]


def is_filtered(kernels: Sequence[Any]) -> bool:
    """True if a filter must see each request before it leaves, and so none may be sent on a guess."""
    return bool(filters_of(kernels)) or any(kernel.prompt_rendering_filters for kernel in kernels)


async def through_filters(filters: Sequence[ModelFilter], context: CallContext, send: Send) -> ModelReply:
    """Text that has been shown is past a filter's reach, so it is streamed only if each of them agrees."""

    async def enter(rest: Sequence[ModelFilter], agreed: bool, context: CallContext) -> None:
        agreed, chosen = agreed and context.stream, context.stream
        try:
            if rest:
                context.stream = False
                await rest[0](context, partial(enter, rest[1:], agreed))
            else:
                context.reply = await send(context.service, context.request, agreed)
        finally:
            context.stream = chosen

    await filters[0](context, partial(enter, filters[1:], True))
    if not isinstance(context.reply, ModelReply):
        raise TypeError("a model_call filter must call next(context) or set context.reply to a ModelReply")
    return context.reply
