"""One operation: the arguments that a model may give, and where each of them goes."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from kernel_app import ConfigError, unknown
from kernel_app_plugins.openapi.document import Document
from kernel_app_plugins.openapi.schemas import Schema, Schemas

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
JSON = re.compile(r"application/(.+\+)?json|text/json")

_STYLES = ("form", "simple", "label", "matrix", "spaceDelimited", "pipeDelimited", "deepObject", "json")
_NOT_THE_MODELS = re.compile(
    r"authorization|cookie|host|accept|connection|upgrade|te|forwarded|transfer-encoding|content-(type|length|encoding)"
    r"|proxy-.*|x-(forwarded-.*|original-url|rewrite-url|(http-)?method(-override)?)"
)


class UnsupportedError(ConfigError):
    """The operation is valid, but cannot be offered."""


@dataclass(frozen=True, slots=True)
class Slot:
    """Where an argument goes: the `path`, `query`, `header`, `cookie`, a `field` of the body, or the whole `body`."""

    place: str
    name: str
    schema: Schema
    required: bool
    style: str = "form"
    explode: bool = True


@dataclass(frozen=True, slots=True)
class Operation:
    method: str
    path: str
    slots: dict[str, Slot]
    """By the argument's name."""
    media_type: str = ""
    body_required: bool = False

    @property
    def parameters(self) -> Schema:
        required = [
            key for key, it in self.slots.items() if it.required and (it.place != "field" or self.body_required)
        ]
        properties = {key: slot.schema for key, slot in self.slots.items()}
        return {"properties": properties, "required": required, "additionalProperties": False}


class Reader:
    """Reads operations. `fixed` holds the places and lower-case names of what the host alone sets."""

    def __init__(self, document: Document, fixed: Collection[tuple[str, str]]) -> None:
        self._follow, self._schemas, self._fixed = document.follow, Schemas(document), fixed

    def operation(self, method: str, path: str, given: dict[str, Any]) -> Operation:
        if not path.startswith("/") or ".." in path.split("/"):
            raise ConfigError('a path must start with "/" and stay below the server\'s address')
        declared = {(it["in"], it["name"]): it for it in map(self._follow, given["parameters"])}
        in_path = {("path", name): {"in": "path", "name": name} for name in re.findall(r"\{([^}]+)\}", path)}
        slots = [self._parameter(it) for key, it in (in_path | declared).items() if self._is_offered(*key)]
        body = self._follow(given.get("requestBody")) or {}
        media_type = _media_type(body.get("content") or {})
        slots += self._body(body, media_type) if media_type else []
        named: dict[str, Slot] = {}
        for slot in slots:
            key = re.sub(r"[^\w-]+", "_", slot.name).strip("_") or slot.place
            while key in named:
                key += f"_{slot.place}"
            named[key] = slot
        return Operation(method, path, named, media_type.partition(";")[0].strip().lower(), bool(body.get("required")))

    def _is_offered(self, place: str, name: str) -> bool:
        reserved = place == "header" and _NOT_THE_MODELS.fullmatch(name.lower())
        return not reserved and (place, name.lower()) not in self._fixed

    def _parameter(self, given: dict[str, Any]) -> Slot:
        place, content = given["in"], given.get("content")
        if place not in ("path", "query", "header", "cookie"):
            raise ConfigError(f'the parameter "{given["name"]}" cannot be in "{place}"')
        source = next(iter(content.values())) if content else given
        schema = _described(self._schemas.written_out(source.get("schema")), given)
        style = "json" if content else given.get("style", "form" if place in ("query", "cookie") else "simple")
        if style not in _STYLES:
            raise ConfigError(f'the parameter "{given["name"]}": {unknown("style", str(style), _STYLES)}')
        required = place == "path" or given.get("required") is True
        return Slot(place, given["name"], schema, required, style, given.get("explode", style == "form"))

    def _body(self, body: dict[str, Any], media_type: str) -> list[Slot]:
        """The fields of a plain object are arguments themselves, which models get right more often."""
        content = body["content"][media_type] or {}
        schema = self._schemas.written_out(content.get("schema"))
        fields, required = schema.get("properties", {}), schema.get("required", ())
        files = {name for name, it in fields.items() if it.get("items", it).get("format") == "binary"}
        if files & set(required):
            raise UnsupportedError("it uploads a file")
        if not fields or "anyOf" in schema or schema.get("additionalProperties", False) is not False:
            kind = "object" if media_type.startswith((FORM, MULTIPART)) else "" if "json" in media_type else "string"
            schema = schema | {"type": kind} if kind and media_type != "*/*" else schema
            return [Slot("body", "body", _described(schema, body), bool(body.get("required")), "deepObject")]
        slots = []
        for name in (name for name in fields if name not in files):
            how = (content.get("encoding") or {}).get(name, {})
            style = how.get("style", "json" if fields[name].get("type") == "object" else "form")
            slots.append(Slot("field", name, fields[name], name in required, style, how.get("explode", True)))
        return slots


def _media_type(content: Collection[str]) -> str:
    for wanted in (JSON.pattern, re.escape(FORM), MULTIPART, r"\*/\*", "text/plain"):
        for offered in content:
            if re.fullmatch(wanted, offered.partition(";")[0].strip().lower()):
                return offered
    if content:
        raise UnsupportedError(f"its body is {' or '.join(content)}")
    return ""


def _described(schema: Schema, owner: dict[str, Any]) -> Schema:
    return schema | {"description": str(owner["description"])} if owner.get("description") else schema
