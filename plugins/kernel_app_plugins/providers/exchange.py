"""One model call: the request, what it does without if the provider refuses it, and the reply as it streams."""

import asyncio
import random
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace

from pydantic_ai import exceptions as failed
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model

from kernel_app import (
    ModelAuthError,
    ModelConnectionError,
    ModelError,
    ModelReply,
    ModelRequest,
    Opaque,
    Reasoning,
    ThinkingHabit,
    ThinkSplitter,
    error_for,
    is_incomplete,
)
from kernel_app_plugins.providers.options import enforced_schema, parameters_for, settings_for
from kernel_app_plugins.providers.parts import history_of, parts_of, unsigned

_LONGEST_WAIT = 60
"""Seconds. A server that asks for more is as good as down, and a fallback should take over."""


@dataclass
class Exchange:
    model: Model
    request: ModelRequest
    signer: str
    """The provider that opaque data is marked with."""
    habit: ThinkingHabit

    def __post_init__(self) -> None:
        self._schema = enforced_schema(self.request, self.model)
        self._begun = False

    async def run(self, max_retries: int) -> AsyncGenerator[str | ModelReply, None]:
        """Yield each piece of the text, and then the reply. A failure after the reply began is the run's to retry."""
        retries = 0
        while True:
            try:
                async with aclosing(self._attempt()) as answer:
                    async for item in answer:
                        yield item
                return
            except Exception as cause:
                error = _as_ours(cause)
                wait = getattr(cause, "retry_after", None) or 2**retries * random.uniform(0.375, 0.5)
            if self._begun:
                raise error
            if error.code == "refused" and self._give_way(error.reason):
                continue
            if not error.retry or retries == max_retries or wait > _LONGEST_WAIT:
                error.retry = False
                raise error
            retries += 1
            await asyncio.sleep(wait)

    def _give_way(self, reason: str) -> bool:
        """Do without one thing that the run checks by itself, or that the model can work out again."""
        request = self.request
        if request.tool_choice != "auto" and re.search(r"tool.?choice|function.calling.mode", reason, re.I):
            self.request = replace(request, tool_choice="auto")
        elif "signature" in reason and (messages := unsigned(request.messages)) != list(request.messages):
            self.request = replace(request, messages=messages)  # They came from another model, account or gateway.
        elif self._schema:
            self._schema = None  # A schema is refused in many words, so it is the default suspect.
        else:
            return False
        return True

    async def _attempt(self) -> AsyncGenerator[str | ModelReply, None]:
        splitter = ThinkSplitter(self.habit)
        async with model_request_stream(
            self.model,
            history_of(self.request.messages, self.model.system, self.signer),
            model_settings=settings_for(self.request, self.model),
            model_request_parameters=parameters_for(self.request, self._schema),
            instrument=False,
        ) as stream:
            self._begun = True
            async for event in stream:
                match event:
                    case ai.PartStartEvent(part=ai.ThinkingPart()):
                        splitter.server_splits()
                    case (
                        ai.PartStartEvent(part=ai.TextPart(content=text))
                        | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
                    ):
                        if shown := splitter.feed(text):
                            yield shown
        response = stream.get()
        incomplete = _is_incomplete(response)
        if shown := splitter.end(incomplete=incomplete):
            yield shown
        usage = response.usage
        reply = ModelReply(
            parts=tuple(parts_of(response, self.signer)),
            incomplete=incomplete,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            reasoning_tokens=usage.output_reasoning_tokens,
        )
        if reply.text != splitter.text:
            thought = [Reasoning(splitter.reasoning, opaque=Opaque(self.signer, {}))] if splitter.reasoning else []
            reply = replace(reply, parts=(*thought, *reply.parts), text=splitter.text)
        yield reply


def _is_incomplete(response: ai.ModelResponse) -> bool:
    details = response.provider_details or {}
    ending = details.get("finish_reason") or details.get("block_reason") or ""
    if response.finish_reason == "content_filter":
        raise ModelError(f'the reply ended with "{ending}": the provider withheld it', code="filtered")
    return is_incomplete(ending)


def _as_ours(cause: Exception) -> ModelError:
    match cause:
        case ModelError():
            return cause
        case failed.ModelHTTPError(status_code=status):
            error = error_for(status, _body_of(cause))
            if isinstance(cause, failed.ModelAuthenticationError):  # Gemini refuses a key with a 400.
                return ModelAuthError(error.reason, status)
            if isinstance(cause, failed.ModelQuotaExceededError):  # No other input would fare better.
                error.code = "model_failed" if error.code == "refused" else error.code
            else:
                error.retry = status in (408, 409, 429) or (status >= 500 and error.code == "model_failed")
            return error
        case failed.ModelConnectionError(phase="connect"):
            return ModelConnectionError("the server cannot be reached.", code="unreachable", retry=True)
        case failed.ModelTimeoutError() | failed.ModelRequestTimeout():
            return ModelConnectionError("the server went silent", retry=True)
        case failed.ModelConnectionError():
            return ModelConnectionError(f"the connection failed: {cause}", retry=True)
        case failed.ModelAPIError() if not isinstance(cause, failed.ModelRequestRejectedError):
            return ModelError(str(cause), retry=True)
        case failed.UserError() | ValueError():  # Found before sending: a feature that the model lacks, a bad image.
            return ModelError(str(cause), code="refused")
    return ModelError(f"{type(cause).__name__}: {cause}")


def _body_of(cause: failed.ModelHTTPError) -> object:
    """Bedrock's is boto3's whole response, headers included."""
    body = cause.body
    return body["Error"].get("Message") if isinstance(body, dict) and "Error" in body else body
