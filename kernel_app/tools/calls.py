"""From the calls in a model's reply to their results: checked, approved, run once, and logged at each step."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from kernel_app import events as ev
from kernel_app.errors import ResumeError, StoreError, ToolError
from kernel_app.log.paths import CALL
from kernel_app.log.runs import waits_for_person
from kernel_app.log.transcript import INTERRUPTED
from kernel_app.messages import Call
from kernel_app.run.pause import together
from kernel_app.run.place import Place
from kernel_app.run.run import Run
from kernel_app.schemas.arguments import parse_arguments
from kernel_app.tools.approval import Approval
from kernel_app.tools.files import WithFiles, check_named, kept
from kernel_app.tools.guarding import guarded_result
from kernel_app.tools.marks import Policy, within_timeout
from kernel_app.tools.tool import legal_name
from kernel_app.tools.toolbox import MAX_NAME, Offered, Toolbox
from kernel_app.values import as_text, well_formed

logger = logging.getLogger("kernel_app")

MAX_CALLS = 128
"""The most calls of one reply that are run."""


@dataclass(frozen=True, slots=True)
class Position:
    """Which call this is: the `index` among the `calls` of the turn's reply number `round`."""

    round: int
    index: int
    calls: int


Execute: TypeAlias = Callable[
    [Offered, Mapping[str, Any], Run, ev.ToolCall, Position], Coroutine[Any, Any, tuple[Any, bool]]
]
"""Runs a function inside its filters. Gives its result as JSON data, and whether that is to end the turn."""


async def run_calls(
    place: Place, toolbox: Toolbox, text: str, calls: Sequence[Call], round: int, execute: Execute, concurrency: int
) -> list[ev.ToolResult]:
    """Log one reply's text and calls, then run the calls at once.

    The same commit says which calls are refused and which wait, so any other call in the log may have started.
    Calls are therefore prepared before any is queued: after a crash or a cancel there, they are simply made again.
    """
    made = [_Call(place, toolbox, call, Position(round, index, len(calls))) for index, call in enumerate(calls)]
    if unprepared := [approval.prepare() for call in made if (approval := call.to_prepare())]:
        await together(unprepared)
    if text.strip():
        place.queue([ev.AgentMessage(place.agent.name, text, interim=True)])
    for call in made:
        call.queue()
    for call in made:
        call.begin()
    await place.commit()
    slots = asyncio.Semaphore(concurrency) if len(made) > concurrency else None
    return await together([call.result(execute, slots) for call in made])


class _Call:
    def __init__(self, place: Place, toolbox: Toolbox, call: Call, position: Position) -> None:
        self._place, self._toolbox, self._position = place, toolbox, position
        self._offered = offered = toolbox.find(call.name)
        arguments = parse_arguments(call.arguments, offered.tool.input_schema if offered else None)
        self._readable, hosted = arguments is not None, offered.tool.hosted if offered else ()
        self._call = ev.ToolCall(
            place.agent.name,
            call.id,
            offered.label if offered else call.name,
            {name: value for name, value in (arguments or {}).items() if name not in hosted},
            offered.name if offered else legal_name(call.name)[:MAX_NAME],
            idempotent=bool(offered and offered.tool.policy.idempotent),
        )
        self._approval = Approval(place, offered, self._call) if offered and offered.may_need_approval else None
        self._result: ev.ToolResult | None = None
        self._arguments: dict[str, Any] | None = None

    def to_prepare(self) -> Approval | None:
        place, usable = self._place, self._readable and self._position.index < MAX_CALLS
        return (
            self._approval if usable and not place.scope.journal.peek(place.path, ev.ToolCall, self._call.id) else None
        )

    def queue(self) -> None:
        place, asked, offered = self._place, self._call, self._offered
        [self._call] = place.queue([asked])
        self._resumed = self._call is not asked
        # An agent is played again on a resume, so it must find the state as it was, whatever its siblings did since.
        self._inside = (place.fork if offered and offered.tool.nested else place.at)(CALL + asked.id)

    def begin(self) -> None:
        """Find out what is to become of the call. What the log says of it outranks today's policy."""
        place, call, offered = self._place, self._call, self._offered
        decided = place.scope.journal.peek(place.path, ev.ApprovalDecided, call.id)
        if done := place.scope.journal.peek(place.path, ev.ToolResult, call.id):
            place.at(CALL + call.id).replay()
            place.queue([decided] if decided else [])
            [self._result] = place.queue([done])
            return
        asked = place.scope.journal.peek(place.path, ev.ApprovalNeeded, call.id)
        started = self._resumed and (decided.approved if decided else not asked)
        if self._resumed and ((offered is None and not started) or offered is not self._toolbox.find(call.function)):
            raise ResumeError(f'the log no longer fits the team: "{call.agent}" has lost "{call.function}"')
        if asked and offered:
            self._approval = Approval(place, offered, call)
            self._approval.arguments, self._approval.preview = (decided or asked).arguments, asked.preview
            self._approval.needed = True
        elif self._resumed and self._approval:
            self._approval.arguments = call.arguments
        if started and not self._may_start_again():
            self._end(error=INTERRUPTED, outcome_unknown=True)
            return
        if self._approval and self._approval.refusal:
            self._end(error=str(self._approval.refusal))
            return
        try:
            self._arguments = self._checked()
        except ToolError as error:
            self._end(error=str(error), rejected=True)
            return
        if self._approval and self._approval.needed:
            place.queue([self._approval.request()])

    async def result(self, execute: Execute, slots: asyncio.Semaphore | None) -> ev.ToolResult:
        """`slots` bound the calls that run agents or prompts."""
        if self._result is None:
            try:
                if self._approval and self._approval.needed:
                    await self._approval.wait()
                    self._arguments = self._checked()
                async with slots if slots and self._offered and self._offered.tool.nested else nullcontext():
                    value, final = await self._run(execute)
                await self._keep(value, final)
            except ToolError as error:
                self._end(error=str(error), outcome_unknown=error.code == "outcome_unknown")
            finally:
                self._inside.state.close()
                await self._place.commit()
        assert self._result
        return self._result

    async def _keep(self, value: Any, final: bool) -> None:
        assert self._offered
        scope, tool, files = self._place.scope, self._offered.tool, None
        if type(value) is WithFiles:
            value, files = await kept(await guarded_result(scope, tool, value), scope)
        value = await guarded_result(scope, tool, value)
        self._end(result=_capped(value, tool.policy.max_chars), final=final, files=files)

    @property
    def _to_run(self) -> dict[str, Any]:
        return self._approval.arguments if self._approval else self._call.arguments

    def _may_start_again(self) -> bool:
        """A function that stopped to wait for a person is known to have got that far, and no further."""
        if self._offered is None:
            return False
        idempotent = self._call.idempotent and self._offered.tool.policy.idempotent
        return idempotent or waits_for_person(self._place.scope.journal.under(self._inside.path))

    async def _run(self, execute: Execute) -> tuple[Any, bool]:
        offered, arguments, inside = self._offered, self._arguments, self._inside
        assert offered and arguments is not None
        call, inside.state.has_siblings = self._call, self._position.calls > 1
        if self._resumed:
            inside.stay_paused()
        if self._approval:
            offered, call = (
                replace(offered, needs_approval=self._approval.needed),
                replace(call, arguments=self._to_run),
            )
        work = execute(offered, arguments, Run(inside), call, self._position)
        try:
            value, final = await within_timeout(offered.tool.policy, inside.steps.supervisor.run(work))
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and not task.cancelling():  # Its own work was cancelled, not the run.
                raise ToolError("The function failed (CancelledError).") from None
            if not offered.tool.policy.idempotent:
                self._end(error=INTERRUPTED, outcome_unknown=True)
            raise
        except ToolError as error:
            raise ToolError(await guarded_result(inside.scope, offered.tool, str(error)), code=error.code) from None
        except (StoreError, ResumeError):
            raise
        except (Exception, SystemExit) as error:
            if offered.tool.nested:
                raise
            logger.exception("%s failed", self._call.function)
            raise ToolError(f"The function failed ({type(error).__name__}).") from None
        return value, final

    def _checked(self) -> dict[str, Any]:
        if self._position.index >= MAX_CALLS:
            raise ToolError(f"Not run: at most {MAX_CALLS} calls can be made at once.")
        if self._offered is None:
            names = self._toolbox.listing(near=self._call.function)
            raise ToolError(f'There is no function "{self._call.function}". You can call: {names}.')
        if not self._readable:
            raise ToolError("The arguments were cut off, or are not one JSON object. Send the whole call again.")
        try:
            checked: dict[str, Any] = self._offered.tool.check(self._to_run)
            if self._offered.tool.takes_files:
                check_named(checked, self._place.scope)
        except ToolError as error:
            raise ToolError(f"Invalid arguments. {error}. Correct them and call again.") from None
        return checked

    def _end(self, **outcome: Any) -> None:
        """The call's state changes are committed with its result, so a crash leaves both or neither."""
        if "error" in outcome:
            outcome["error"] = _capped(well_formed(outcome["error"]), Policy().max_chars)
        call, changes = self._call, [*self._inside.changes(), *self._joined()]
        if (conflicts := self._inside.state.conflicts) and "error" not in outcome:
            outcome = {"error": f"The function ran, but {conflicts[0]}"}
        self._result = ev.ToolResult(call.agent, call.id, call.function, self._to_run, **outcome)
        self._place.queue([*changes, self._result])

    def _joined(self) -> list[ev.StateChanged]:
        inside, values = self._inside.branch, self._place.branch.values
        if inside is self._place.branch:
            return []
        for event in self._inside.events_in_branch():
            if isinstance(event, ev.InputAccepted):
                self._place.apply(event)
        changes = values.join((inside.start, inside.events), conflicts=self._inside.state.conflicts)
        for change in changes:
            change.path = self._inside.path
        return changes


def _capped(value: Any, limit: int) -> Any:
    text = as_text(value)
    return value if len(text) <= limit else f"{text[:limit]}\n[Cut off: {limit:,} of {len(text):,} characters shown.]"
