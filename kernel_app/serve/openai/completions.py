"""OpenAI's models and chat completions, with each team as a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic_core import to_json

from kernel_app.serve.authentication import CurrentCaller
from kernel_app.serve.openai.answers import Answer
from kernel_app.serve.openai.chat_request import ChatRequest, check_count, history_of
from kernel_app.serve.openai.exchange import Exchange
from kernel_app.serve.service import CurrentService, server_url
from kernel_app.serve.streams import EventStream, Outlet, sse, while_connected

router = APIRouter(tags=["OpenAI-compatible"])


@router.get("/models")
async def list_models(service: CurrentService, caller: CurrentCaller) -> dict[str, Any]:
    """Each team, under its name."""
    return {"object": "list", "data": [_model(name) for name in service.teams]}


@router.get("/models/{name:path}")
async def get_model(name: str, service: CurrentService, caller: CurrentCaller) -> dict[str, Any]:
    """One team, as a model."""
    return _model(service.team(name, "model").name)


@router.post("/chat/completions")
async def complete_chat(
    body: ChatRequest, request: Request, service: CurrentService, caller: CurrentCaller
) -> Response:
    """Run a team on the caller's history. Nothing is stored, unless the run stops to wait for a person."""
    team = service.team(body.model, "model")
    body.check()
    check_count(body.messages, service.limits.messages, "messages")
    history = history_of(body.messages, service.speakers[team.name], "messages")
    completion = _Completion(Exchange(service, caller, server_url(request.scope), team, body, history))
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return EventStream(partial(completion.stream, with_usage=with_usage))
    return JSONResponse(await while_connected(request.receive, completion.whole()))


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "kernel-app"}


@dataclass(slots=True)
class _Completion:
    exchange: Exchange
    _around: Sequence[bytes] = ()
    """What comes before and after the text in each chunk but the first. It is encoded once."""

    async def whole(self) -> dict[str, Any]:
        answer = await self.exchange.whole()
        message = {"role": "assistant", "content": None, "refusal": None, self._field: answer.text}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(answer)}
        return self._object("chat.completion", choices=[choice], usage=_usage(answer), kernel_app=answer.extra)

    async def stream(self, outlet: Outlet, *, with_usage: bool) -> None:
        await self.exchange.stream(outlet, self._piece)
        answer = self.exchange.answer
        if not self._around:
            outlet.add(self._chunk({"role": "assistant", "content": ""}))
        outlet.add(self._chunk({}, _finish_reason(answer), kernel_app=answer.extra))
        if with_usage:
            outlet.add(sse(self._object("chat.completion.chunk", choices=[], usage=_usage(answer))))
        outlet.add(b"data: [DONE]\n\n")

    def _piece(self, text: str) -> bytes:
        if self._around:
            return to_json(text).join(self._around)
        self._around = self._chunk({self._field: "?"}).rsplit(b'"?"', 1)
        return self._chunk({"role": "assistant", self._field: text})

    @property
    def _field(self) -> str:
        return "refusal" if self.exchange.refuses else "content"

    def _chunk(self, delta: dict[str, str], finish_reason: str | None = None, **more: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return sse(self._object("chat.completion.chunk", choices=[choice], **more))

    def _object(self, kind: str, **fields: Any) -> dict[str, Any]:
        it = self.exchange
        return {"id": f"chatcmpl-{it.id}", "object": kind, "created": it.created, "model": it.team.name, **fields}


def _finish_reason(answer: Answer) -> str:
    return "length" if answer.cut else "stop"


def _usage(answer: Answer) -> dict[str, int]:
    usage = {"prompt_tokens": answer.usage.input_tokens, "completion_tokens": answer.usage.output_tokens}
    return usage | {"total_tokens": sum(usage.values())}
