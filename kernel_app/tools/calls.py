"""From the calls in a model's reply to their results: checked, approved, run once, and logged at each step."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from kernel_app import events as ev
from kernel_app.concurrency import together
from kernel_app.errors import ResumeError, StoreError, ToolError
from kernel_app.log.paths import CALL
from kernel_app.log.transcript import INTERRUPTED
from kernel_app.messages import Call
from kernel_app.run.place import Place
from kernel_app.run.run import Run
from kernel_app.schemas.arguments import parse_arguments
from kernel_app.tools.marks import Policy
from kernel_app.tools.preparation import Prepared
from kernel_app.tools.tool import legal_name
from kernel_app.tools.toolbox import MAX_NAME, Offered, Toolbox
from kernel_app.values import as_text, well_formed

T = TypeVar("T")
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
    place: Place, toolbox: Toolbox, text: str, calls: Sequence[Call], round: int, execute: Execute
) -> list[ev.ToolResult]:
    """Log one reply's text and calls, then run the calls at once.

    The same commit says which calls are refused and which wait, so any other call in the log may have started.
    Calls are therefore prepared before any is queued: after a crash or a cancel there, they are simply made again.
    """
    made = [_Call(place, toolbox, call, Position(round, index, len(calls))) for index, call in enumerate(calls)]
    if unprepared := [call.prepare() for call in made if call.needs_preparing]:
        await together(unprepared)
    if text.strip():
        place.queue([ev.AgentMessage(place.agent.name, text, interim=True)])
    for call in made:
        call.queue()
    for call in made:
        call.begin()
    await place.commit()
    return await together([call.result(execute) for call in made])


async def within_timeout(
    policy: Policy, work: Awaitable[T], late: str = "No result within {:g} s; it may still take effect."
) -> T:
    try:
        async with asyncio.timeout(policy.timeout) as clock:
            return await work
    except TimeoutError:
        if not clock.expired():
            raise
        raise ToolError(late.format(policy.timeout)) from None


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
        self._to_run = self._call.arguments
        """The arguments as JSON data: the model's, or those that a person is shown."""
        self._preview = ""
        self._refusal: ToolError | None = None
        self._result: ev.ToolResult | None = None
        self._arguments: dict[str, Any] | None = None
        self._needs_approval = False

    @property
    def needs_preparing(self) -> bool:
        offered, place = self._offered, self._place
        if not (offered and offered.needs_approval and offered.tool.preparer):
            return False
        return not place.scope.journal.peek(place.path, ev.ToolCall, self._call.id)

    async def prepare(self) -> None:
        """Have the function check and resolve the arguments. If it fails in any way, nobody is asked."""
        try:
            checked = self._checked()
        except ToolError:
            return  # `begin` finds the same, and rejects the call.
        try:
            prepared = await self._prepared(checked)
        except ToolError as error:
            self._refusal = error
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            logger.exception("preparing %s failed", self._call.function)
            self._refusal = ToolError(f"Not run: checking the call failed ({type(error).__name__}).")
        else:
            self._to_run, self._preview = dict(prepared.arguments), prepared.preview

    def queue(self) -> None:
        place, asked, offered = self._place, self._call, self._offered
        [self._call] = place.queue([asked])
        self._resumed = self._call is not asked
        # An agent is played again on a resume, so it must find the state as it was, whatever its siblings did since.
        self._inside = (place.fork if offered and offered.tool.nested else place.at)(CALL + asked.id)

    def begin(self) -> None:
        """Find out what is to become of the call. What the log says of it outranks today's policy."""
        place, call = self._place, self._call
        if done := place.scope.journal.peek(place.path, ev.ToolResult, call.id):
            place.at(CALL + call.id).replay()
            [self._result] = place.queue([done])
            return
        asked = place.scope.journal.peek(place.path, ev.ApprovalNeeded, call.id)
        decided = place.scope.journal.peek(place.path, ev.ApprovalDecided, call.id)
        if self._resumed:
            self._to_run = (decided or asked or call).arguments
        started = self._resumed and (decided.approved if decided else not asked)
        gone = self._offered is None and not started
        if self._resumed and (gone or self._offered is not self._toolbox.find(call.function)):
            raise ResumeError(f'the log no longer fits the team: "{call.agent}" has lost "{call.function}"')
        if started and not (call.idempotent and self._offered and self._offered.tool.policy.idempotent):
            self._end(error=INTERRUPTED)
            return
        if self._refusal:
            self._end(error=str(self._refusal))
            return
        try:
            self._arguments = self._checked()
        except ToolError as error:
            self._end(error=str(error), rejected=True)
            return
        assert self._offered
        if asked or self._offered.needs_approval:
            self._needs_approval = True
            place.queue([ev.ApprovalNeeded(*self._about, self._preview)])

    async def result(self, execute: Execute) -> ev.ToolResult:
        if self._result is None:
            try:
                if self._needs_approval:
                    await self._approval()
                value, final = await self._run(execute)
                self._end(result=value, final=final)
            except ToolError as error:
                self._end(error=str(error))
            finally:
                self._inside.state.close()
                await self._place.commit()
        assert self._result
        return self._result

    @property
    def _about(self) -> tuple[str, str, str, dict[str, Any]]:
        return self._call.agent, self._call.id, self._call.function, self._to_run

    async def _prepared(self, checked: Mapping[str, Any]) -> Prepared:
        """The preview, and all the arguments that are to run."""
        assert self._offered and self._offered.tool.preparer
        tool, inside = self._offered.tool, self._place.at(CALL + self._call.id)
        work = self._offered.tool.preparer(checked, Run(inside))
        try:
            prepared = await within_timeout(tool.policy, work, "Not run: checking the call took over {:g} s.")
        finally:
            inside.state.close()
        arguments = {**self._to_run, **prepared.arguments}
        try:
            tool.check(arguments)
        except ToolError as error:  # The fault is the function's, so the model cannot correct it.
            raise ValueError(f"`prepare` gave arguments that its function does not take: {error}") from None
        return Prepared(prepared.preview, arguments)

    async def _run(self, execute: Execute) -> tuple[Any, bool]:
        offered, arguments, inside = self._offered, self._arguments, self._inside
        assert offered and arguments is not None

        work = execute(offered, arguments, Run(inside), self._call, self._position)
        try:
            value, final = await within_timeout(offered.tool.policy, inside.steps.supervisor.run(work))
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and not task.cancelling():  # Its own work was cancelled, not the run.
                raise ToolError("The function failed (CancelledError).") from None
            if not offered.tool.policy.idempotent:
                self._end(error=INTERRUPTED)
            raise
        except (ToolError, StoreError, ResumeError):
            raise
        except (Exception, SystemExit) as error:
            if offered.tool.nested:
                raise
            logger.exception("%s failed", self._call.function)
            raise ToolError(f"The function failed ({type(error).__name__}).") from None
        return _capped(value, offered.tool.policy.max_chars), final

    def _checked(self) -> dict[str, Any]:
        if self._position.index >= MAX_CALLS:
            raise ToolError(f"Not run: at most {MAX_CALLS} calls can be made at once.")
        if self._offered is None:
            names = ", ".join(spec.name for spec in self._toolbox.specs) or "none"
            raise ToolError(f'There is no function "{self._call.function}". You can call: {names}.')
        if not self._readable:
            raise ToolError("The arguments were cut off, or are not one JSON object. Send the whole call again.")
        try:
            checked: dict[str, Any] = self._offered.tool.check(self._to_run)
        except ToolError as error:
            raise ToolError(f"Invalid arguments. {error}. Correct them and call again.") from None
        return checked

    async def _approval(self) -> None:
        place, call = self._place, self._call
        decided = place.scope.journal.peek(place.path, ev.ApprovalDecided, call.id)
        if decided is None:
            decision = place.answer(call.id, f"{call.function} needs approval")
            await place.commit(decided := ev.ApprovalDecided(*self._about, decision.approved, decision.reason))
        if not decided.approved:
            raise ToolError(f"The user did not approve this call, so it was not run. {decided.reason}".strip())

    def _end(self, **outcome: Any) -> None:
        """The call's state changes are committed with its result, so a crash leaves both or neither."""
        if "error" in outcome:
            outcome["error"] = _capped(well_formed(outcome["error"]), Policy().max_chars)
        self._result = ev.ToolResult(*self._about, **outcome)
        self._place.queue([*self._inside.changes(), *self._joined(), self._result])

    def _joined(self) -> list[ev.StateChanged]:
        inside, values = self._inside.branch, self._place.branch.values
        changes = [] if inside is self._place.branch else values.join(inside.start, inside.events)
        for change in changes:
            change.path = self._inside.path
        return changes


def _capped(value: Any, limit: int) -> Any:
    text = as_text(value)
    return value if len(text) <= limit else f"{text[:limit]}\n[Cut off: {limit:,} of {len(text):,} characters shown.]"
