"""The tools in whatever was given as a plugin."""

import inspect
import json
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import fields
from functools import partial, partialmethod
from typing import Any

from semantic_kernel import Kernel
from semantic_kernel.functions import (
    KernelArguments,
    KernelFunction,
    KernelFunctionFromMethod,
    KernelFunctionFromPrompt,
    KernelParameterMetadata,
    KernelPlugin,
)

from kernel_app.concurrency import call_off_loop
from kernel_app.errors import ConfigError, ToolError
from kernel_app.run.run import Run
from kernel_app.sk.prompts import Prompt, ValuesError
from kernel_app.tools.marks import UNNAMED, declared_parameters, description_of, is_marked, name_of
from kernel_app.tools.tool import Tool, is_generated, policy_of, tool
from kernel_app.tools.wrappers import unbound_parameters


def tools_of(source: Any) -> list[Tool]:
    """From a function, a `KernelFunction`, a `KernelPlugin`, an object with kernel functions, or a list of these."""
    if isinstance(source, Tool):
        return [source]
    if isinstance(source, KernelFunction):
        return [_from_kernel_function(source)]
    if isinstance(source, KernelPlugin):
        source = source.functions
    if isinstance(source, Mapping | list | tuple):
        return [it for item in (source.values() if isinstance(source, Mapping) else source) for it in tools_of(item)]
    if inspect.isclass(source):
        raise ConfigError(f"a plugin is an object: write {source.__name__}(), not {source.__name__}")
    if _is_function(source):
        return [_from_function(source)]
    if not (methods := marked_methods(source)):
        hint = '. Open it with "async with" first' if isinstance(source, AbstractAsyncContextManager) else ""
        raise ConfigError(f"{type(source).__name__} has no method marked with @kernel_function or @tool{hint}")
    return [_from_function(method) for method in methods]


def marked_methods(plugin: Any) -> list[Any]:
    """The kernel functions of an object or class, found without running its properties."""
    members = {name: inspect.getattr_static(plugin, name, None) for name in dir(plugin)}
    names = [name for name, member in members.items() if callable(member) or isinstance(member, classmethod)]
    methods = [method for name in names if hasattr(method := getattr(plugin, name, None), "__kernel_function__")]
    for name in [name for name, member in members.items() if isinstance(member, partialmethod) and is_marked(member)]:
        own = name_of(members[name])
        methods.append(tool(name=name if own in map(name_of, methods) else own)(getattr(plugin, name)))
    return methods


def plugin_name(source: Any) -> str:
    """What Semantic Kernel would call the plugin. A lone function belongs to none."""
    if isinstance(source, KernelFunction):
        return source.plugin_name
    if not isinstance(source, KernelPlugin) and (_is_function(source) or not marked_methods(source)):
        return ""
    return name if isinstance(name := getattr(source, "name", None), str) else type(source).__name__


def _is_function(source: Any) -> bool:
    """True for a function or a wrapper around one. A callable object with other marked methods is a plugin."""
    if inspect.isroutine(source) or isinstance(source, partial):
        return True
    return callable(source) and (
        hasattr(source, "__wrapped__") or all(it == type(source).__call__ for it in marked_methods(type(source)))
    )


def _from_function(function: Any) -> Tool:
    if is_generated(function) and declared_parameters(function).keys() - {unbound_parameters(function)[0][0].name}:
        return _from_kernel_function(KernelFunctionFromMethod(tool(function)))
    return Tool.from_function(function)


def _from_kernel_function(function: KernelFunction) -> Tool:
    if isinstance(function, KernelFunctionFromPrompt):
        return _from_prompt(function)
    name, description, hidden = function.name, function.description or "", {"kwargs"}
    if isinstance(function, KernelFunctionFromMethod):
        method = function.method
        # What `@kernel_function` makes up for a wrapper is not the function's own.
        name = name_of(method) if name in (UNNAMED, "__call__") else name
        description = description_of(method) if description in ("", type(method).__doc__) else description
        if not is_generated(method):
            parameters = {it.name or "": _stated(it, method) for it in function.parameters}
            return Tool.from_function(method, name=name, description=description, parameters=parameters)
        [rest], bound = unbound_parameters(method)
        hidden |= {rest.name, *bound}
    offered = [it for it in function.parameters if it.include_in_function_choices and it.name not in hidden]
    schema = {
        "properties": {it.name: it.schema_data or {} for it in offered},
        "required": [it.name for it in offered if it.is_required and not it.default_value],
        "additionalProperties": False,
    }

    async def call(arguments: dict[str, Any], run: Run | None) -> Any:
        if isinstance(function, KernelFunctionFromMethod):
            # Its `invoke` would put objects of its own in place of arguments called `service` or `arguments`.
            return await call_off_loop(function.method, **arguments)
        # A bare kernel, since the filters have already been run around this call.
        result = await function.invoke(Kernel(), KernelArguments() | arguments)
        return result.value if result else None

    policy = policy_of(function)
    options = {it.name: getattr(policy, it.name) for it in fields(policy)}
    return Tool.from_schema(name, description, schema, call, **options)


def _stated(parameter: KernelParameterMetadata, method: Any) -> dict[str, Any]:
    """A parameter's metadata. A schema that Semantic Kernel inferred from the hint is left out, as ours is exact."""
    stated = dict(parameter)
    hints = {it.name: it.annotation for it in unbound_parameters(method)[0]}
    untyped = hints.get(parameter.name or "", inspect.Parameter.empty) is inspect.Parameter.empty
    if not untyped or parameter.type_ == "Any":
        inferred = parameter.infer_schema(parameter.type_object, parameter.type_) or {}
        if {**inferred, "description": ""} == {**(parameter.schema_data or {}), "description": ""}:
            del stated["schema_data"]
    return stated


def _from_prompt(function: KernelFunctionFromPrompt) -> Tool:
    prompt = Prompt(function)
    # Semantic Kernel describes an untyped variable as an object, which would refuse plain text.
    properties: dict[str, Any] = {
        name: {"description": name, **prompt.shapes.get(name, {})} for name in prompt.variables
    }
    for variable in function.prompt_template.prompt_template_config.input_variables:
        properties[variable.name]["description"] = variable.description or variable.name
        if (variable.json_schema or "").lstrip().startswith("{"):
            properties[variable.name] |= json.loads(variable.json_schema or "")
    schema = {"properties": properties, "required": prompt.required, "additionalProperties": False}
    title = (function.metadata.additional_properties or {}).get("title", function.name)

    async def call(arguments: dict[str, Any], run: Run | None) -> str:
        if run is None:
            raise ConfigError(f'"{title}" asks a model, so it can be called only within a run')
        try:
            return await prompt.ask(run, arguments)
        except ValuesError as error:
            raise ToolError(str(error)) from error

    return Tool.from_schema(title, function.description or "", schema, call, nested=True, idempotent=True, timeout=None)
