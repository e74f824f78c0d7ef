"""The kernels and services that stock code is handed, whose model calls are the run's: limited, filtered and logged."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from kernel_app.errors import ConfigError
from kernel_app.models.request import ModelReply, ModelRequest, OnText, Question, ignore
from kernel_app.run.run import Run
from kernel_app.sk.service import ChatService, chat_services
from kernel_app.tools.tool import policy_of

_FILTERS = ("function_invocation_filters", "auto_function_invocation_filters", "prompt_rendering_filters")


class _InRun(ChatService):
    """Sends each request to the `real` service by way of `run.ask`."""

    real: Any
    run: Callable[[], Run]
    purpose: str
    loop: Any
    """The run's, if the caller may be in another thread."""

    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        async def ask(show: OnText) -> ModelReply:
            return await self.run().ask(Question(self.real, replace(request, purpose=self.purpose)), show)

        if self.loop in (None, asyncio.get_running_loop()):
            return await ask(on_text or ignore)
        # A blocking function has run a loop of its own, in its thread.
        reply = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(ask(ignore), self.loop))
        await (on_text or ignore)(reply.text)
        return reply


def in_run(service: Any, run: Callable[[], Run], purpose: str, loop: Any = None) -> ChatService:
    """The service, for code that would otherwise call it behind the back of the run that `run` gives."""
    names = {"ai_model_id": service.ai_model_id, "service_id": service.service_id}
    return _InRun(real=service, run=run, purpose=purpose, loop=loop, **names)


def kernel_for(run: Run, *, approved: bool) -> Any:
    """The agent's kernel, with the filters of those above it and, if it has no model, the agent's own.

    Only a function that a person has `approved` can invoke others that need approval.
    """
    kernel, loop = run.kernels[0], asyncio.get_running_loop()
    default: Any = run.agent.own_model() or run.model()
    models = chat_services(kernel) or next(filter(None, map(chat_services, run.kernels)), {})
    if not chat_services(kernel) and all(it is not default for it in models.values()):
        models = {default.service_id: default}
    services = {id: in_run(it, lambda: run, "prompt", loop) for id, it in models.items()}
    filters = {kind: [it for each in run.kernels for it in getattr(each, kind)] for kind in _FILTERS}
    filters["auto_function_invocation_filters"].append((id(_tell_unapproved), _tell_unapproved))
    own = kernel.model_copy(update={"services": kernel.services | services, **filters})
    return own if approved else without_approvals(own)


def without_approvals(kernel: Any) -> Any:
    """A copy on which a function that needs approval fails, since nothing that is invoked there can wait for it."""
    filters = [*kernel.function_invocation_filters, (id(_fail_unapproved), _fail_unapproved)]
    return kernel.model_copy(update={"function_invocation_filters": filters})


async def _fail_unapproved(context: Any, next: Callable[[Any], Awaitable[None]]) -> None:
    if policy_of(context.function).approval:
        name = context.function.fully_qualified_name
        raise ConfigError(f"{name} needs approval, so a prompt or a function that needs none cannot invoke it")
    await next(context)


async def _tell_unapproved(context: Any, next: Callable[[Any], Awaitable[None]]) -> None:
    """Semantic Kernel's own loop of calls cannot wait for a person."""
    if policy_of(context.function).approval:
        context.function_result.value = "Not run: it needs a person's approval, which cannot be asked for from here."
    else:
        await next(context)
