"""The sessions API: stored conversations, whose turns go on whether or not anybody is connected."""

import uuid
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Response

from kernel_app.errors import unknown
from kernel_app.messages import Message
from kernel_app.run.pause import Decision
from kernel_app.serve import session_views as views
from kernel_app.serve.authentication import CurrentCaller
from kernel_app.serve.feed import Feed
from kernel_app.serve.refusals import Refusal, busy
from kernel_app.serve.service import CurrentService, Play
from kernel_app.serve.streams import EventStream
from kernel_app.session.session import Session
from kernel_app.sk.contents import to_content
from kernel_app.store.sql import SessionInfo
from kernel_app.team.outline import outline
from kernel_app.team.team import Team
from kernel_app.values import well_formed

router = APIRouter(tags=["Sessions"])


async def _found(id: str, service: CurrentService, caller: CurrentCaller) -> SessionInfo:
    return await service.find(id, caller)


Found = Annotated[SessionInfo, Depends(_found)]
Outcome = views.Started | views.SessionView


class _Starter:
    """Starts a turn, and answers when it has begun (202) or, with `wait`, when it has ended (200)."""

    def __init__(
        self,
        info: Found,
        service: CurrentService,
        caller: CurrentCaller,
        response: Response,
        wait: Annotated[bool, Query(description="Answer with the session once the run has ended.")] = False,
    ) -> None:
        self._service, self._caller, self._response, self._wait = service, caller, response, wait
        self.team = service.teams[info.team]
        self.session: Session = service.session(info, caller)

    async def play(self, play: Play) -> Outcome:
        turn = await self._service.start(self.session, play)
        if not self._wait:
            return views.Started(session=self.session.id, run=turn.run, after=turn.after)
        await turn.ended.wait()
        self._response.status_code = 200
        return await views.view_of(self._service, await self._service.find(self.session.id, self._caller), self.session)

    async def resume(self, decision: Decision | None = None, call: str | None = None) -> Outcome:
        if decision and self.session.id in self._service.turns:
            raise busy()
        decisions = await self.session.decide(decision, call) if decision else None
        return await self.play(lambda turn: self.session.resume(decisions, on_event=turn.hear, on_start=turn.resumed))


Starter = Annotated[_Starter, Depends()]


@router.get("/teams")
async def list_teams(service: CurrentService, caller: CurrentCaller) -> list[views.TeamView]:
    """The teams, each with its tree of agents."""
    return [
        views.TeamView(
            name=team.name,
            description=team.description,
            examples=[example for agent in team.agents.values() for example in agent.examples[:2]],
            inputs=_inputs(team),
            root=outline(team.root),
        )
        for team in service.teams.values()
    ]


@router.post("/sessions", status_code=201)
async def create_session(
    service: CurrentService, caller: CurrentCaller, body: views.NewSession | None = None
) -> views.SessionSummary:
    """Start an empty conversation with a team."""
    name = body.team if body else None
    if name is None and len(service.teams) > 1:
        raise Refusal(400, "invalid_value", f"Name a team: {', '.join(service.teams)}.", "team")
    team = service.team(next(iter(service.teams)) if name is None else name, "team")
    info = await service.store.create(uuid.uuid4().hex[:16], team=team.name, source=team.source, owner=caller.id)
    return await views.summary_of(service, info)


@router.get("/sessions")
async def list_sessions(
    service: CurrentService,
    caller: CurrentCaller,
    team: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, le=100_000)] = 0,
) -> list[views.SessionSummary]:
    """The caller's sessions, the last used first."""
    names = list(service.teams) if team is None else [service.team(team, "team").name]
    found = [info for name in names for info in await service.store.sessions(caller.id, offset + limit, team=name)]
    found.sort(key=lambda info: (-info.updated, info.id))
    return [await views.summary_of(service, info) for info in found[offset : offset + limit]]


@router.get("/sessions/{id}")
async def get_session(info: Found, service: CurrentService, caller: CurrentCaller) -> views.SessionView:
    """What has been said, the state, and the calls that wait for approval."""
    return await views.view_of(service, info, service.session(info, caller))


@router.delete("/sessions/{id}", status_code=204)
async def delete_session(info: Found, service: CurrentService) -> None:
    """Remove a session for good. 409 while it runs."""
    if info.id in service.turns:
        raise busy()
    await service.store.delete(info.id)


@router.post("/sessions/{id}/messages", status_code=202)
async def send_message(body: views.NewMessage, starter: Starter) -> Outcome:
    """Start a turn. 409 while another runs, here or on another replica."""
    session = starter.session
    for key in body.state:
        if key not in (inputs := _inputs(starter.team)):
            raise Refusal(400, "invalid_value", f"The team has {unknown('input', key[:100], inputs)}", "state")
    message = to_content(Message("user", well_formed(body.text), images=tuple(body.images)))
    return await starter.play(lambda turn: session.run(message, state=body.state, on_event=turn.hear))


@router.get("/sessions/{id}/events", response_class=EventStream)
async def follow_events(
    info: Found,
    service: CurrentService,
    after: Annotated[int, Query(ge=0, description="Start after the event with this `seq`.")] = 0,
    follow: Annotated[bool, Query(description="If false, end after the stored events.")] = True,
    last_event_id: Annotated[int | None, Header(ge=0, description="Takes the place of `after`.")] = None,
) -> Response:
    """Server-sent events, as `kernel-app run --json` prints them. A stored one has its `seq` as its `id`."""
    return EventStream(Feed(service, info.id, after if last_event_id is None else last_event_id).events(follow=follow))


@router.post("/sessions/{id}/cancel")
async def cancel_run(info: Found, service: CurrentService, caller: CurrentCaller) -> views.SessionSummary:
    """Stop the run, if there is one, and leave it resumable. 409 if another process runs it."""
    if turn := service.turns.get(info.id):
        turn.cancel()
        await turn.ended.wait()
    elif await service.store.is_busy(info.id):
        raise Refusal(409, "session_busy", "Another process is running this session, and only that one can stop it.")
    return await views.summary_of(service, await service.find(info.id, caller))


@router.post("/sessions/{id}/resume", status_code=202)
async def resume_run(starter: Starter) -> Outcome:
    """Go on with a run that was cancelled, failed or was interrupted."""
    return await starter.resume()


@router.post("/sessions/{id}/approve", status_code=202)
async def approve_call(starter: Starter, body: views.Approval | None = None) -> Outcome:
    """Let a waiting call run, with exactly the arguments shown, and go on."""
    return await starter.resume(Decision(True), body.call if body else None)


@router.post("/sessions/{id}/deny", status_code=202)
async def deny_call(starter: Starter, body: views.Denial | None = None) -> Outcome:
    """Refuse a waiting call, and go on."""
    body = body or views.Denial()
    return await starter.resume(Decision(False, well_formed(body.reason)), body.call)


def _inputs(team: Team) -> list[str]:
    """Other keys are closed to callers, since instructions and loop conditions trust them."""
    return list(dict.fromkeys([*team.inputs, *(read.key for read in team.data_flow.unmet(team.state))]))
