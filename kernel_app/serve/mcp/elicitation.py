"""Putting a question, or a call that needs approval, to the person behind an MCP client."""

from collections.abc import Mapping
from typing import Any, Literal

from mcp import McpError, types
from mcp.server.session import ServerSession

from kernel_app import events as ev
from kernel_app.errors import ConfigError
from kernel_app.run.pause import Decision
from kernel_app.schemas.arguments import parse_arguments
from kernel_app.serve.outcomes import waiting_calls
from kernel_app.values import as_text

_PLAIN_TYPES = ("string", "number", "integer", "boolean")
_FIELD_KEYS = ("type", "title", "description", "enum", "minimum", "maximum", "minLength", "maxLength", "default")


class Person:
    """Each method gives None if the client cannot ask, or the person closes the form."""

    def __init__(self, client: ServerSession, request: types.RequestId) -> None:
        self._client, self._request, about = client, request, client.client_params
        offered = about.capabilities.elicitation if about else None
        self._reachable = bool(offered and (offered.form or not offered.url))
        self.name = f"mcp:{about.clientInfo.name if about else ''}"

    async def answer(self, question: ev.InputNeeded) -> str | Literal[False] | None:
        """False if they decline."""
        schema = question.schema or {}
        if fields := _flat_fields(schema):
            message = f"{question.problem} {question.question}".strip()
            reply = await self._ask(message, fields, schema.get("required", []))
        else:
            kind = {"type": "string", "enum": list(question.choices)} if question.choices else _field(schema)
            field = (kind or {"type": "string"}) | {"title": "Answer"}
            reply = await self._ask(question.prompt, {"answer": field}, ["answer"])
        if reply is None:
            return None
        given = reply.content or {}
        return reply.action == "accept" and as_text(given if fields else given.get("answer", ""))

    async def decide(self, call: ev.ApprovalNeeded, problem: str = "") -> Decision | None:
        """Approval is the person's to give, so it is no argument for the client's model."""
        fields = {
            "approve": {"type": "boolean", "title": f"Run {call.function}", "default": False},
            "changes": {"type": "string", "title": "Arguments to change, as a JSON object (optional)"},
            "reason": {"type": "string", "title": "Reason to deny (optional)"},
        }
        reply = await self._ask(f"{problem}\n\n{waiting_calls([call])}".lstrip(), fields, ["approve"])
        if reply is None:
            return None
        given = reply.content or {}
        if reply.action != "accept" or given.get("approve") is not True:
            return Decision(False, str(given.get("reason") or ""), by=self.name)
        changes = str(given.get("changes") or "").strip() or "{}"
        if not changes.startswith("{") or (arguments := parse_arguments(changes)) is None:
            raise ConfigError('the changes must be a JSON object, such as {"amount": 250}', code="invalid_arguments")
        return Decision(True, arguments=arguments, by=self.name)

    async def _ask(self, message: str, fields: Mapping[str, Any], required: list[str]) -> types.ElicitResult | None:
        if not self._reachable:
            return None
        try:
            form = {"type": "object", "properties": fields, "required": required}
            reply = await self._client.elicit(message, form, self._request)
        except McpError:
            return None
        return None if reply.action == "cancel" else reply


def _flat_fields(schema: Mapping[str, Any]) -> dict[str, Any]:
    """MCP's forms hold plain values alone. Anything deeper is asked for as JSON, in one field of text."""
    fields = {name: _field(it) for name, it in schema.get("properties", {}).items()}
    return fields if all(fields.values()) else {}


def _field(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, Mapping) or schema.get("type") not in _PLAIN_TYPES:
        return {}
    kept = [key for key in _FIELD_KEYS if key != "enum" or schema["type"] == "string"]
    return {key: schema[key] for key in kept if schema.get(key) is not None}
