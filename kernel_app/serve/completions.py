"""OpenAI's models and chat completions, with each team as a model."""

import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from kernel_app import events as ev
from kernel_app.log.runs import is_reply, usage_of
from kernel_app.serve.authentication import CurrentCaller
from kernel_app.serve.caller import Caller, WaitingCall
from kernel_app.serve.chat_request import ChatRequest
from kernel_app.serve.outcomes import exhausted_in, paragraphs, stopped, waiting_calls, waiting_questions
from kernel_app.serve.refusals import stopping
from kernel_app.serve.service import WAITING, CurrentService, Service
from kernel_app.serve.speakers import Narrator
from kernel_app.serve.streams import EventStream, sse, while_connected
from kernel_app.session.session import Session
from kernel_app.sk.contents import ChatMessageContent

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
    body.check(service.limits.messages)
    history = body.history(service.speakers[team.name])
    await service.prepare(team)
    session = Session(team, None, None, {}, caller.values, caller.user, service.store)
    session.settings = body.settings()
    root = request.base_url.replace(path=request.scope.get("root_path", ""))
    completion = _Completion(service, session, caller, str(root).rstrip("/"))
    if body.stream:
        return EventStream(completion.chunks(history, bool(body.stream_options and body.stream_options.include_usage)))
    return JSONResponse(await while_connected(request.receive, completion.whole(history)))


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "kernel-app"}


@dataclass(frozen=True, slots=True)
class _Ending:
    finish_reason: str
    note: str
    usage: dict[str, int]
    extra: dict[str, Any]
    """What OpenAI's format has no place for."""


@dataclass(frozen=True, slots=True)
class _Completion:
    service: Service
    session: Session
    caller: Caller
    url: str
    created: int = field(default_factory=lambda: int(time.time()))

    async def whole(self, history: list[ChatMessageContent]) -> dict[str, Any]:
        with self.service.admitted(self.session):
            result = await self.session.run(history)
        end = await self._ending()
        text = paragraphs(self.service.speakers[self.session.team.name].join(result), end.note)
        message = {"role": "assistant", "content": text, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": end.finish_reason}
        return self._object("chat.completion", choices=[choice], usage=end.usage, kernel_app=end.extra)

    async def chunks(self, history: list[ChatMessageContent], with_usage: bool) -> AsyncGenerator[bytes, None]:
        narrator = Narrator(self.service.speakers[self.session.team.name])
        opening = {"role": "assistant"}
        with self.service.admitted(self.session):
            async with aclosing(self.session.stream(history)) as events:
                async for event in events:
                    if text := narrator.hear(event):
                        yield self._chunk({**opening, "content": text})
                        opening = {}
        end = await self._ending()
        if end.note or opening:
            yield self._chunk({**opening, "content": narrator.gap + end.note})
        yield self._chunk({}, end.finish_reason, kernel_app=end.extra)
        if with_usage:
            yield sse(self._object("chat.completion.chunk", choices=[], usage=end.usage))
        yield b"data: [DONE]\n\n"

    async def _ending(self) -> _Ending:
        events = self.session.events
        end, spent = events[-1], usage_of(events)
        assert isinstance(end, ev.RunEnded)
        if end.reason == "cancelled":
            raise stopping()
        note, extra = stopped(end), {"reason": end.reason, "detail": end.detail, "model_calls": spent.model_calls}
        if exhausted := exhausted_in(events, self.session):
            extra["exhausted"] = exhausted
        if end.reason in WAITING:
            note, extra["session"] = await self._keep(), self.session.id
            extra |= {"pending": [it.id for it in self.session.pending]}
            extra |= {"questions": [it.id for it in self.session.questions]}
        replies = [it for it in events if isinstance(it, ev.AgentMessage) and is_reply(it)]
        cut = end.reason == "budget" or any(reply.incomplete for reply in replies[-1:])
        usage = {"prompt_tokens": spent.input_tokens, "completion_tokens": spent.output_tokens}
        return _Ending("length" if cut else "stop", note, usage | {"total_tokens": sum(usage.values())}, extra)

    async def _keep(self) -> str:
        """Store the run as a session of the caller's, and say what waits and how to go on with it."""
        session, team = self.session, self.session.team
        await self.service.create(team, self.caller, session.id)
        await self.service.store.append(session.id, session.events, team=team.name, source=team.source)
        notes = []
        if session.questions:
            how = self._how("messages", {"text": "..."})
            notes += [waiting_questions(session.questions), f"To answer, {how}. A message here starts a new run."]
        for call in session.pending:
            self.service.approvers.remember(session.id, self.caller)
            own = await self.service.approvers.allow(self.caller, WaitingCall.of(call, team.name, self.caller.id))
            how = f"To approve or deny, {self._how('approve', {'call': call.id})} (or to `/deny`)."
            notes += [waiting_calls([call]), how if own else "Somebody else must approve it."]
        return paragraphs(*notes, f"The run goes on at {self.url}/#{session.id}")

    def _how(self, verb: str, body: dict[str, str]) -> str:
        address = f"{self.url}/v1/sessions/{self.session.id}/{verb}"
        return f"open the link below, or send `{json.dumps(body)}` with `POST {address}`"

    def _chunk(self, delta: dict[str, str], finish_reason: str | None = None, **more: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return sse(self._object("chat.completion.chunk", choices=[choice], **more))

    def _object(self, kind: str, **fields: Any) -> dict[str, Any]:
        id, model = f"chatcmpl-{self.session.id}", self.session.team.name
        return {"id": id, "object": kind, "created": self.created, "model": model, **fields}
