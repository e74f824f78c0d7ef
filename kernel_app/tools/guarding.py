"""A team's guardrails around a function: `on_output` for the arguments, and `on_input` for what comes back."""

import logging
from collections.abc import Iterator
from typing import Any

from kernel_app.errors import KernelAppError, ToolError
from kernel_app.messages import Call
from kernel_app.run.guardrails import Guardrail, guarded_data, guarded_file, with_guarded_arguments
from kernel_app.run.scope import Scope
from kernel_app.tools.files import WithFiles, mapped
from kernel_app.tools.tool import Tool
from kernel_app.tools.toolbox import Toolbox

logger = logging.getLogger("kernel_app")


async def guarded_call(toolbox: Toolbox, scope: Scope, guardrail: Guardrail, call: Call) -> Call:
    """The words of the function's own schema, and the names of files, are not the model's, so they stay."""
    offered = toolbox.find(call.name)
    if offered and not offered.tool.policy.guard_arguments:
        return call
    fixed = {*_texts_in(offered.tool.input_schema if offered else None), *(it.name for it in scope.log.files.infos)}
    return await with_guarded_arguments(guardrail, call, fixed)


async def guarded_result(scope: Scope, tool: Tool, result: Any) -> Any:
    """JSON data, an error's text, or the files of a result. What an agent or a prompt says has been guarded already.

    The function has run by now, so a guardrail that raises withholds the result and does not fail the run.
    """
    if not (guardrail := scope.team.on_input) or tool.nested or not tool.policy.guard_result:
        return result
    try:
        if not isinstance(result, WithFiles):
            return await guarded_data(guardrail, result)
        files = {id(it): await guarded_file(guardrail, it) for it in result.files}
        return WithFiles(mapped(result.value, lambda it: files.get(id(it), it)), list(files.values()))
    except KernelAppError as error:
        logger.warning("a function's result was withheld: %s", error)
        raise ToolError("A guardrail withheld what the function said. It may have taken effect.") from None


def _texts_in(schema: Any) -> Iterator[str]:
    if isinstance(schema, str):
        yield schema
    elif isinstance(schema, dict | list):
        for item in [*schema, *schema.values()] if isinstance(schema, dict) else schema:
            yield from _texts_in(item)
