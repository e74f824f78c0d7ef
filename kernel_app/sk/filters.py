"""Running Semantic Kernel's filters around our own calls."""

from collections.abc import Awaitable, Callable, Sequence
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
