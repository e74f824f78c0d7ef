"""Who may answer a waiting call, and whose host values the run then goes on with."""

import logging
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from kernel_app.agents.chat.agent import ChatCompletionAgent
from kernel_app.concurrency import call_off_loop
from kernel_app.errors import ToolError
from kernel_app.events import ApprovalNeeded
from kernel_app.serve.caller import Caller, MayApprove, ValuesFor, WaitingCall
from kernel_app.serve.refusals import Refusal
from kernel_app.session.waiting import refused_edit
from kernel_app.store.sql import SessionInfo
from kernel_app.team.team import Team

logger = logging.getLogger("kernel_app")

_REMEMBERED = 10_000


class Approvers:
    """With no `may_approve`, a call is its owner's to answer, and nobody else's."""

    def __init__(self, may_approve: MayApprove | None = None, values_for: ValuesFor | None = None) -> None:
        self._may_approve, self._values_for = may_approve, values_for
        self.supervised = may_approve is not None
        self._values: dict[str, Mapping[str, Any]] = {}
        """The owner's values for each session that waits. They may be secrets, so they are never stored."""

    async def allow(self, caller: Caller, call: WaitingCall) -> bool:
        """Only `True` is a yes, so that a mistake in the host's function lets nothing through."""
        if self._may_approve is None:
            return caller.id == call.owner
        try:
            verdict = await call_off_loop(self._may_approve, caller, deepcopy(call))
        except Exception:
            logger.exception("may_approve failed, which counts as a no")
            return False
        if verdict and verdict is not True:
            logger.error("may_approve must return True or False, not a %s", type(verdict).__name__)
        return verdict is True

    async def allow_in(
        self, team: Team, owner: str | None, caller: Caller, call: ApprovalNeeded, edit: Mapping[str, Any] | None = None
    ) -> bool:
        """`allow`, for a call of that owner's as it would run after the edit. Raises if the function refuses that."""
        try:
            edited = replace(call, arguments=await team.check_arguments(call, edit)) if edit else call
        except ToolError as error:
            raise refused_edit(call, str(error)) from None
        return await self.allow(caller, WaitingCall.of(edited, team.name, owner))

    def remember(self, session: str, owner: Caller) -> None:
        if self.supervised and not self._values_for:
            self.forget(session)
            self._values[session] = owner.values
            if len(self._values) > _REMEMBERED:
                self.forget(next(iter(self._values)))

    def forget(self, session: str) -> None:
        self._values.pop(session, None)

    async def owner_of(self, info: SessionInfo, team: Team, approver: Caller) -> Caller:
        """The owner, with their values. Going on without those would spend the approval on a call that fails."""
        id = info.owner or ""
        if self._values_for:
            return Caller(id, dict(await call_off_loop(self._values_for, id)))
        if info.id not in self._values and (approver.values or await _takes_host_values(team)):
            raise Refusal(
                409,
                "owner_values_unknown",
                "The run needs its owner's host values, which this process does not have, so the call still waits. "
                "Have the owner open the session, or give create_app a values_for.",
            )
        return Caller(id, self._values.get(info.id, {}))


async def _takes_host_values(team: Team) -> bool:
    boxes = [await it.toolbox(team) for it in team.agents.values() if isinstance(it, ChatCompletionAgent)]
    return any((offered := box.find(spec.name)) and offered.tool.hosted for box in boxes for spec in box.specs)
