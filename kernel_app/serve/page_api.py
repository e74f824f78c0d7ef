"""What only the web page asks for. It ships with the page, so it is no part of the API's reference."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from pydantic import BaseModel
from pydantic_core import to_json

from kernel_app.serve.authentication import CurrentCaller
from kernel_app.serve.caller import WaitingCall
from kernel_app.serve.markdown import MAX_CHARS, render
from kernel_app.serve.refusals import Refusal
from kernel_app.serve.service import WAITING, CurrentService, Service
from kernel_app.serve.session_views import Status, status_of
from kernel_app.serve.sessions import Found, Limit
from kernel_app.store.sql import SessionInfo
from kernel_app.values import well_formed

router = APIRouter(prefix="/page", include_in_schema=False)


class Source(BaseModel):
    text: str
    whole: bool


class Row(BaseModel):
    """A session, told without reading its log, since the page asks often."""

    id: str
    team: str
    title: str
    updated: float
    status: Status
    excerpt: str = ""
    """Where a search found it."""
    reserved: list[str] = []
    """The ids of its waiting calls that only somebody else may approve."""


class Listing(BaseModel):
    caller: str
    supervised: bool
    sessions: list[Row]


@router.post("/markdown")
def render_markdown(sources: Annotated[list[Source], Body(max_length=100)]) -> Response:
    """Not a coroutine, so that it runs on a thread and holds up no run."""
    if len(sources) > 1 and sum(len(it.text) for it in sources) > MAX_CHARS:
        raise Refusal(413, "body_too_large", f"Several texts may have {MAX_CHARS:,} characters together.")
    rendered = [render(well_formed(it.text), whole=it.whole) for it in sources]
    return Response(to_json(rendered), media_type="application/json")


@router.get("/sessions")
async def list_rows(
    service: CurrentService,
    caller: CurrentCaller,
    team: str,
    limit: Limit,
    q: Annotated[str, Query(max_length=200)] = "",
) -> Listing:
    """The caller's sessions with a team. With `q`, those in which one message has all of its words."""
    if q.strip():
        found = await service.store.search(q, caller.id, service.team(team, "team").name, limit)
    else:
        found = [(info, "") for info in await service.sessions(caller.id, team, limit)]
    rows = [await _row(service, info, excerpt) for info, excerpt in found]
    return Listing(caller=caller.id, supervised=service.approvers.supervised, sessions=rows)


@router.get("/sessions/{id}")
async def get_row(info: Found, service: CurrentService, caller: CurrentCaller) -> Row:
    row = await _row(service, info)
    if service.approvers.supervised and row.status in WAITING:
        calls = [WaitingCall.of(it, info.team, info.owner) for it in (await service.read(info)).pending]
        row.reserved = [call.id for call in calls if not await service.approvers.allow(caller, call)]
        if calls:
            service.approvers.remember(info.id, caller)
    return row


async def _row(service: Service, info: SessionInfo, excerpt: str = "") -> Row:
    status = await status_of(service, info)
    return Row(id=info.id, team=info.team, title=info.title, updated=info.updated, status=status, excerpt=excerpt)
