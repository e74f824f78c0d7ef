"""The sessions API: stored conversations, whose turns go on whether or not anybody is connected."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request, Response

from kernel_app.messages import Message
from kernel_app.serve import session_views as views
from kernel_app.serve.authentication import CurrentCaller
from kernel_app.serve.feed import Feed
from kernel_app.serve.forks import owned_fork
from kernel_app.serve.inputs import checked_state, examples_for, inputs_of
from kernel_app.serve.live import LiveTurn
from kernel_app.serve.refusals import Refusal, busy
from kernel_app.serve.service import CurrentService, Play
from kernel_app.serve.streams import EventStream
from kernel_app.sk.contents import to_content
from kernel_app.store.sql import SessionInfo
from kernel_app.team.outline import outline
from kernel_app.values import well_formed

router = APIRouter(tags=["Sessions"])


async def _found(id: str, service: CurrentService, caller: CurrentCaller) -> SessionInfo:
    return await service.find(id, caller)


Found = Annotated[SessionInfo, Depends(_found)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=100_000)]
Wait = Annotated[bool, Query(description="Answer with the session once the run has ended.")]
Outcome = views.Started | views.SessionView


class Starter:
    """Starts a turn for its owner, and answers when it has begun (202) or, with `wait`, when it has ended (200)."""

    def __init__(
        self, info: Found, service: CurrentService, caller: CurrentCaller, response: Response, wait: Wait = False
    ) -> None:
        self._info, self._service, self._response, self._wait = info, service, response, wait
        self.team, self.caller = service.teams[info.team], caller

    async def play(self, play: Play) -> Outcome:
        return await self.outcome(await self._service.start(self._info, self.caller, play))

    async def outcome(self, turn: LiveTurn) -> Outcome:
        if not self._wait:
            return views.started(turn)
        await turn.ended.wait()
        self._response.status_code = 200
        return await views.view_of(self._service, await self._service.find(self._info.id, self.caller), turn.session)


Turns = Annotated[Starter, Depends()]


@router.get("/teams")
async def list_teams(service: CurrentService, caller: CurrentCaller) -> list[views.TeamView]:
    """The teams, each with its tree of agents."""
    return [
        views.TeamView(
            name=team.name,
            description=team.description,
            examples=examples_for(team),
            inputs=inputs_of(team),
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
    return await views.summary_of(service, await service.create(team, caller))


@router.get("/sessions")
async def list_sessions(
    service: CurrentService, caller: CurrentCaller, team: str | None = None, limit: Limit = 100, offset: Offset = 0
) -> list[views.SessionSummary]:
    """The caller's sessions, the last used first."""
    found = await service.sessions(caller.id, team, offset + limit)
    return [await views.summary_of(service, info) for info in found[offset : offset + limit]]


@router.get("/sessions/{id}")
async def get_session(info: Found, service: CurrentService, caller: CurrentCaller) -> views.SessionView:
    """What has been said, the state, and the questions and calls that wait."""
    view = await views.view_of(service, info, service.session(info, caller))
    if view.pending:
        service.approvers.remember(info.id, caller)
    return view


@router.delete("/sessions/{id}", status_code=204)
async def delete_session(info: Found, service: CurrentService) -> None:
    """Remove a session for good. 409 while it runs."""
    if info.id in service.turns:
        raise busy()
    await service.store.delete(info.id)
    service.approvers.forget(info.id)


@router.post("/sessions/{id}/messages", status_code=202)
async def send_message(body: views.NewMessage, starter: Turns) -> Outcome:
    """Start a turn, or answer the first waiting question. 409 while a turn runs, here or on another replica."""
    state = checked_state(starter.team, body.state)
    message = to_content(Message("user", well_formed(body.text), images=tuple(body.images)))
    by, files = starter.caller.id, [it.file() for it in body.files]
    return await starter.play(
        lambda turn: turn.session.run(message, files=files, state=state, on_event=turn.hear, by=by)
    )


@router.get("/sessions/{id}/events", response_class=EventStream)
async def follow_events(
    info: Found,
    request: Request,
    service: CurrentService,
    after: Annotated[int, Query(ge=0, description="Start after the event with this `seq`.")] = 0,
    follow: Annotated[bool, Query(description="If false, end after the stored events.")] = True,
    last_event_id: Annotated[int | None, Header(ge=0, description="Takes the place of `after`.")] = None,
) -> Response:
    """Server-sent events, as `kernel-app run --json` prints them. A stored one has its `seq` as its `id`."""
    feed = Feed(service, info.id, after if last_event_id is None else last_event_id)
    return EventStream(partial(feed.write, request=request, follow=follow))


@router.post("/sessions/{id}/cancel", response_model=views.SessionSummary)
async def cancel_run(
    info: Found, request: Request, service: CurrentService, caller: CurrentCaller
) -> views.SessionSummary | Response:
    """Stop the run, if there is one, and leave it resumable. 409 if another server runs it."""
    if sibling := service.runner_of(info.id, request.scope):
        return await sibling.answer(request)
    if turn := service.turns.get(info.id):
        await turn.cancel()
    elif await service.store.is_busy(info.id):
        raise Refusal(409, "session_busy", "Another server is running this session, and only that one can stop it.")
    return await views.summary_of(service, await service.find(info.id, caller))


@router.post("/sessions/{id}/resume", status_code=202)
async def resume_run(starter: Turns) -> Outcome:
    """Go on with a run that was cancelled, failed or was interrupted."""
    return await starter.play(lambda turn: turn.resume())


@router.post("/sessions/{id}/answer", status_code=202)
async def answer_question(body: views.Answer, starter: Turns) -> Outcome:
    """Answer the named question, and go on. After an answer that does not fit, it waits again with a `problem`."""
    by, files = starter.caller.id, [it.file() for it in body.files]
    return await starter.play(
        lambda turn: turn.session.answer(body.question, body.answer, files=files, by=by, on_event=turn.hear)
    )


@router.post("/sessions/{id}/dismiss")
async def dismiss_questions(info: Found, service: CurrentService, caller: CurrentCaller) -> views.SessionSummary:
    """Leave the waiting questions unanswered, so that the next message is a new request."""
    await service.check_idle(info.id)
    await (await service.read(info)).dismiss()
    service.wake(info.id)
    return await views.summary_of(service, await service.find(info.id, caller))


@router.post("/sessions/{id}/fork", status_code=201)
async def fork_session(
    info: Found, service: CurrentService, caller: CurrentCaller, body: views.Fork | None = None
) -> views.SessionView:
    """A new session with this one's conversation and state. To edit a message, fork `before` its run."""
    before = body.before if body else None
    if before is None:
        await service.check_idle(info.id)
    fork = await owned_fork(await service.read(info), before, service.store, caller.id)
    if fork.pending:
        service.approvers.remember(fork.id, caller)
    return await views.view_of(service, await service.find(fork.id, caller), fork)
