"""A function that a model can call."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias

from semantic_kernel import Kernel
from semantic_kernel.filters import FunctionInvocationContext
from semantic_kernel.functions import FunctionResult, KernelFunction, KernelFunctionMetadata

from kernel_app.models.request import JsonSchema
from kernel_app.run.run import Run
from kernel_app.sk.connectors import parameters_of
from kernel_app.tools.marks import Policy
from kernel_app.tools.schemas import shape_of
from kernel_app.tools.signatures import Signature

Body: TypeAlias = Callable[[Mapping[str, Any], Run | None, Kernel], Awaitable[Any]]


class Tool(KernelFunction):
    """A `KernelFunction` whose arguments are checked against the very schema that the model is shown."""

    title: str
    """The name as its author wrote it, which need not be one that a server takes."""
    input_schema: dict[str, Any]
    check: Callable[[Any], Any]
    body: Body
    policy: Policy = Policy()
    hosted: tuple[str, ...] = ()
    nested: bool = False
    """True if it runs agents or prompts, whose failure is the run's and is not told to the model."""

    @classmethod
    def from_function(cls, function: Callable[..., Any]) -> Tool:
        """From a plain function, or one marked with `@tool` or `@kernel_function`."""
        signature = Signature(function)
        name = getattr(function, "__kernel_function_name__", None) or getattr(function, "__name__", "function")
        description = getattr(function, "__kernel_function_description__", None) or function.__doc__ or ""
        return cls._assemble(
            name,
            inspect.cleandoc(description),
            signature.shape.schema,
            check=signature.shape.check,
            body=signature.call,
            policy=getattr(function, "__tool_policy__", Policy()),
            hosted=tuple(signature.hosted),
        )

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        parameters: JsonSchema,
        call: Callable[[dict[str, Any], Run | None], Awaitable[Any]],
        *,
        nested: bool = False,
        **policy: Any,
    ) -> Tool:
        """From a JSON Schema and an async `call(arguments, run)`. `policy` is as for `@tool`."""
        shape = shape_of({"type": "object", "properties": {}, **parameters})

        async def body(arguments: Mapping[str, Any], run: Run | None, kernel: Kernel) -> Any:
            return await call(dict(arguments), run)

        fields = {"check": shape.check, "body": body, "policy": Policy(**policy), "nested": nested}
        return cls._assemble(name, description, shape.schema, **fields)

    @classmethod
    def _assemble(cls, name: str, description: str, schema: JsonSchema, **fields: Any) -> Tool:
        metadata = KernelFunctionMetadata(name=legal_name(name), description=description, is_prompt=False)
        metadata.parameters.extend(parameters_of(schema))
        return cls(metadata=metadata, title=name, input_schema=dict(schema), **fields)

    async def _invoke_internal(self, context: FunctionInvocationContext) -> None:
        """Serves Semantic Kernel's own `invoke`, which passes the host's values among the arguments."""
        given, offered = context.arguments, self.input_schema["properties"]
        arguments = self.check({name: value for name, value in given.items() if name in offered})
        arguments |= {name: given[name] for name in self.hosted if name in given}
        context.result = FunctionResult(function=self.metadata, value=await self.body(arguments, None, context.kernel))

    _invoke_internal_stream = _invoke_internal


def legal_name(name: str) -> str:
    """The name in the letters that every server takes."""
    return re.sub(r"[^0-9A-Za-z_-]", "_", name) or "_"
