"""One operation: the arguments that a model may give, and where each of them goes."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from kernel_app import ConfigError, unknown
from kernel_app_plugins.openapi.document import Document
from kernel_app_plugins.openapi.schemas import Schema, Schemas

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
JSON = re.compile(r"application/(.+\+)?json|text/json")
PLACEHOLDER = re.compile(r"\{([^}]+)\}")
SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}

_STYLES = ("form", "simple", "label", "matrix", *SEPARATORS, "deepObject", "json")
_SIGNS = {
    "<=": "at_most",
    ">=": "at_least",
    "<": "less_than",
    ">": "greater_than",
    "!=": "not",
    "!": "not",
    "+": "plus",
}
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
    default: Any = None
    """Sent if the model leaves out a parameter that the request cannot do without."""
    segments: bool = False
    """Whether a path argument may be several parts of the path."""


@dataclass(frozen=True, slots=True)
class Operation:
    method: str
    path: str
    slots: dict[str, Slot]
    """By the argument's name."""
    media_type: str = ""
    body_required: bool = False
    accept: str = ""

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
        self._follow, self.schemas, self._fixed = document.follow, Schemas(document), fixed

    def operation(self, method: str, path: str, given: dict[str, Any]) -> Operation:
        if not path.startswith("/") or ".." in path.split("/"):
            raise ConfigError('a path must start with "/" and stay below the server\'s address')
        slots = [self._parameter(it) for key, it in _parameters(path, given).items() if self._is_offered(*key)]
        body = self._follow(given.get("requestBody")) or {}
        media_type = _media_type(body.get("content") or {})
        slots += self._body(body, media_type) if media_type else []
        required = bool(body.get("required"))
        return Operation(method, path, _named(slots), _essence(media_type), required, self._accept(given))

    def _accept(self, given: dict[str, Any]) -> str:
        """JSON if a success can be had as that, or else all that it can be."""
        kinds: dict[str, Any] = {}
        for status, response in (given.get("responses") or {}).items():
            with suppress(ConfigError):  # The call can do without.
                if status.startswith("2") or list(given["responses"]) == ["default"]:
                    kinds |= (self._follow(response) or {}).get("content") or {}
        usable = [it for it in kinds if re.fullmatch(r"[ -~]+/[ -~]+", it)]
        as_json = sorted((it for it in usable if JSON.fullmatch(_essence(it))), key=lambda it: it != "application/json")
        return ", ".join(as_json[:1] or usable)

    def _is_offered(self, place: str, name: str) -> bool:
        reserved = place == "header" and _NOT_THE_MODELS.fullmatch(name.lower())
        return not reserved and (place, name.lower()) not in self._fixed

    def _parameter(self, given: dict[str, Any]) -> Slot:
        place, content = given["in"], given.get("content")
        if place not in ("path", "query", "header", "cookie"):
            raise ConfigError(f'the parameter "{given["name"]}" cannot be in "{place}"')
        source = next(iter(content.values())) if content else given
        schema = _described(self.schemas.written_out(source.get("schema")), given)
        style = "json" if content else given.get("style", "form" if place in ("query", "cookie") else "simple")
        if style not in _STYLES:
            raise ConfigError(f'the parameter "{given["name"]}": {unknown("style", str(style), _STYLES)}')
        required = place == "path" or given.get("required") is True
        default = schema.get("default") if required else None
        segments = True in (given.get("x-multi-segment"), (given.get("schema") or {}).get("x-multi-segment"))
        explode = given.get("explode", style == "form")
        return Slot(place, given["name"], schema, required and default is None, style, explode, default, segments)

    def _body(self, body: dict[str, Any], media_type: str) -> list[Slot]:
        """The fields of a plain object are arguments themselves, which models get right more often."""
        content = body["content"][media_type] or {}
        schema = self.schemas.written_out(content.get("schema"))
        fields, required = schema.get("properties", {}), schema.get("required", ())
        files = {name for name, it in fields.items() if it.get("items", it).get("format") == "binary"}
        if files & set(required):
            raise UnsupportedError("it uploads a file")
        if not fields and schema.get("additionalProperties") is False and "anyOf" not in schema:
            return []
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


def _parameters(path: str, given: dict[str, Any]) -> dict[tuple[str, str], dict[str, Any]]:
    """By place and name. A path may bring a query of its own, as in `/files?action=list&id={id}`."""
    path, _, query = path.partition("#")[0].partition("?")
    found = {("path", name): {"in": "path", "name": name} for name in PLACEHOLDER.findall(path)}
    found |= {(it["in"], it["name"]): it for it in given["parameters"]}
    for name, _, value in (it.partition("=") for it in query.split("&")):
        declared = found.pop(("query", name), {})
        if inner := PLACEHOLDER.fullmatch(value):
            declared = found.pop(("path", inner[1]), {}) or found.pop(("query", inner[1]), declared)
            found["query", name] = declared | {"in": "query", "name": name}
    return found


def _named(slots: list[Slot]) -> dict[str, Slot]:
    """Under names that every model server takes. One that needs no change is not given to another that does."""
    named: dict[str, Slot] = {}
    own = {it.name for it in slots}
    for slot in slots:
        spelt = re.sub("|".join(map(re.escape, _SIGNS)), lambda it: f" {_SIGNS[it[0]]} ", slot.name)
        key = re.sub(r"[^\w-]+", "_", spelt).strip("_") or slot.place
        while key in named or (key != slot.name and key in own):
            key += f"_{slot.place}"
        about = f'{slot.schema.get("description", "")} Sent as "{slot.name}".'.strip()
        is_plain = key.startswith(slot.name) or re.sub(r"[\W_]", "", key) == re.sub(r"[\W_]", "", slot.name)
        named[key] = slot if is_plain else replace(slot, schema=slot.schema | {"description": about})
    return named


def _essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def _media_type(content: Collection[str]) -> str:
    for wanted in (JSON.pattern, re.escape(FORM), MULTIPART, r"\*/\*", "text/plain"):
        for offered in content:
            if re.fullmatch(wanted, _essence(offered)):
                return offered
    if content:
        raise UnsupportedError(f"its body is {' or '.join(content)}")
    return ""


def _described(schema: Schema, owner: dict[str, Any]) -> Schema:
    return schema | {"description": str(owner["description"])} if owner.get("description") else schema
