"""Whether one call needs a person's yes, what they are shown, and what comes of their answer."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

from kernel_app import events as ev
from kernel_app.errors import ToolError, unknown
from kernel_app.log.paths import CALL
from kernel_app.run.guardrails import guarded
from kernel_app.run.pause import Pause
from kernel_app.run.place import Place
from kernel_app.run.run import Run
from kernel_app.schemas.arguments import parse_arguments
from kernel_app.tools.guarding import guarded_result
from kernel_app.tools.marks import within_timeout
from kernel_app.tools.preparation import Prepared, as_prepared
from kernel_app.tools.tool import Tool
from kernel_app.tools.toolbox import Offered
from kernel_app.values import as_text, jsonable

logger = logging.getLogger("kernel_app")


class Approval:
    def __init__(self, place: Place, offered: Offered, call: ev.ToolCall) -> None:
        self._place, self._offered, self._call = place, offered, call
        self.arguments = call.arguments
        """As JSON data: the model's, those that a person is shown, or those that they edited."""
        self.preview = ""
        self.needed = offered.needs_approval
        self.refusal: ToolError | None = None

    async def prepare(self) -> None:
        """Have the function resolve or refuse the arguments, and see whether a condition for approval holds."""
        try:
            self._offered.tool.check(self.arguments)
        except ToolError:
            return  # The call is rejected when it is begun.
        try:
            await self._resolve(self.arguments)
        except ToolError as error:
            self.refusal = error
        else:
            self.needed = self.needed or await self._meets_condition()

    def request(self, problem: str = "") -> ev.ApprovalNeeded:
        return ev.ApprovalNeeded(*self._about, self.preview, problem)

    async def wait(self) -> None:
        """Returns if the call is to run. An edit that will not do leaves it waiting as it was."""
        place, waiting_for = self._place, f"{self._call.function} needs approval"
        if decided := place.scope.journal.peek(place.path, ev.ApprovalDecided, self._call.id):
            place.apply(decided)
        else:
            decision, shown = place.answer(self._call.id, waiting_for), self.arguments
            try:
                if decision.approved and decision.arguments:
                    await self._resolve(edited(self._offered.tool, shown, decision.arguments))
            except ToolError as error:
                await place.commit(self.request(str(error)))
                raise Pause(waiting_for, self._call.id) from None
            answer = decision.approved, decision.reason, decision.by, self.arguments != shown
            await place.commit(decided := ev.ApprovalDecided(*self._about, *answer))
        if not decided.approved:
            raise ToolError(f"The user did not approve this call, so it was not run. {decided.reason}".strip())

    @property
    def _about(self) -> tuple[str, str, str, dict[str, Any]]:
        return self._call.agent, self._call.id, self._call.function, self.arguments

    async def _resolve(self, arguments: dict[str, Any]) -> None:
        tool, prepared = self._offered.tool, Prepared()
        try:
            if tool.preparer:
                prepared = as_prepared(await self._ask(tool.preparer, arguments), tool.preparer.hosted)
                _must_fit(tool, {**arguments, **prepared.arguments})
        except ToolError as error:
            raise ToolError(await guarded_result(self._place.scope, tool, str(error))) from None
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            logger.exception("preparing %s failed", self._call.function)
            raise ToolError(f"Not run: checking the call failed ({type(error).__name__}).") from None
        self.arguments = {**arguments, **prepared.arguments}
        self.preview = await guarded(self._place.on_output, prepared.preview)

    async def _meets_condition(self) -> bool:
        """A condition that cannot be decided counts as met, so that a person looks at the call."""
        tool, rules = self._offered.tool, self._offered.rules
        defaults = {key: it["default"] for key, it in tool.input_schema["properties"].items() if _has_default(it)}
        try:
            if rules and any(rule.holds_for(defaults | jsonable(tool.check(self.arguments))) for rule in rules):
                return True
            return tool.condition is not None and await self._ask(tool.condition, self.arguments) not in (False, 0)
        except Exception:
            logger.exception("the condition for approving %s failed", self._call.function)
            return True

    async def _ask(self, hook: Any, arguments: dict[str, Any]) -> Any:
        tool, inside = self._offered.tool, self._place.at(CALL + self._call.id)
        try:
            work = hook(tool.check(arguments), Run(inside))
            return await within_timeout(tool.policy, work, "Not run: checking the call took over {:g} s.")
        finally:
            inside.state.close()


def edited(tool: Tool, shown: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments with a person's changes, read and checked as a model's are. Raises `ToolError`."""
    known = tool.input_schema["properties"]
    is_open = tool.input_schema.get("additionalProperties", not known)
    if stray := [name for name in changes if name not in known and (name in tool.hosted or not is_open)]:
        raise ToolError(f"it has {unknown('argument', str(stray[0]), known)}")
    try:
        arguments = parse_arguments(as_text(jsonable({**shown, **changes})), tool.input_schema)
    except ValueError:
        arguments = None
    if arguments is None:
        raise ToolError("the arguments must be JSON data")
    checked = tool.check(arguments)
    numbers = {name: it for name in changes if type(it := checked.get(name)) in (int, float, bool)}
    return arguments | numbers  # So that the log has 250 where "250" was typed.


def _must_fit(tool: Tool, arguments: dict[str, Any]) -> None:
    try:
        tool.check(arguments)
    except ToolError as error:  # The fault is the function's, so the model cannot correct it.
        raise ValueError(f"`prepare` gave arguments that its function does not take: {error}") from None


def _has_default(field: Any) -> bool:
    return isinstance(field, dict) and "default" in field
