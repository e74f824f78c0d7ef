"""Getting one reply from a model or its fallbacks, in as many attempts as it takes, each of them counted."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from kernel_app import events as ev
from kernel_app.concurrency import Pipe
from kernel_app.errors import ConfigError, KernelAppError, ModelError
from kernel_app.files import PDF, File
from kernel_app.models.failures import is_outage, too_long
from kernel_app.models.fitting import cannot_fit, tokens_of
from kernel_app.models.media import for_model, reads_in
from kernel_app.models.prices import prefetch, tariff_of
from kernel_app.models.request import Model, ModelReply, ModelRequest, OnText, Service, on_retry
from kernel_app.run.place import Place
from kernel_app.run.scope import Scope

_FIRST_WAIT = 0.25


class _Enough(KernelAppError):
    pass


@dataclass(slots=True)
class Attempts:
    """Logs each attempt but the `latest`, whose outcome is the caller's to settle.

    `restart` is called when the text so far has come to nothing. A reply for whose pieces `is_useless` holds is
    stopped there, and counts as cut off.
    """

    place: Place
    event_for: Callable[[str], ev.ModelCalled]
    on_text: OnText
    restart: Callable[[], Awaitable[None]]
    is_useless: Callable[[Sequence[str]], bool] | None
    latest: ev.ModelCalled | None = None
    has_files: bool = False

    async def send(self, service: Service, request: ModelRequest, streamed: bool) -> ModelReply:
        """Ask again after a passing failure, and go on to the model's fallbacks in an outage."""
        team = self.place.scope.team
        model, retries = team.as_model(service), 0
        fallbacks = list(model.fallback)
        while True:
            try:
                attempt = self._attempt_with_files if self.has_files else self._attempt
                return await attempt(service, model, request, streamed)
            except ModelError as error:
                error.agent = error.agent or self.place.agent.name
                if self.latest:
                    self.latest.code = error.code
                if error.retry and retries < model.max_retries:
                    await self.give_up_latest()
                    await asyncio.sleep(_FIRST_WAIT * 2**retries * random.uniform(0.75, 1))
                    retries += 1
                elif fallbacks and is_outage(error):
                    model, retries = team.as_model(service := fallbacks.pop(0)), 0
                else:
                    raise

    async def give_up_latest(self) -> None:
        latest, self.latest = self.latest, None
        if latest:
            await self.place.commit(latest)
        await self.restart()

    async def _attempt_with_files(
        self, service: Service, model: Model, request: ModelRequest, streamed: bool
    ) -> ModelReply:
        """If the server refuses a PDF, or an image that the user did not send, it gets the text or the name."""
        unsent, name = self.place.scope.log.files.unsent, model.ai_model_id
        optional = {
            (name, file.id)
            for message in request.messages
            for file in message.files
            if isinstance(file, File)
            and ("pdf" if file.media_type == PDF else "image" if message.answers else "")
            in reads_in(message, model.reads)
        }

        async def attempt(without: set[tuple[str, str]]) -> ModelReply:
            sent = await asyncio.to_thread(
                for_model, request.messages, model.reads, lambda file: (name, file.id) in without
            )
            return await self._attempt(service, model, replace(request, messages=sent), streamed)

        try:
            return await attempt(unsent)
        except ModelError as error:
            # A server that does not know the part says so with a 400 or a 500, in words of its own.
            if optional <= unsent or not (error.code in ("refused", "context_length") or error.status == 500):
                raise
            if self.latest:
                self.latest.code = error.code
        reply = await attempt(unsent | optional)
        unsent |= optional
        return reply

    async def _report(self, text: str) -> None:
        await self.place.report_progress(text, None)

    async def _attempt(self, service: Service, model: Model, request: ModelRequest, streamed: bool) -> ModelReply:
        scope, heard = self.place.scope, list[str]()

        async def watch(piece: str) -> None:
            heard.append(piece)
            if self.is_useless and self.is_useless(heard):
                raise _Enough

        on_text = self.on_text if streamed and not self.is_useless else watch
        if self.latest:
            await self.give_up_latest()
        if model.context and cannot_fit(tokens_of(request), model.context):
            raise too_long(model.ai_model_id, model.context)
        if id(model) not in scope.prepared:
            await _prepare(scope, model)
        early = _take_guess(scope, service, request) if scope.early else None
        if early is None:
            scope.meter.start_call()
        self.latest = event = self.event_for(model.ai_model_id)
        event.usage, started = ev.Usage(1), time.perf_counter()
        reporting = on_retry.set(self._report)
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
            on_retry.reset(reporting)
            event.seconds = time.perf_counter() - started
        event.outcome, event.usage = "discarded", await spend(scope, model, request, reply)
        return reply


async def spend(scope: Scope, model: Model, request: ModelRequest, reply: ModelReply) -> ev.Usage:
    """Count what a reply used. The limits must hold on a server that reports no usage too, so that is estimated."""
    counted = reply
    if not reply.input_tokens:
        counted = replace(reply, input_tokens=tokens_of(request) * 3 // 4, output_tokens=len(reply.text) // 4)
    tariff = await tariff_of(model)
    cost = tariff(counted) if tariff else None
    scope.meter.add(counted.input_tokens + counted.output_tokens, cost or 0)
    return ev.Usage(1, reply.input_tokens, reply.output_tokens, reply.cached_tokens, reply.reasoning_tokens, cost)


def _take_guess(scope: Scope, service: Service, request: ModelRequest) -> Pipe[str, ModelReply] | None:
    """The reply to this very request, if that was sent early."""
    for pipe, sent in scope.early.items():
        if sent.service is service and sent.request == request:
            del scope.early[pipe]
            return pipe
    return None


async def _prepare(scope: Scope, model: Model) -> None:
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
