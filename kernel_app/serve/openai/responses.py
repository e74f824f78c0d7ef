"""OpenAI's responses, with each conversation as a stored session."""

from dataclasses import dataclass, field
from itertools import count
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from kernel_app.serve.authentication import CurrentCaller
from kernel_app.serve.caller import Caller
from kernel_app.serve.openai.answers import Answer, Part, answer_of, is_spent
from kernel_app.serve.openai.chat_request import check_count, history_of
from kernel_app.serve.openai.exchange import Exchange
from kernel_app.serve.openai.response_request import ResponseRequest
from kernel_app.serve.outcomes import public_failure
from kernel_app.serve.refusals import Refusal, refusal_for
from kernel_app.serve.service import CurrentService, Service, server_url
from kernel_app.serve.streams import EventStream, Outlet, sse, while_connected
from kernel_app.values import well_formed

router = APIRouter(tags=["OpenAI-compatible"])


@router.post("/responses")
async def create_response(
    body: ResponseRequest, request: Request, service: CurrentService, caller: CurrentCaller
) -> Response:
    """Run a team on the input, in a session of the caller's. With `previous_response_id` it goes on from there."""
    team, url, previous = service.team(body.model, "model"), server_url(request.scope), None
    body.check()
    check_count(body.input, service.limits.messages, "input")
    if body.previous_response_id is not None:
        previous = await _found(body.previous_response_id, service, caller, "previous_response_id")
        if previous.session.team is not team:
            raise Refusal(400, "invalid_value", f'The previous response is of "{previous.session.team.name}".', "model")
    messages = history_of(
        body.messages(await _referred(body, service, caller, url)), service.speakers[team.name], "input"
    )
    exchange = Exchange(service, caller, url, team, body, messages, previous, store=body.store is not False)
    exchange.instructions, exchange.echo = well_formed(body.instructions or ""), body.echo()
    exchange.question = body.question
    if body.stream:
        return EventStream(_Stream(exchange).write)

    async def whole() -> dict[str, Any]:
        answer = await exchange.whole()
        return _View.of(exchange).ended(answer, answer.text)

    return JSONResponse(await while_connected(request.receive, whole()))


@router.get("/responses/{id}")
async def get_response(id: str, request: Request, service: CurrentService, caller: CurrentCaller) -> Response:
    """A stored response. One that waited for approval has, once that is decided, what came of it."""
    part = await _found(id, service, caller)
    view = _View(part.request.id, part.request.created, part.session.team.name, part.request.echo or {}, True)
    if part.end is None:
        running = part.is_last and await service.store.is_busy(part.session.id)
        return JSONResponse(view.object("in_progress") if running else view.failed("The run was interrupted."))
    if part.end.reason == "error":
        return JSONResponse(view.failed(public_failure(part.end)))
    if part.end.reason == "cancelled":
        return JSONResponse(view.object("cancelled"))
    answer = await answer_of(part, service, caller, server_url(request.scope), stored=True)
    return JSONResponse(view.ended(answer, answer.text))


@router.delete("/responses/{id}")
async def delete_response(id: str, service: CurrentService, caller: CurrentCaller) -> dict[str, Any]:
    """Its words stay while its session has other responses or turns. `kernel_app.session` then names that."""
    part = await _found(id, service, caller)
    session = part.session
    await service.check_idle(session.id)
    async with service.store.lock(session.id):
        await service.store.erase(session.id, part.request.seq or 0)
        log = await service.store.load(session.id)
    if spent := is_spent(log, session.id):
        await service.store.delete(session.id)
        service.approvers.forget(session.id)
    return {"id": id, "object": "response", "deleted": True, "kernel_app": {"session": None if spent else session.id}}


async def _found(id: str, service: Service, caller: Caller, param: str | None = None) -> Part:
    part = await Part.stored(id.removeprefix("resp_"), service, caller) if id.startswith("resp_") else None
    if part is None or part.request.echo is None:
        code = "previous_response_not_found" if param else "response_not_found"
        raise Refusal(404, code, f'There is no stored response "{id[:200]}".', param)
    return part


async def _referred(body: ResponseRequest, service: Service, caller: Caller, url: str) -> dict[str, str]:
    """Vercel's SDK sends an earlier answer back as its id alone."""
    texts = {}
    for id in dict.fromkeys(item.refers_to for item in body.input if item.refers_to):
        part = await Part.stored(id.removeprefix("msg_"), service, caller)
        if part is None or part.end is None:
            raise Refusal(404, "item_not_found", f'There is no stored item "{id[:200]}".', "input")
        texts[id] = (await answer_of(part, service, caller, url, stored=True)).text
    return texts


@dataclass(frozen=True, slots=True)
class _View:
    """A response as OpenAI's object. It has one message, with one piece of content."""

    id: str
    created: int
    model: str
    echo: dict[str, Any]
    stored: bool

    @classmethod
    def of(cls, exchange: Exchange) -> "_View":
        return cls(exchange.id, exchange.created, exchange.team.name, exchange.echo or {}, exchange.store)

    def object(self, status: str, **fields: Any) -> dict[str, Any]:
        about = {"id": f"resp_{self.id}", "object": "response", "created_at": self.created, "model": self.model}
        empty: dict[str, Any] = {"output": [], "usage": None, "error": None, "incomplete_details": None}
        no_tools = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": False}
        return {**about, "status": status, "store": self.stored, **self.echo, **no_tools, **empty, **fields}

    def failed(self, message: str) -> dict[str, Any]:
        return self.object("failed", error={"code": "server_error", "message": message})

    def ended(self, answer: Answer, text: str) -> dict[str, Any]:
        status, spent = "incomplete" if answer.cut else "completed", answer.usage
        usage = {
            "input_tokens": spent.input_tokens,
            "input_tokens_details": {"cached_tokens": spent.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": spent.output_tokens,
            "output_tokens_details": {"reasoning_tokens": spent.reasoning_tokens},
            "total_tokens": spent.input_tokens + spent.output_tokens,
        }
        output = [self.message(status, [_content(text, answer.refusal)])]
        details = {"reason": "max_output_tokens"} if answer.cut else None
        return self.object(status, output=output, usage=usage, incomplete_details=details, kernel_app=answer.extra)

    def message(self, status: str, content: list[dict[str, Any]]) -> dict[str, Any]:
        return {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "status": status, "content": content}


def _content(text: str, refusal: bool) -> dict[str, Any]:
    if refusal:
        return {"type": "refusal", "refusal": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


@dataclass(slots=True)
class _Stream:
    exchange: Exchange
    _numbers: "count[int]" = field(default_factory=count)
    _said: list[str] = field(default_factory=list)
    _begun: bool = False

    async def write(self, outlet: Outlet) -> None:
        try:
            await self.exchange.stream(outlet, self._delta, self._opening)
        except Exception as error:
            if not self._begun:
                raise
            problem = refusal_for(error).body()["error"]
            outlet.add(self._event("error", **{**problem, "type": "error"}, error=problem))
            outlet.add(self._event("response.failed", response=_View.of(self.exchange).failed(problem["message"])))
        else:
            outlet.add((b"" if self._said else self._delta("")) + self._ending())

    def _opening(self) -> bytes:
        self._begun, begun = True, _View.of(self.exchange).object("in_progress")
        return self._event("response.created", response=begun) + self._event("response.in_progress", response=begun)

    def _delta(self, piece: str) -> bytes:
        refuses, opening = self.exchange.refuses, b""
        if not self._said:
            item = _View.of(self.exchange).message("in_progress", [])
            opening = self._event("response.output_item.added", output_index=0, item=item)
            opening += self._in_content("response.content_part.added", part=_content("", refuses))
        self._said.append(piece)
        if refuses:
            return opening + self._in_content("response.refusal.delta", delta=piece)
        return opening + self._in_content("response.output_text.delta", delta=piece, logprobs=[])

    def _ending(self) -> bytes:
        answer, text = self.exchange.answer, "".join(self._said)
        response = _View.of(self.exchange).ended(answer, text)
        (item,) = response["output"]
        kind, whole = (
            ("refusal", {"refusal": text}) if answer.refusal else ("output_text", {"text": text, "logprobs": []})
        )
        return (
            self._in_content(f"response.{kind}.done", **whole)
            + self._in_content("response.content_part.done", part=item["content"][0])
            + self._event("response.output_item.done", output_index=0, item=item)
            + self._event(f"response.{response['status']}", response=response)
        )

    def _in_content(self, kind: str, **fields: Any) -> bytes:
        return self._event(kind, item_id=f"msg_{self.exchange.id}", output_index=0, content_index=0, **fields)

    def _event(self, kind: str, **fields: Any) -> bytes:
        return f"event: {kind}\n".encode() + sse({"type": kind, "sequence_number": next(self._numbers), **fields})
