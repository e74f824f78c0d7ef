"""A request's settings, functions and schema as Pydantic AI takes them."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from kernel_app import ConfigError, ModelRequest, unknown

_ALIASES = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "reasoning_effort": "thinking",
    "stop": "stop_sequences",
}
"""OpenAI's and Gemini's own names, so that an agent's settings hold when its model changes."""
_SETTINGS_CLASSES = {
    "anthropic": "AnthropicModelSettings",
    "google": "GoogleModelSettings",
    "bedrock": "BedrockModelSettings",
}


def translated(settings: Mapping[str, Any], provider: str) -> dict[str, Any]:
    """The settings under Pydantic AI's names. It would drop any other in silence, so that is refused."""
    known, values = _known(provider), {}
    for given, value in settings.items():
        name = _ALIASES.get(given, given)
        if name not in known or (name == "thinking" and isinstance(value, Mapping)):
            name = f"{provider}_{name}"
        if name not in known:
            names = sorted(it.removeprefix(f"{provider}_") for it in known)
            raise ConfigError(f'a model of type "{provider}" has {unknown("setting", given, names)}')
        if name == "stop_sequences" and isinstance(value, str):
            value = [value]
        if value is not None and value != []:
            values[name] = False if (name, value) == ("thinking", "none") else value
    return values


@cache
def _known(provider: str) -> frozenset[str]:
    described = getattr(import_module(f"pydantic_ai.models.{provider}"), _SETTINGS_CLASSES[provider])
    return frozenset({*described.__annotations__, "response_format"} - {"timeout", "max_retries", "tool_choice"})


def settings_for(request: ModelRequest, model: Model) -> Any:
    """Claude caches only what is marked. A strategy's conversation is never sent again, so it is not worth the fee."""
    settings = {name: it for name, it in request.settings.items() if name != "response_format"}
    if model.system != "google" and model.profile.get("supports_cache"):
        settings.setdefault("cache", {"messages": request.purpose == "reply"})
    if request.tools and request.tool_choice != "auto":
        settings["tool_choice"] = request.tool_choice
    return settings


def parameters_for(request: ModelRequest, schema: Mapping[str, Any] | None) -> ModelRequestParameters:
    """Functions are not strict: that mode limits their number and their schemas, and the run checks arguments."""
    tools = [
        ToolDefinition(
            name=tool.name,
            description=tool.description,
            parameters_json_schema={"type": "object", **tool.parameters},
            strict=False,
        )
        for tool in request.tools
    ]
    if schema is None:
        return ModelRequestParameters(function_tools=tools)
    output = OutputObjectDefinition(json_schema=dict(schema), name="answer")
    return ModelRequestParameters(function_tools=tools, output_mode="native", output_object=output)


def enforced_schema(request: ModelRequest, model: Model) -> Mapping[str, Any] | None:
    """What the reply must fit, if this model can be held to it."""
    if not model.profile.get("supports_json_schema_output"):
        return None
    if request.choices:
        choice = {"choice": {"type": "string", "enum": list(request.choices)}}
        return {"type": "object", "properties": choice, "required": ["choice"], "additionalProperties": False}
    schema = request.schema or _schema_in(request.settings.get("response_format"))
    if not schema or schema.get("type") != "object":
        return None
    # Claude's grammar closes every object, so a mapping with free keys would always come back empty.
    return None if model.system != "google" and any(map(_has_free_keys, _within(schema))) else schema


def _schema_in(response_format: Any) -> Mapping[str, Any] | None:
    """Semantic Kernel programs give a pydantic class, or OpenAI's form."""
    if describe := getattr(response_format, "model_json_schema", None):
        return dict(describe())
    return response_format.get("json_schema", {}).get("schema") if isinstance(response_format, Mapping) else None


def _has_free_keys(schema: Mapping[str, Any]) -> bool:
    return schema.get("type") == "object" and bool(schema.get("additionalProperties", "properties" not in schema))


def _within(value: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(value, Mapping):
        yield value
    for item in value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ():
        yield from _within(item)
