"""Listing and answering the calls that wait: one's own and, where `may_approve` says so, other people's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response

from kernel_app import events as ev
from kernel_app.errors import ResumeError
from kernel_app.run.pause import Decision
from kernel_app.serve import session_views as views
from kernel_app.serve.authentication import CurrentCaller
from kernel_app.serve.caller import Caller, WaitingCall
from kernel_app.serve.live import LiveTurn
from kernel_app.serve.refusals import Refusal, busy, no_session
from kernel_app.serve.service import WAITING, CurrentService, Service
from kernel_app.serve.sessions import Limit, Offset, Outcome, Starter, Wait
from kernel_app.session.session import Session
from kernel_app.store.sql import SessionInfo
from kernel_app.values import well_formed

router = APIRouter(tags=["Approvals"])


@dataclass(frozen=True, slots=True)
class ApprovalDesk:
    """Where one caller answers a call in the session with that id, by whichever protocol."""

    _id: str
    _service: Service
    _caller: Caller

    async def begin(self, id: str | None, decision: Decision) -> tuple[SessionInfo, LiveTurn]:
        """Let the run go on with that answer, or raise why it may not."""
        service, caller = self._service, self._caller
        info, call = await self._find(id)
        team, own = service.teams[info.team], info.owner == caller.id
        await service.prepare(team)
        if decision.approved:  # Whoever asked for a call may always take it back.
            await self._check_approval(info, call, decision)
        owner = caller if own else await service.approvers.owner_of(info, team, caller)
        turn = await service.start(info, owner, lambda turn: turn.resume({call.id: replace(decision, by=caller.id)}))
        if decision.arguments:  # The function itself may still refuse the edit.
            await turn.decision_on(call.id)
        return info, turn

    async def _find(self, id: str | None) -> tuple[SessionInfo, ev.ApprovalNeeded]:
        """To somebody who may not answer that call, another's session is like one that does not exist."""
        service, caller = self._service, self._caller
        info = await service.find(self._id, caller, anyones=service.approvers.supervised and bool(id))
        if not id:
            raise Refusal(400, "call_required", 'Name the call: send {"call": ID}, with an id from `pending`.', "call")
        session, own = await service.read(info), info.owner == caller.id
        call = _request_for(id, session)
        if not (own or (call and await self._allowed(info, call))):
            raise no_session(self._id)
        if info.id in service.turns:
            raise busy()
        if call is None or call not in session.pending or not (own or info.status in (*WAITING, "unfinished")):
            raise ResumeError(f'the call "{id[:100]}" does not wait for approval')
        return info, call

    async def _check_approval(self, info: SessionInfo, call: ev.ApprovalNeeded, decision: Decision) -> None:
        if info.owner == self._caller.id and not await self._allowed(info, call):
            raise Refusal(403, "approval_not_allowed", "Somebody else must approve this call. It still waits.")
        if decision.arguments and not await self._allowed(info, call, decision.arguments):
            message = "You may not approve the call with those arguments. It still waits."
            raise Refusal(403, "approval_not_allowed", message, "arguments")

    async def _allowed(self, info: SessionInfo, call: ev.ApprovalNeeded, edit: Mapping[str, Any] | None = None) -> bool:
        service = self._service
        return await service.approvers.allow_in(service.teams[info.team], info.owner, self._caller, call, edit)


class _Route:
    """The owner is answered as after a message. Anybody else learns only what was decided."""

    def __init__(
        self, id: str, service: CurrentService, caller: CurrentCaller, response: Response, wait: Wait = False
    ) -> None:
        self._id, self._service, self._caller, self._response, self._wait = id, service, caller, response, wait

    async def answer(self, call: str | None, decision: Decision) -> Outcome | views.Decided:
        service, caller = self._service, self._caller
        info, turn = await ApprovalDesk(self._id, service, caller).begin(call, decision)
        if info.owner == caller.id:
            return await Starter(info, service, caller, self._response, self._wait).outcome(turn)
        decided = await turn.decision_on(call or "")
        if self._wait:
            await turn.ended.wait()
            self._response.status_code = 200
        return views.Decided(
            session=info.id,
            call=decided.id,
            approved=decided.approved,
            arguments=decided.arguments,
            by=decided.by,
            status=await views.status_of(service, await service.find(info.id, caller, anyones=True)),
        )


Desk = Annotated[_Route, Depends()]


def _request_for(id: str, session: Session) -> ev.ApprovalNeeded | None:
    return next((it for it in reversed(session.events) if isinstance(it, ev.ApprovalNeeded) and it.id == id), None)


@router.get("/approvals")
async def list_approvals(
    service: CurrentService, caller: CurrentCaller, team: str | None = None, limit: Limit = 100, offset: Offset = 0
) -> list[WaitingCall]:
    """The waiting calls that the caller may approve, those of the longest idle session first."""
    found: list[WaitingCall] = []
    owner = None if service.approvers.supervised else caller.id
    for info in reversed(await service.sessions(owner, team, None, status=WAITING)):
        calls = [WaitingCall.of(it, info.team, info.owner) for it in (await service.read(info)).pending]
        found += [call for call in calls if await service.approvers.allow(caller, call)]
        if len(found) >= offset + limit:
            break
    return found[offset : offset + limit]


@router.post("/sessions/{id}/approve", status_code=202)
async def approve_call(desk: Desk, body: views.Approval | None = None) -> Outcome | views.Decided:
    """Let the named call run, with the arguments shown or with edited ones, and go on."""
    body = body or views.Approval()
    return await desk.answer(body.call, Decision(True, arguments=body.arguments))


@router.post("/sessions/{id}/deny", status_code=202)
async def deny_call(desk: Desk, body: views.Denial | None = None) -> Outcome | views.Decided:
    """Refuse the named call, and go on."""
    body = body or views.Denial()
    return await desk.answer(body.call, Decision(False, well_formed(body.reason)))
