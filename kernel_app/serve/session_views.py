"""What the sessions API takes and gives."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal, TypeAlias, cast

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from kernel_app import events as ev
from kernel_app.files import File
from kernel_app.log.runs import said_in
from kernel_app.log.session_files import files_in
from kernel_app.messages import Message
from kernel_app.serve.caller import WaitingCall
from kernel_app.serve.live import LiveTurn
from kernel_app.serve.openai.chat_request import ImageUrl
from kernel_app.serve.outcomes import exhausted_in, public_failure
from kernel_app.serve.service import Service
from kernel_app.serve.uploads import decoded_file
from kernel_app.session.session import Session
from kernel_app.sk.contents import to_content
from kernel_app.store.sql import SessionInfo
from kernel_app.team.outline import Node

Status: TypeAlias = Literal["new", "running", "interrupted", ev.Reason]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class NewSession(_Body):
    team: str | None = Field(default=None, description="It may be left out when one team is served.")


class Attachment(_Body):
    name: str = Field(max_length=1000)
    data: str = Field(description="The bytes, in base64.")
    media_type: str = Field(default="", description="By default it follows from the bytes and the name.")

    def file(self) -> File:
        return decoded_file(self.name, self.data, self.media_type, "files")


class NewMessage(_Body):
    text: str = ""
    images: list[ImageUrl] = Field(default=[], fail_fast=True, description="Each an http(s) or data: URL.")
    files: list[Attachment] = Field(default=[], fail_fast=True)
    state: dict[str, Any] = Field(
        default={}, description="Values for the state keys that the team lists under `inputs`."
    )


class Answer(_Body):
    question: str = Field(min_length=1, description="The `id` of a waiting question.")
    answer: JsonValue = Field(description="Text, or data that fits the question's `schema`.")
    files: list[Attachment] = Field(default=[], fail_fast=True)


class _Verdict(_Body):
    call: str | None = Field(default=None, description="The `id` of the waiting call. Without it, the answer is 400.")


class Approval(_Verdict):
    arguments: dict[str, Any] | None = Field(default=None, description="These replace the call's own of their names.")


class Denial(_Verdict):
    reason: str = Field(default="", description="The model is told this.")


class Fork(_Body):
    before: str | None = Field(default=None, description="The `id` of the first run to leave out. By default, none is.")


class TeamView(BaseModel):
    name: str
    description: str
    examples: list[str]
    inputs: list[str] = Field(description="The state keys that a message may set.")
    root: Node


class Question(BaseModel):
    id: str
    agent: str
    question: str
    choices: list[str]
    schema_: dict[str, Any] | None = Field(alias="schema", description="The JSON Schema that the answer must fit.")
    problem: str = Field(description="What was wrong with the last answer, or empty.")


class SessionSummary(BaseModel):
    id: str
    team: str
    title: str
    created: float
    updated: float
    status: Status = Field(description="Why the last run ended. `interrupted` is a run whose process died.")
    questions: list[Question] = Field(description="The next message answers the first of them.")


class Said(BaseModel):
    agent: str
    text: str


class RunView(BaseModel):
    id: str
    text: str = Field(description="The message that began it.")


class FileView(BaseModel):
    id: str = Field(description="The SHA-256 of its bytes.")
    name: str
    media_type: str
    size: int
    run: str = Field(description="The `id` of the run that it came with.")
    origin: Literal["attached", "returned"]


class DroppedCall(BaseModel):
    id: str
    agent: str
    function: str
    arguments: dict[str, Any]
    preview: str


_DROPPED = "The calls that waited for approval when the message came. They will never run."


class SessionView(SessionSummary):
    last_event: int = Field(description="The `seq` of the last stored event.")
    error: str | None
    detail: str = Field(description="Which limit or strategy ended the last run, or what it waits for.")
    exhausted: list[str] = Field(description="The loops of the last run that gave up at their `max_iterations`.")
    messages: list[Said]
    runs: list[RunView]
    files: list[FileView]
    pending: list[WaitingCall]
    dropped: list[DroppedCall] = Field(description=_DROPPED)
    state: dict[str, Any]


class Started(BaseModel):
    session: str
    run: str
    after: int = Field(description="Follow the events after this `seq` to see the whole turn.")
    dropped: list[DroppedCall] = Field(description=_DROPPED)


class Decided(BaseModel):
    """All that somebody who answers another's call is told."""

    session: str
    call: str
    approved: bool
    arguments: dict[str, Any]
    by: str
    status: Status


async def status_of(service: Service, info: SessionInfo) -> Status:
    if service.has_turn(info.id) or (info.status == "unfinished" and await service.store.is_busy(info.id)):
        return "running"
    if info.status == "unfinished":  # It may have ended since it was read.
        info = await service.store.info(info.id) or info
    return "interrupted" if info.status == "unfinished" else cast(Status, info.status)


async def summary_of(service: Service, info: SessionInfo) -> SessionSummary:
    """The log is read only if a question waits in it."""
    status = await status_of(service, info)
    questions = (await service.read(info)).questions if status == "awaiting_input" else []
    return SessionSummary.model_validate(_summary(info, status, questions), from_attributes=True)


async def view_of(service: Service, info: SessionInfo, session: Session) -> SessionView:
    status = await status_of(service, info)
    await session.refresh()
    events = session.events
    runs = [list(run) for _, run in groupby(events, attrgetter("run"))]
    run = runs[-1] if runs else []
    end = run[-1] if run and isinstance(run[-1], ev.RunEnded) else None
    requests = {it.run: it.text for it in events if isinstance(it, ev.UserMessage)}
    view = _summary(info, status, session.questions) | {
        "last_event": run[-1].seq if run else 0,
        "error": public_failure(end) if end and end.error else None,
        "detail": end.detail if end else "",
        "exhausted": exhausted_in(run, session),
        "messages": [{"agent": it.name or it.role, "text": _shown(it)} for it in said_in(runs)],
        "runs": [RunView(id=id, text=text) for id, text in requests.items()],
        "files": file_views(events),
        "pending": [WaitingCall.of(call, info.team, info.owner) for call in session.pending],
        "dropped": [it for it in run if isinstance(it, ev.ApprovalDropped)],
        "state": session.state,
    }
    return SessionView.model_validate(view, from_attributes=True)


def file_views(events: Sequence[ev.Event]) -> list[FileView]:
    return [
        FileView(**asdict(info), run=event.run, origin="returned" if files_in([event], returned=True) else "attached")
        for event in events
        for info in files_in([event])
    ]


def started(turn: LiveTurn) -> Started:
    dropped = [it for it in turn.session.events if isinstance(it, ev.ApprovalDropped) and (it.seq or 0) > turn.after]
    fields = {"session": turn.session.id, "run": turn.run, "after": turn.after, "dropped": dropped}
    return Started.model_validate(fields, from_attributes=True)


def _shown(message: Message) -> str:
    """Semantic Kernel's type names the first file of a message with no text, but is too slow to build for all."""
    return message.text or to_content(message).content


def _summary(info: SessionInfo, status: Status, questions: list[ev.InputNeeded]) -> dict[str, Any]:
    return asdict(info) | {"status": status, "questions": questions}
