"""Every model call of a run passes here, to be replayed, filtered, retried, counted and logged."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from kernel_app import events as ev
from kernel_app.errors import (
    ConfigError,
    KernelAppError,
    ModelConnectionError,
    ModelContextError,
    ModelError,
    ResumeError,
    StoreError,
)
from kernel_app.log.failures import error_of, failure_of
from kernel_app.messages import Call
from kernel_app.models.fitting import cannot_fit, tokens_of
from kernel_app.models.prices import prefetch, tariff_of
from kernel_app.models.request import Model, ModelReply, ModelRequest, OnText, Question, Service, ignore
from kernel_app.run.guardrails import Lines
from kernel_app.run.place import Place
from kernel_app.run.scope import Scope
from kernel_app.run.steps import Step

_DECISIONS = ("selection", "termination")
_FIRST_WAIT = 0.25


class _Enough(KernelAppError):
    pass


@dataclass(slots=True)
class CallContext:
    service: Service
    request: ModelRequest
    reply: ModelReply | None = None
    stream: bool = False


Next = Callable[[Any], Awaitable[None]]
ModelFilter = Callable[[Any, Next], Awaitable[None]]


def filters_of(kernels: Sequence[Any]) -> list[ModelFilter]:
    """The kernels' `model_call` filters, outermost first."""
    return [each for kernel in reversed(kernels) for each in getattr(kernel, "model_call_filters", ())]


def is_filtered(kernels: Sequence[Any]) -> bool:
    """True if a filter must see each request before it leaves, and so none may be sent on a guess."""
    return bool(filters_of(kernels)) or any(kernel.prompt_rendering_filters for kernel in kernels)


def reply_in(logged: ev.ModelCalled) -> ModelReply:
    if logged.failure:
        raise error_of(logged.failure)
    used = logged.usage
    counts = used.input_tokens, used.output_tokens, used.cached_tokens, used.reasoning_tokens
    reply = ModelReply(logged.reply, logged.calls, logged.reasoning, logged.outcome == "incomplete", *counts)
    return replace(reply, parts=logged.parts) if logged.parts else reply


async def spend(scope: Scope, model: Model, request: ModelRequest, reply: ModelReply) -> ev.Usage:
    """Count what a reply used. The limits must hold on a server that reports no usage too, so that is estimated."""
    usage = ev.Usage(1, reply.input_tokens, reply.output_tokens, reply.cached_tokens, reply.reasoning_tokens)
    guessed = usage if reply.input_tokens else ev.Usage(1, tokens_of(request) * 3 // 4, len(reply.text) // 4)
    tariff = await tariff_of(model)
    cost = tariff(guessed) if tariff else None
    scope.meter.add(guessed.input_tokens + guessed.output_tokens, cost or 0)
    return usage if cost is None else replace(usage, cost=cost)


@dataclass(slots=True)
class ModelCall:
    """One step, and the attempts that it takes.

    `on_restart` is called when the text so far has come to nothing. A reply for whose pieces `is_useless` holds is
    stopped there, and counts as cut off.
    """

    place: Place
    step: Step
    question: Question
    context: Callable[[Service, ModelRequest], CallContext]
    on_text: OnText = ignore
    on_restart: Callable[[], object] = lambda: None
    is_useless: Callable[[Sequence[str]], bool] | None = None
    _attempt: ev.ModelCalled | None = None
    _pieces: list[str] = field(default_factory=list)
    _lines: Lines | None = None

    async def make(self) -> ModelReply:
        async with self.place.steps.taking(self.step):
            if isinstance(logged := self.step.outcome, ev.ModelCalled):
                return reply_in(logged)
            try:
                reply = await self._guarded(await self._through_filters())
            except BaseException as error:
                if not isinstance(error, StoreError):
                    await self._log_failure(error)
                raise
            return await self._log(reply)

    async def _through_filters(self) -> ModelReply:
        question, filters = self.question, filters_of(self.place.kernels)
        filters += [each for each in filters_of([question.kernel]) if each not in filters]
        if not filters:
            return await self._send(question.service, question.request, streamed=True)

        async def enter(rest: Sequence[ModelFilter], agreed: bool, context: CallContext) -> None:
            # Text that has been shown is past a filter's reach, so it is streamed only if each of them agrees.
            agreed, chosen = agreed and context.stream, context.stream
            try:
                if rest:
                    context.stream = False
                    await rest[0](context, partial(enter, rest[1:], agreed))
                else:
                    context.reply = await self._send(context.service, context.request, streamed=agreed)
            finally:
                context.stream = chosen

        await filters[0](context := self.context(question.service, question.request), partial(enter, filters[1:], True))
        if not isinstance(context.reply, ModelReply):
            raise TypeError("a model_call filter must call next(context) or set context.reply to a ModelReply")
        if context.reply.text != "".join(self._pieces):
            await self._restart()
            await self._hear(context.reply.text)
        return context.reply

    async def _send(self, service: Service, request: ModelRequest, *, streamed: bool) -> ModelReply:
        """Ask again after a passing failure, and go on to the model's fallbacks in an outage."""
        team = self.place.scope.team
        model, retries = team.as_model(service), 0
        fallbacks = list(model.fallback)
        while True:
            try:
                return await self._ask(service, model, request, streamed)
            except ModelError as error:
                error.agent = error.agent or self.place.agent.name
                if self._attempt:
                    self._attempt.code = error.code
                if error.retry and retries < model.max_retries:
                    await self._give_up_attempt()
                    await asyncio.sleep(_FIRST_WAIT * 2**retries * random.uniform(0.75, 1))
                    retries += 1
                elif fallbacks and is_outage(error):
                    model, retries = team.as_model(service := fallbacks.pop(0)), 0
                else:
                    raise

    async def _ask(self, service: Service, model: Model, request: ModelRequest, streamed: bool) -> ModelReply:
        scope, heard = self.place.scope, list[str]()

        async def watch(piece: str) -> None:
            heard.append(piece)
            if self.is_useless and self.is_useless(heard):
                raise _Enough

        on_text = self._hear if streamed and not self.is_useless else watch
        await self._give_up_attempt()
        if model.context and cannot_fit(tokens_of(request), model.context):
            raise too_long(model)
        await _prepare(scope, model)
        early = next(
            (it for it, sent in scope.early.items() if sent.service is service and sent.request == request), None
        )
        if early:
            del scope.early[early]
        else:
            scope.meter.start_call()
        self._attempt = attempt = self._event(model.ai_model_id, "failed")
        attempt.usage, started = ev.Usage(1), time.perf_counter()
        try:
            if early is None:
                reply = await model.complete(request, on_text)
            else:
                async with aclosing(early):
                    async for piece in early:
                        await on_text(piece)
                    reply = early.result()
        except _Enough:
            reply = ModelReply("".join(heard), incomplete=True)
        finally:
            attempt.seconds = time.perf_counter() - started
        attempt.outcome, attempt.usage = "discarded", await spend(scope, model, request, reply)
        return reply

    async def _hear(self, piece: str) -> None:
        self._pieces.append(piece)
        await (self._guardrail() or self.on_text)(piece)

    def _guardrail(self) -> Lines | None:
        """A strategy's answer is a name or a verdict, which a guardrail for prose must not change."""
        guardrail = self.place.scope.team.on_output
        if guardrail and self._lines is None and self.question.request.purpose not in _DECISIONS:
            self._lines = Lines(guardrail, self.on_text)
        return self._lines

    async def _guarded(self, reply: ModelReply) -> ModelReply:
        if not (lines := self._guardrail()):
            return reply
        text = await lines.finish(reply.text)
        return reply if text == reply.text else replace(reply, text=text)

    async def _restart(self) -> None:
        if self._pieces:
            self._pieces, self._lines = [], None
            self.on_restart()
            await self.place.interrupt()

    async def _give_up_attempt(self) -> None:
        attempt, self._attempt = self._attempt, None
        if attempt:
            await self.place.commit(attempt)
        await self._restart()

    async def _log(self, reply: ModelReply) -> ModelReply:
        event = self._attempt or self._event(self.question.service.ai_model_id, "")
        reply = self._with_unique_ids(reply)
        event.outcome, event.code = "incomplete" if reply.incomplete else "complete", None
        event.reply, event.calls, event.reasoning = reply.text, reply.calls, reply.reasoning
        if any(part.opaque for part in reply.parts):
            event.parts = reply.parts
        if event.reasoning and (guardrail := self.place.scope.team.on_output):
            event.reasoning = await Lines(guardrail).finish(event.reasoning)
        await self.place.commit(event)
        return reply

    async def _log_failure(self, error: BaseException) -> None:
        if isinstance(error, Exception) and not isinstance(error, ResumeError):
            event = self._attempt = self._attempt or self._event(self.question.service.ai_model_id, "")
            event.outcome, event.failure = "failed", failure_of(error)
        await self._give_up_attempt()

    def _event(self, model: str, outcome: str) -> ev.ModelCalled:
        return ev.ModelCalled(self.place.agent.name, self.question.request.purpose, model, outcome, step=self.step.key)

    def _with_unique_ids(self, reply: ModelReply) -> ModelReply:
        """Some servers give no ids, or the same ones in every reply."""
        taken, parts = self.place.scope.log.call_ids, list(reply.parts)
        for index, part in enumerate(parts):
            if isinstance(part, Call):
                id = part.id
                while not id or id in taken:
                    id = self.place.call_id(id + str(index))
                taken.add(id)
                parts[index] = part if id == part.id else replace(part, id=id)
        return reply if tuple(parts) == reply.parts else replace(reply, parts=tuple(parts))


async def _prepare(scope: Scope, model: Model) -> None:
    if id(model) not in scope.prepared:
        if model.needs_preparing:
            with scope.clock.paused():
                await model.prepare()
        prefetch(model)
        if scope.team.limits.cost is not None and await tariff_of(model) is None:
            raise ConfigError(
                f'limits.cost cannot hold, since the price of model "{model.ai_model_id}" is unknown. '
                "Give it one, as in price: {input: 3, output: 15}."
            )
        scope.prepared.add(id(model))


def too_long(model: Model) -> ModelContextError:
    error = ModelContextError(
        f'model "{model.ai_model_id}": the request does not fit its context of {model.context:,} tokens. Shorten it.'
    )
    error.limit = model.context
    return error


def is_outage(error: ModelError) -> bool:
    """True if the request was not at fault, so that another model or a later try may answer it."""
    return (
        error.retry
        or isinstance(error, ModelConnectionError)
        or (error.status or 0) in (408, 409, 429, *range(500, 600))
    )
