"""What the sessions API takes and gives."""

from dataclasses import asdict
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from kernel_app import events as ev
from kernel_app.serve.chat_request import ImageUrl
from kernel_app.serve.outcomes import public_failure
from kernel_app.serve.service import Service
from kernel_app.session.session import Session
from kernel_app.store.sql import SessionInfo
from kernel_app.team.outline import Node


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class NewSession(_Body):
    team: str | None = Field(default=None, description="It may be left out when one team is served.")


class NewMessage(_Body):
    text: str = ""
    images: list[ImageUrl] = Field(default=[], fail_fast=True, description="Each an http(s) or data: URL.")
    state: dict[str, Any] = Field(
        default={}, description="Values for the state keys that the team lists under `inputs`."
    )


class Approval(_Body):
    call: str | None = Field(default=None, description="The `id` of one waiting call. By default, all that wait.")


class Denial(Approval):
    reason: str = Field(default="", description="The model is told this.")


class TeamView(BaseModel):
    name: str
    description: str
    examples: list[str]
    inputs: list[str] = Field(description="The state keys that a message may set.")
    root: Node


class SessionSummary(BaseModel):
    id: str
    team: str
    title: str
    created: float
    updated: float
    status: Literal["new", "running", "interrupted", ev.Reason] = Field(
        description="Why the last run ended. `interrupted` is a run whose process died."
    )


class Said(BaseModel):
    agent: str
    text: str


class WaitingCall(BaseModel):
    id: str
    agent: str
    function: str
    arguments: dict[str, Any]
    preview: str = Field(description="One line of plain text about what the call will do, or empty.")


class SessionView(SessionSummary):
    last_event: int = Field(description="The `seq` of the last stored event.")
    error: str | None
    messages: list[Said]
    pending: list[WaitingCall]
    state: dict[str, Any]


class Started(BaseModel):
    session: str
    run: str
    after: int = Field(description="Follow the events after this `seq` to see the whole turn.")


async def summary_of(service: Service, info: SessionInfo) -> SessionSummary:
    status = info.status
    if info.id in service.turns or (status == "unfinished" and await service.store.is_busy(info.id)):
        status = "running"
    elif status == "unfinished":  # It may have ended since it was read.
        info = await service.store.info(info.id) or info
        status = "interrupted" if info.status == "unfinished" else info.status
    return SessionSummary.model_validate(asdict(info) | {"status": status})


async def view_of(service: Service, info: SessionInfo, session: Session) -> SessionView:
    summary = await summary_of(service, info)
    await session.refresh()
    last = session.events[-1] if session.events else None
    return SessionView(
        **dict(summary),
        last_event=last.seq or 0 if last else 0,
        error=public_failure(last) if isinstance(last, ev.RunEnded) and last.error else None,
        messages=[Said(agent=it.name or it.role.value, text=it.content) for it in session.messages],
        pending=[WaitingCall.model_validate(call, from_attributes=True) for call in session.pending],
        state=session.state,
    )
