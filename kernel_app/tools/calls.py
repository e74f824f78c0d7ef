"""From the calls in a model's reply to their results: checked, approved, run once, and logged at each step."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from kernel_app import events as ev
from kernel_app.concurrency import together
from kernel_app.errors import ResumeError, StoreError, ToolError
from kernel_app.log.paths import CALL
from kernel_app.log.transcript import INTERRUPTED
from kernel_app.messages import Call
from kernel_app.run.limits import Stop
from kernel_app.run.run import Run
from kernel_app.sk.execution import Place, execute
from kernel_app.tools.arguments import parse_arguments
from kernel_app.tools.marks import Policy
from kernel_app.tools.tool import legal_name
from kernel_app.tools.toolbox import MAX_NAME, Toolbox
from kernel_app.values import as_text, well_formed

logger = logging.getLogger("kernel_app")

MAX_CALLS = 128
"""The most calls of one reply that are run."""


async def run_calls(run: Run, toolbox: Toolbox, text: str, calls: Sequence[Call], step: int) -> list[ev.ToolResult]:
    """Log one reply's text and calls together, then run the calls at once."""
    pending = [_Call(run, toolbox, call, Place(step, index, len(calls))) for index, call in enumerate(calls)]
    said = [ev.AgentMessage(run.agent.name, text, interim=True)] if text.strip() else []
    logged = await run.emit(*said, *(call.event for call in pending))
    return await together([call.result(event) for call, event in zip(pending, logged[len(said) :], strict=True)])


class _Call:
    def __init__(self, run: Run, toolbox: Toolbox, call: Call, place: Place) -> None:
        self._run, self._toolbox, self._place = run, toolbox, place
        self._inside = run.at(CALL + call.id)
        self._offered = offered = toolbox.find(call.name)
        arguments = parse_arguments(call.arguments, offered.tool.input_schema if offered else None)
        self._readable = arguments is not None
        hosted = offered.tool.hosted if offered else ()
        self.event = ev.ToolCall(
            run.agent.name,
            call.id,
            offered.label if offered else call.name,
            {name: value for name, value in (arguments or {}).items() if name not in hosted},
            offered.name if offered else legal_name(call.name)[:MAX_NAME],
        )

    async def result(self, logged: ev.Event) -> ev.ToolResult:
        assert isinstance(logged, ev.ToolCall)
        if done := self._run.recall(ev.ToolResult, logged.id):
            self._inside.replay()
            return done
        if logged.function != self.event.function:
            raise ResumeError(f'the log no longer fits the team: "{logged.agent}" has lost "{logged.function}"')
        resumed, self.event = logged is not self.event, logged
        try:
            arguments = self._checked()
        except ToolError as error:
            return await self._finish(error=str(error), rejected=True)
        try:
            return await self._finish(**await self._attempt(arguments, resumed))
        except ToolError as error:
            return await self._finish(error=str(error))

    async def _attempt(self, arguments: dict[str, Any], resumed: bool) -> dict[str, Any]:
        assert self._offered
        tool = self._offered.tool
        if self._offered.needs_approval:
            resumed = await self._approval()
        if resumed and not tool.policy.idempotent:
            raise ToolError(INTERRUPTED)
        try:
            async with asyncio.timeout(tool.policy.timeout) as clock:
                value, final = await execute(self._offered, arguments, self._inside, self.event, self._place)
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and not task.cancelling():  # Its own work was cancelled, not the run.
                raise ToolError("The function failed (CancelledError).") from None
            if not tool.policy.idempotent:
                await self._finish(error=INTERRUPTED)
            raise
        except (ToolError, StoreError):
            raise
        except Exception as error:
            if clock.expired():
                raise ToolError(f"No result within {tool.policy.timeout:g} s; it may still take effect.") from None
            if tool.nested:
                raise
            logger.exception("%s failed", self.event.function)
            raise ToolError(f"The function failed ({type(error).__name__}).") from None
        return {"result": _capped(value, tool.policy.max_chars), "final": final}

    def _checked(self) -> dict[str, Any]:
        if self._place.index >= MAX_CALLS:
            raise ToolError(f"Not run: at most {MAX_CALLS} calls can be made at once.")
        if self._offered is None:
            names = ", ".join(spec.name for spec in self._toolbox.specs) or "none"
            raise ToolError(f'There is no function "{self.event.function}". You can call: {names}.')
        if not self._readable:
            raise ToolError("The arguments were cut off, or are not one JSON object. Send the whole call again.")
        try:
            checked: dict[str, Any] = self._offered.tool.check(self.event.arguments)
        except ToolError as error:
            raise ToolError(f"Invalid arguments. {error}. Correct them and call again.") from None
        return checked

    async def _approval(self) -> bool:
        """Stop the run unless a person has answered. True if the yes is from before an interruption."""
        run, call = self._run, self.event
        about = call.agent, call.id, call.function, call.arguments
        await run.emit(ev.ApprovalNeeded(*about))
        decided = earlier = run.recall(ev.ApprovalDecided, call.id)
        if decided is None:
            if (decision := run.scope.decisions.get(call.id)) is None:
                raise Stop("awaiting_approval", f"{call.function} needs approval")
            await run.emit(decided := ev.ApprovalDecided(*about, decision.approved, decision.reason))
        if not decided.approved:
            raise ToolError(f"The user did not approve this call, so it was not run. {decided.reason}".strip())
        return earlier is not None

    async def _finish(self, **outcome: Any) -> ev.ToolResult:
        """The call's state changes are committed with its result, so a crash leaves both or neither."""
        call = self.event
        if "error" in outcome:
            outcome["error"] = _capped(well_formed(outcome["error"]), Policy().max_chars)
        result = ev.ToolResult(call.agent, call.id, call.function, call.arguments, **outcome)
        await self._run.emit(*self._inside.pending(), result)
        return result


def _capped(value: Any, limit: int) -> Any:
    text = as_text(value)
    return value if len(text) <= limit else f"{text[:limit]}\n[Cut off: {limit:,} of {len(text):,} characters shown.]"
