"""The tools in whatever was given as a plugin."""

import inspect
import json
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from semantic_kernel import Kernel
from semantic_kernel.functions import (
    KernelArguments,
    KernelFunction,
    KernelFunctionFromMethod,
    KernelFunctionFromPrompt,
    KernelPlugin,
)

from kernel_app.concurrency import call_off_loop
from kernel_app.errors import ConfigError, ToolError
from kernel_app.run.run import Run
from kernel_app.sk.prompts import Prompt, ValuesError
from kernel_app.tools.tool import Tool


def tools_of(source: Any) -> list[Tool]:
    """From a function, a `KernelFunction`, a `KernelPlugin`, an object with kernel functions, or a list of these."""
    if isinstance(source, Tool):
        return [source]
    if isinstance(source, KernelFunction):
        return [_from_kernel_function(source)]
    if isinstance(source, KernelPlugin):
        source = source.functions
    if isinstance(source, Mapping | list | tuple):
        return [
            tool for item in (source.values() if isinstance(source, Mapping) else source) for tool in tools_of(item)
        ]
    if inspect.isclass(source):
        raise ConfigError(f"a plugin is an object: write {source.__name__}(), not {source.__name__}")
    if inspect.isroutine(source) or (callable(source) and not marked_methods(source)):
        return [Tool.from_function(source)]
    if not (methods := marked_methods(source)):
        hint = '. Open it with "async with" first' if isinstance(source, AbstractAsyncContextManager) else ""
        raise ConfigError(f"{type(source).__name__} has no method marked with @kernel_function or @tool{hint}")
    return [tool for method in methods for tool in tools_of(_declared(method))]


def marked_methods(plugin: Any) -> list[Any]:
    """The kernel functions of an object or class, found without running its properties."""
    members = {name: inspect.getattr_static(plugin, name, None) for name in dir(plugin)}
    names = [name for name, member in members.items() if callable(member) or isinstance(member, classmethod)]
    return [method for name in names if hasattr(method := getattr(plugin, name, None), "__kernel_function__")]


def plugin_name(source: Any) -> str:
    """What Semantic Kernel would call the plugin. A lone function belongs to none."""
    if isinstance(source, KernelFunction):
        return source.plugin_name
    if not isinstance(source, KernelPlugin) and (inspect.isroutine(source) or not marked_methods(source)):
        return ""
    return name if isinstance(name := getattr(source, "name", None), str) else type(source).__name__


def _declared(method: Any) -> Any:
    return KernelFunctionFromMethod(method) if _is_generated(method) else method


def _is_generated(method: Any) -> bool:
    """True for what Semantic Kernel's own MCP and OpenAPI plugins make: `**kwargs`, described on the side."""
    return {it.kind for it in inspect.signature(method).parameters.values()} == {inspect.Parameter.VAR_KEYWORD}


def _from_kernel_function(function: KernelFunction) -> Tool:
    if isinstance(function, KernelFunctionFromPrompt):
        return _from_prompt(function)
    if isinstance(function, KernelFunctionFromMethod) and not _is_generated(function.method):
        return Tool.from_function(function.method)
    offered = [it for it in function.parameters if it.include_in_function_choices and it.name != "kwargs"]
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

    return Tool.from_schema(function.name, function.description or "", schema, call)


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
            return await run.prompt(prompt, arguments)
        except ValuesError as error:
            raise ToolError(str(error)) from error

    return Tool.from_schema(title, function.description or "", schema, call, nested=True, idempotent=True, timeout=None)
