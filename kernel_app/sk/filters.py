"""Running our own calls inside Semantic Kernel's filters."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from semantic_kernel import Kernel
from semantic_kernel.connectors.ai import PromptExecutionSettings
from semantic_kernel.contents import ChatHistory, FunctionCallContent
from semantic_kernel.filters import (
    AutoFunctionInvocationContext,
    FilterTypes,
    FunctionInvocationContext,
    PromptRenderContext,
)
from semantic_kernel.functions import FunctionResult, KernelArguments, KernelFunction

from kernel_app.events import ToolCall
from kernel_app.run.run import Run
from kernel_app.sk.contents import to_content
from kernel_app.sk.results import as_result
from kernel_app.sk.tool_kernel import kernel_for
from kernel_app.tools.calls import Position
from kernel_app.tools.files import read_named
from kernel_app.tools.toolbox import Offered
from kernel_app.values import jsonable

C = TypeVar("C", AutoFunctionInvocationContext, FunctionInvocationContext, PromptRenderContext)

_KINDS = {
    AutoFunctionInvocationContext: FilterTypes.AUTO_FUNCTION_INVOCATION,
    FunctionInvocationContext: FilterTypes.FUNCTION_INVOCATION,
    PromptRenderContext: FilterTypes.PROMPT_RENDERING,
}
_REFERENCED = {
    kind.__name__: kind
    for kind in (
        Kernel,
        ChatHistory,
        FunctionCallContent,
        FunctionResult,
        KernelArguments,
        KernelFunction,
        PromptExecutionSettings,
    )
}


async def filtered(kernels: Sequence[Kernel], kind: type[C], inner: Callable[[C], Awaitable[None]], **fields: Any) -> C:
    """Run `inner` inside the filters of each kernel, the last outermost, and return the context."""
    kind.model_rebuild(_types_namespace=_REFERENCED)  # Semantic Kernel leaves this to whoever first needs it.
    context = kind(kernel=kernels[0], **fields)
    stack: Any = inner
    for kernel in kernels:
        stack = kernel.construct_call_stack(_KINDS[kind], stack)
    await stack(context)
    return context


async def execute(
    offered: Offered, checked: Mapping[str, Any], run: Run, call: ToolCall, position: Position
) -> tuple[Any, bool]:
    """Run one function inside both kinds of function filter. Gives its result, and whether a filter ended the turn."""
    tool, kernels = offered.tool, run.kernels
    arguments = {**checked, **{name: run.values[name] for name in tool.hosted if name in run.values}}
    own = kernel_for(run, approved=offered.needs_approval) if tool.takes_kernel else kernels[0]
    if not any(kernel.function_invocation_filters or kernel.auto_function_invocation_filters for kernel in kernels):
        return as_result(await tool.body(arguments, run, own)), False
    if tool.takes_files:
        await read_named(checked, run)  # So that a filter can look into them.
    function = tool.model_copy(update={"metadata": tool.metadata.model_copy(update={"plugin_name": offered.plugin})})

    async def call_body(context: FunctionInvocationContext) -> None:
        context.result = FunctionResult(function=function.metadata, value=await tool.body(context.arguments, run, own))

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
        function_call_content=FunctionCallContent(id=call.id, name=call.name, arguments=jsonable(call.arguments)),
        chat_history=ChatHistory(messages=[to_content(message) for message in run.transcript.view(call.agent)]),
        request_sequence_index=position.round,
        function_sequence_index=position.index,
        function_count=position.calls,
    )
    return as_result(context.function_result), context.terminate
