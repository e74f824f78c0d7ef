"""A request's settings in the words of chat completions, from which the Responses API's are made too."""

from typing import Any

from kernel_app.models.dialect import Dialect
from kernel_app.models.request import JsonSchema, ModelRequest


def settings_for(request: ModelRequest, dialect: Dialect) -> dict[str, Any]:
    """The user's settings, over those extras of ours that the server has not refused."""
    extras = {name: value for name, value in _extras(request).items() if name not in dialect.quirks}
    settings = extras | dict(request.settings)
    settings |= settings.pop("extra_body", None) or {}
    if stops := settings.pop("stop_sequences", None):  # What Semantic Kernel's prompt files call it.
        settings.setdefault("stop", stops)
    if not settings.get("stream"):
        settings.pop("stream_options", None)
    if not request.tools:
        settings.pop("parallel_tool_calls", None)  # OpenAI refuses it without tools.
    elif request.tool_choice != "auto":
        settings.setdefault("tool_choice", dialect.tool_choice(request.tool_choice))
    if describe := getattr(settings.get("response_format"), "model_json_schema", None):
        settings["response_format"] = _format(describe(), strict=False)
    return settings


def _extras(request: ModelRequest) -> dict[str, Any]:
    extras: dict[str, Any] = {"stream": True, "stream_options": {"include_usage": True}}
    if request.choices:
        choice = {"choice": {"type": "string", "enum": request.choices}}
        schema = {"type": "object", "properties": choice, "required": ["choice"], "additionalProperties": False}
        extras |= {"temperature": 0, "response_format": _format(schema, strict=True)}
    elif request.schema and request.schema.get("type") == "object":
        # Strict mode refuses optional fields and most keywords, and the caller validates the reply anyway.
        extras["response_format"] = _format(request.schema, strict=False)
    return extras


def _format(schema: JsonSchema, *, strict: bool) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": strict, "schema": schema}}
