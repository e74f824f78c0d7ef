"""Reading an operation's parameters, and naming its arguments."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kernel_app import ConfigError, unknown
from kernel_app_plugins.openapi.bodies import body_of
from kernel_app_plugins.openapi.document import Document
from kernel_app_plugins.openapi.operation import JSON, PLACEHOLDER, SEPARATORS, Operation, Slot, bare_type, described
from kernel_app_plugins.openapi.schemas import Schemas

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
_RESERVED_HEADERS = re.compile(
    r"authorization|cookie|host|accept|connection|upgrade|te|forwarded|transfer-encoding|content-(type|length|encoding)"
    r"|proxy-.*|x-(forwarded-.*|original-url|rewrite-url|(http-)?method(-override)?)"
)


class Reader:
    """Reads operations. `fixed` holds the places and lower-case names of what the host alone sets."""

    def __init__(self, document: Document, fixed: Collection[tuple[str, str]]) -> None:
        self._follow, self.schemas, self._fixed = document.follow, Schemas(document), fixed

    def operation(self, method: str, path: str, given: dict[str, Any]) -> Operation:
        if not path.startswith("/") or ".." in path.split("/"):
            raise ConfigError('a path must start with "/" and stay below the server\'s address')
        slots = [self._parameter(it) for key, it in _parameters(path, given).items() if self._is_offered(*key)]
        body = self._follow(given.get("requestBody")) or {}
        media_type, in_body = body_of(body, self.schemas)
        slots += in_body
        required = bool(body.get("required"))
        return Operation(method, path, _named(slots), bare_type(media_type), required, self._accept(given))

    def _accept(self, given: dict[str, Any]) -> str:
        """JSON if a success can be had as that, or else all that it can be."""
        kinds: dict[str, Any] = {}
        for status, response in (given.get("responses") or {}).items():
            with suppress(ConfigError):  # The call can do without.
                if status.startswith("2") or list(given["responses"]) == ["default"]:
                    kinds |= (self._follow(response) or {}).get("content") or {}
        usable = [it for it in kinds if re.fullmatch(r"[ -~]+/[ -~]+", it)]
        as_json = sorted(
            (it for it in usable if JSON.fullmatch(bare_type(it))), key=lambda it: it != "application/json"
        )
        return ", ".join(as_json[:1] or usable)

    def _is_offered(self, place: str, name: str) -> bool:
        reserved = place == "header" and _RESERVED_HEADERS.fullmatch(name.lower())
        return not reserved and (place, name.lower()) not in self._fixed

    def _parameter(self, given: dict[str, Any]) -> Slot:
        place, content = given["in"], given.get("content")
        if place not in ("path", "query", "header", "cookie"):
            raise ConfigError(f'the parameter "{given["name"]}" cannot be in "{place}"')
        source = next(iter(content.values())) if content else given
        schema = described(self.schemas.inlined(source.get("schema")), given)
        style = "json" if content else given.get("style", "form" if place in ("query", "cookie") else "simple")
        if style not in _STYLES:
            raise ConfigError(f'the parameter "{given["name"]}": {unknown("style", str(style), _STYLES)}')
        required = place == "path" or given.get("required") is True
        default = schema.get("default") if required else None
        segments = True in (given.get("x-multi-segment"), (given.get("schema") or {}).get("x-multi-segment"))
        explode = given.get("explode", style == "form")
        return Slot(place, given["name"], schema, required and default is None, style, explode, default, segments)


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
