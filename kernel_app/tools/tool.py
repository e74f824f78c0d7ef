"""A function that a model can call, and the decorator that marks one."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partialmethod
from typing import Any, TypeAlias, TypeVar, overload

from semantic_kernel import Kernel
from semantic_kernel.filters import FunctionInvocationContext
from semantic_kernel.functions import (
    FunctionResult,
    KernelFunction,
    KernelFunctionFromMethod,
    KernelFunctionMetadata,
    KernelParameterMetadata,
    kernel_function,
)

from kernel_app.models.request import JsonSchema
from kernel_app.run.run import Run
from kernel_app.schemas.shape import shape_of
from kernel_app.tools.hints import evaluated
from kernel_app.tools.marks import Policy, declared_parameters, declared_policy, description_of, is_marked, name_of
from kernel_app.tools.preparation import Hook
from kernel_app.tools.signatures import KNOWN_NAMES, Metadata, Signature
from kernel_app.tools.wrappers import duplicate, unbound_parameters

F = TypeVar("F", bound=Callable[..., Any])
Body: TypeAlias = Callable[[Mapping[str, Any], Run | None, Kernel], Awaitable[Any]]


class Tool(KernelFunction):
    """A `KernelFunction` whose arguments are checked against the very schema that the model is shown."""

    title: str
    """The name as its author wrote it, which need not be one that a server takes."""
    input_schema: dict[str, Any]
    check: Callable[[Any], Any]
    body: Body
    policy: Policy = Policy()
    preparer: Hook | None = None
    condition: Hook | None = None
    hosted: tuple[str, ...] = ()
    takes_kernel: bool = False
    takes_files: bool = False
    nested: bool = False
    """True if it runs agents or prompts, whose failure is the run's and is not told to the model."""

    @classmethod
    def from_function(
        cls, function: Callable[..., Any], *, name: str = "", description: str = "", parameters: Metadata | None = None
    ) -> Tool:
        """From a plain function, one marked with `@tool` or `@kernel_function`, or a wrapper such as a partial.

        `name`, `description` and Semantic Kernel's metadata of the `parameters` replace the function's own.
        """
        signature = Signature(function, parameters)
        return cls._assemble(
            name or name_of(function),
            inspect.cleandoc(description) or description_of(function),
            signature.shape.schema,
            function,
            check=signature.shape.check,
            body=signature.call,
            policy=declared_policy(function),
            hosted=tuple(signature.hosted),
            takes_kernel=signature.takes_kernel,
            takes_files=signature.takes_files,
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
        takes_files: bool = False,
        **policy: Any,
    ) -> Tool:
        """From a JSON Schema and an async `call(arguments, run)`. `policy` is as for `@tool`.

        `takes_files` says that it reads the session's files with `run.file`, so that any kind may be attached.
        """
        shape = shape_of({"type": "object", "properties": {}, **parameters}, partial=True)

        async def body(arguments: Mapping[str, Any], run: Run | None, kernel: Kernel) -> Any:
            return await call(dict(arguments), run)

        fields = {"check": shape.check, "body": body, "policy": Policy(**policy), "nested": nested}
        return cls._assemble(name, description, shape.schema, takes_files=takes_files, **fields)

    @classmethod
    def _assemble(cls, name: str, description: str, schema: JsonSchema, function: Any = None, **fields: Any) -> Tool:
        policy = fields["policy"]
        about = name, schema["properties"], function, fields.get("hosted", ()), fields["takes_files"]
        fields["preparer"] = Hook("prepare", policy.prepare, *about) if policy.prepare else None
        fields["condition"] = Hook("approval", policy.approval, *about) if callable(policy.approval) else None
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


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = ...,
    description: str | None = ...,
    approval: bool | Callable[..., Any] = ...,
    prepare: Callable[..., Any] | None = ...,
    idempotent: bool = ...,
    timeout: float | None = ...,
    max_chars: int = ...,
    guard_arguments: bool = ...,
    guard_result: bool = ...,
) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None, description: str | None = None, **policy: Any) -> Any:
    """Semantic Kernel's `@kernel_function`, with a say in how the function is called.

    `approval`: a person must say yes first: always, or if this function of any of its arguments, by name, is true.
    `idempotent`: it is safe to run again if a crash interrupts it.
    `timeout`: the seconds it may take (60). `max_chars`: how much of its result a model is sent (20,000).
    `prepare`: checks and resolves the arguments before a person is asked, and returns `Prepared` or a preview.
    `guard_arguments`, `guard_result`: false keeps the team's `on_output`, or its `on_input`, away from these.
    A function that is marked already stays as it is: the result is a copy, with only the given options changed.
    """

    def mark(target: Any) -> Any:
        if isinstance(target, staticmethod | classmethod):
            return type(target)(mark(target.__func__))
        if isinstance(target, partialmethod):
            return partialmethod(mark(duplicate(target.func)), *target.args, **target.keywords)
        marks = _kernel_marks(target, name or name_of(target), description or description_of(target))
        marks["__tool_policy__"] = replace(declared_policy(target, marked=True), **policy)
        if is_marked(target) or inspect.ismethod(target) or not hasattr(target, "__dict__"):
            target = duplicate(target)
        for key, value in marks.items():
            setattr(target, key, value)
        return target

    return mark if function is None else mark(function)


def _kernel_marks(function: Any, name: str, description: str) -> dict[str, Any]:
    """The attributes that `@kernel_function` sets. It is given a stand-in, as it fails on a hint it cannot evaluate."""

    def hint(written: Any) -> Any:
        found, missing = evaluated(written, function, KNOWN_NAMES)
        return Any if missing else found

    def stand_in() -> None: ...

    parameters, bound = unbound_parameters(function)
    returns = getattr(function, "__annotations__", {}).get("return", inspect.Signature.empty)
    vars(stand_in)["__signature__"] = inspect.Signature(
        [it.replace(annotation=hint(it.annotation)) for it in parameters], return_annotation=returns and hint(returns)
    )
    marks = dict(vars(kernel_function(stand_in, name=name, description=description)))
    del marks["__signature__"]
    streams = inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function)
    marks["__kernel_function_streaming__"] = streams
    earlier = {key: it for key, it in declared_parameters(function).items() if key not in bound}
    if earlier and is_generated(function):
        marks["__kernel_function_parameters__"] = list(earlier.values())
    else:
        own = marks["__kernel_function_parameters__"]
        marks["__kernel_function_parameters__"] = [{**earlier.get(it["name"], {}), **it} for it in own]
    return marks


def is_generated(function: Any) -> bool:
    """True for what Semantic Kernel's own MCP and OpenAPI plugins make: `**kwargs`, described on the side."""
    return [it.kind for it in unbound_parameters(function)[0]] == [inspect.Parameter.VAR_KEYWORD]


def policy_of(function: Callable[..., Any] | KernelFunction) -> Policy:
    """The policy of a function, of a wrapper around one, or of a `KernelFunction`."""
    if isinstance(function, KernelFunctionFromMethod):
        return declared_policy(function.method)
    if isinstance(function, KernelFunction):
        return function.policy if isinstance(function, Tool) else Policy()
    return declared_policy(function)


def parameters_of(schema: JsonSchema) -> list[KernelParameterMetadata]:
    """A schema's properties as Semantic Kernel's parameters, whose names are otherwise too restricted."""
    return [
        KernelParameterMetadata.model_construct(
            name=name,
            description=field.get("description") if isinstance(field, dict) else None,
            schema_data=field,
            is_required=name in schema.get("required", ()),
        )
        for name, field in schema.get("properties", {}).items()
    ]


def legal_name(name: str) -> str:
    """The name in the letters that every server takes."""
    return re.sub(r"[^0-9A-Za-z_-]", "_", name) or "_"
