"""Every model call of a run passes here, to be replayed, filtered, counted and logged."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from semantic_kernel import Kernel
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase

from kernel_app import events as ev
from kernel_app.concurrency import stop
from kernel_app.messages import Call
from kernel_app.models.request import ModelReply, ModelRequest, OnText
from kernel_app.sk.connectors import complete
from kernel_app.sk.service import ChatService

if TYPE_CHECKING:
    from kernel_app.run.run import Run


@dataclass(frozen=True, slots=True)
class Question:
    """A request, and the service that is to answer it."""

    service: ChatCompletionClientBase
    request: ModelRequest
    kernel: Kernel | None = field(default=None, compare=False)
    """One whose `model_call` filters run too, besides those of the agent's kernel and the team's."""


@dataclass(slots=True)
class ModelCallContext:
    """What a `model_call` filter gets. It may replace `request` before `await next(context)` and `reply` after it.

    A filter that sets `reply` and does not call `next` answers in the model's place.
    """

    run: Run
    service: ChatCompletionClientBase
    request: ModelRequest
    reply: ModelReply | None = None


ModelFilter = Callable[[ModelCallContext, Callable[[ModelCallContext], Awaitable[None]]], Awaitable[None]]


async def ask(run: Run, question: Question, on_text: OnText) -> ModelReply:
    if logged := run.recall(ev.ModelCalled, question.request.purpose):
        return ModelReply(logged.reply, logged.calls, logged.reasoning, logged.outcome == "incomplete")
    event = ev.ModelCalled(run.agent.name, question.request.purpose, question.service.ai_model_id, "failed")
    started = time.perf_counter()
    try:
        reply = await _through_filters(run, question, on_text, event)
        reply = replace(reply, calls=_with_unique_ids(run, reply.calls)) if reply.calls else reply
        event.outcome = "incomplete" if reply.incomplete else "complete"
        event.reply, event.calls, event.reasoning = reply.text, reply.calls, reply.reasoning
        return reply
    finally:
        if event.usage.model_calls or event.outcome != "failed":
            event.seconds = time.perf_counter() - started
            await run.record(event)


async def _through_filters(run: Run, question: Question, on_text: OnText, event: ev.ModelCalled) -> ModelReply:
    filters = run.model_filters
    filters += [each for each in getattr(question.kernel, "model_call_filters", ()) if each not in filters]
    if not filters:
        return await _send(run, question, on_text, event)

    async def inner(context: ModelCallContext) -> None:
        # Nothing is streamed here: text that has been shown is past a guardrail's reach.
        context.reply = await _send(run, Question(context.service, context.request), ignore, event)

    stack: Callable[[ModelCallContext], Awaitable[None]] = inner
    for each in reversed(filters):
        stack = partial(_step, each, stack)
    await stack(context := ModelCallContext(run, question.service, question.request))
    if not isinstance(context.reply, ModelReply):
        raise TypeError("a model_call filter must call next(context) or set context.reply to a ModelReply")
    if context.reply.text:
        await on_text(context.reply.text)
    return context.reply


async def _step(
    each: ModelFilter, rest: Callable[[ModelCallContext], Awaitable[None]], context: ModelCallContext
) -> None:
    await each(context, rest)


async def _send(run: Run, question: Question, on_text: OnText, event: ev.ModelCalled) -> ModelReply:
    scope, service = run.scope, question.service
    if isinstance(service, ChatService) and id(service) not in scope.prepared:
        with scope.clock.paused():
            await service.prepare()
        scope.prepared.add(id(service))
    early = next((it for it in scope.early if it.question.service is service and it.question == question), None)
    if early:
        scope.early.remove(early)
    else:
        scope.meter.start_call()
    event.usage += ev.Usage(model_calls=1)
    reply = await (early.adopt(on_text) if early else complete(service, question.request, on_text))
    event.usage += ev.Usage(0, reply.input_tokens, reply.output_tokens)
    # The token limit must hold on a server that reports no usage too.
    guessed = 0 if reply.input_tokens else sum((len(it.text) for it in question.request.messages), len(reply.text)) // 4
    scope.meter.tokens += reply.input_tokens + reply.output_tokens + guessed
    return reply


async def ignore(text: str) -> None:
    """For a reply that nobody watches being written."""


def _with_unique_ids(run: Run, calls: tuple[Call, ...]) -> tuple[Call, ...]:
    """Some servers give no ids, or the same ones in every reply."""
    taken = run.scope.log.call_ids
    unique: list[Call] = []
    for call in calls:
        id = call.id
        while not id or id in taken:
            id = run.call_id(id + str(len(unique)))
        taken.add(id)
        unique.append(replace(call, id=id))
    return tuple(unique)


@dataclass(eq=False)
class EarlyCall:
    """A request sent on a guess. It is used only if the run goes on to ask the very same question."""

    run: Run
    question: Question
    _pieces: asyncio.Queue[str | None] = field(default_factory=asyncio.Queue)

    def __post_init__(self) -> None:
        self.run.scope.meter.start_call()
        self.run.scope.early.append(self)
        self._task = asyncio.create_task(complete(self.question.service, self.question.request, self._pieces.put))
        self._task.add_done_callback(lambda _: self._pieces.put_nowait(None))

    async def adopt(self, on_text: OnText) -> ModelReply:
        try:
            while (piece := await self._pieces.get()) is not None:
                await on_text(piece)
            return self._task.result()
        finally:
            await stop(self._task)

    def cancel(self) -> None:
        self._task.cancel()

    async def discard(self) -> None:
        """Cancel it and count it, unless it has been used."""
        if self not in self.run.scope.early:
            return
        self.run.scope.early.remove(self)
        await stop(self._task)
        reply = ModelReply() if self._task.cancelled() or self._task.exception() else self._task.result()
        self.run.scope.meter.tokens += reply.input_tokens + reply.output_tokens
        about = self.run.agent.name, self.question.request.purpose, self.question.service.ai_model_id
        usage = ev.Usage(1, reply.input_tokens, reply.output_tokens)
        await self.run.record(ev.ModelCalled(*about, "discarded", usage=usage))
