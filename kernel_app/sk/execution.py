"""Running one function, inside Semantic Kernel's two kinds of function filter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from semantic_kernel.contents import ChatHistory, FunctionCallContent, TextContent
from semantic_kernel.contents.chat_message_content import ChatMessageContent
from semantic_kernel.filters import AutoFunctionInvocationContext, FunctionInvocationContext
from semantic_kernel.functions import FunctionResult, KernelArguments

from kernel_app.errors import ToolError
from kernel_app.events import ToolCall
from kernel_app.run.run import Run
from kernel_app.sk.contents import to_content
from kernel_app.sk.filters import filtered
from kernel_app.tools.toolbox import Offered
from kernel_app.values import jsonable


@dataclass(frozen=True, slots=True)
class Place:
    """Which call this is: the `index` among the `calls` of the turn's reply number `step`."""

    step: int
    index: int
    calls: int


async def execute(
    offered: Offered, checked: Mapping[str, Any], run: Run, call: ToolCall, place: Place
) -> tuple[Any, bool]:
    """The function's result as JSON data, and whether a filter asked to end the turn with it."""
    tool, kernels = offered.tool, run.kernels
    arguments = {**checked, **{name: run.values[name] for name in tool.hosted if name in run.values}}
    if not any(kernel.function_invocation_filters or kernel.auto_function_invocation_filters for kernel in kernels):
        return as_result(await tool.body(arguments, run, kernels[0])), False
    function = tool.model_copy(update={"metadata": tool.metadata.model_copy(update={"plugin_name": offered.plugin})})

    async def call_body(context: FunctionInvocationContext) -> None:
        value = await tool.body(context.arguments, run, kernels[0])
        context.result = FunctionResult(function=function.metadata, value=value)

    async def invoke(outer: AutoFunctionInvocationContext) -> None:
        fields = {"function": function, "arguments": outer.arguments}
        outer.function_result = (await filtered(kernels, FunctionInvocationContext, call_body, **fields)).result

    context = await filtered(
        kernels,
        AutoFunctionInvocationContext,
        invoke,
        function=function,
        arguments=KernelArguments() | arguments,
        function_result=FunctionResult(function=function.metadata, value=None),
        function_call_content=FunctionCallContent(id=call.id, name=call.name, arguments=call.arguments),
        chat_history=ChatHistory(messages=[to_content(message) for message in run.transcript.view(call.agent)]),
        request_sequence_index=place.step,
        function_sequence_index=place.index,
        function_count=place.calls,
    )
    return as_result(context.function_result), context.terminate


def as_result(value: Any) -> Any:
    """What a function returned, as JSON data."""
    while isinstance(value, FunctionResult):
        value = value.value
    parts = value if isinstance(value, list) else [value]
    if parts and all(isinstance(part, TextContent | ChatMessageContent) for part in parts):
        return "\n".join(map(str, parts))
    try:
        return jsonable(value)
    except ValueError:
        if str(value) != repr(value):
            return jsonable(str(value))
        raise ToolError(f"The function ran, but its result ({type(value).__name__}) has no JSON form.") from None
