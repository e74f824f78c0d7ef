"""From a model's arguments to a request. No argument can reach beyond its own place in it."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

from aiohttp import FormData

from kernel_app import File, ToolError
from kernel_app_plugins.openapi.operation import FORM, MULTIPART, PLACEHOLDER, SEPARATORS, Operation, Slot

Pairs = list[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class Request:
    """`path` is already percent-encoded, and may end in a query of its own."""

    method: str
    path: str = ""
    query: Pairs = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | FormData | None = None


def request_for(operation: Operation, arguments: dict[str, Any], *, allow_slashes: bool) -> Request:
    """The argument of an upload is a `File`, or a list of them."""
    defaults = {key: it.default for key, it in operation.slots.items() if it.default is not None}
    arguments = arguments | {key: it for key, it in defaults.items() if arguments.get(key) is None}
    given = [(operation.slots[key], value) for key, value in arguments.items()]

    def placed(place: str) -> list[tuple[Slot, Any]]:
        return [(slot, value) for slot, value in given if slot.place == place and value is not None]

    headers = {slot.name: _joined(slot, value) for slot, value in placed("header")}
    if bad := next((name for name, value in headers.items() if not re.fullmatch(r"[ -~]*", value)), None):
        raise ToolError(f"{bad} must be one line of ASCII text.")
    if cookies := placed("cookie"):
        headers["Cookie"] = "; ".join(f"{slot.name}={quote(_joined(slot, value), safe='')}" for slot, value in cookies)
    body = _body(operation, [(slot, value) for slot, value in given if slot.place in ("field", "body")])
    if isinstance(body, File):
        headers["Content-Type"] = body.media_type if "*" in operation.media_type else operation.media_type
        body = body.data
    elif isinstance(body, bytes):
        headers["Content-Type"] = operation.media_type.replace("*/*", "application/json")
    headers |= {"Accept": operation.accept} if operation.accept else {}
    path = _path(operation, {slot.name: (slot, value) for slot, value in placed("path")}, allow_slashes)
    return Request(operation.method, path, _all_pairs(placed("query")), headers, body)


def _path(operation: Operation, given: dict[str, tuple[Slot, Any]], allow_slashes: bool) -> str:
    def fill(name: str) -> str:
        slot, value = given.get(name) or (Slot("path", name, {}, True), "")
        text = _joined(slot, value)
        if slot.segments and not text and operation.method == "GET" and template.endswith(f"{{{name}}}"):
            return ""  # The top folder.
        # Many servers decode %2F before they route, so encoding a slash is not enough.
        parts = re.split(r"[/\\]", text)
        if any(not part.strip(". ") for part in parts) or (len(parts) > 1 and not (allow_slashes or slot.segments)):
            raise ToolError(
                f"{name} must be a path of which no part is empty or only dots."
                if slot.segments
                else f"{name} must be one part of a path: not empty, not only dots, and without a slash."
            )
        prefix = {"label": ".", "matrix": f";{name}="}.get(slot.style, "")
        return prefix + quote(text, safe=",/" if slot.segments else ",")

    template, _, query = operation.path.partition("#")[0].partition("?")
    fixed = "&".join(it for it in query.split("&") if not PLACEHOLDER.fullmatch(it.partition("=")[2]))
    pieces = PLACEHOLDER.split(f"{template}?{fixed}".removesuffix("?"))
    return "".join(fill(it) if index % 2 else quote(it, safe="/%:@!$&'()*+,;=?") for index, it in enumerate(pieces))


def _body(operation: Operation, given: list[tuple[Slot, Any]]) -> bytes | File | FormData | None:
    if not given and not operation.body_required:
        return None
    fields = {slot.name: value for slot, value in given}
    needed = [
        key for key, it in operation.slots.items() if it.place == "field" and it.required and it.name not in fields
    ]
    if needed:
        raise ToolError(f"Also give: {', '.join(needed)}.")
    whole = bool(given) and given[0][0].place == "body"
    value = given[0][1] if whole else fields
    if isinstance(value, File):
        return value
    if operation.media_type not in (FORM, MULTIPART):
        return (_text(value) if operation.media_type == "text/plain" else json.dumps(value)).encode()
    if whole:
        given = [
            (Slot("field", name, {}, False, "deepObject" if isinstance(it, dict) else "form"), it)
            for name, it in value.items()
        ]
    pairs = _all_pairs(it for it in given if not it[0].upload)
    if operation.media_type == FORM:
        return urlencode(pairs).encode()
    form = FormData(pairs, quote_fields=False, default_to_multipart=True)
    for slot, files in (it for it in given if it[0].upload):
        for file in files if isinstance(files, list) else [files]:
            form.add_field(slot.name, file.data, filename=file.name, content_type=file.media_type)
    return form


def _all_pairs(given: Iterable[tuple[Slot, Any]]) -> Pairs:
    return [pair for slot, value in given if value is not None for pair in _pairs(slot, value)]


def _pairs(slot: Slot, value: Any) -> Iterable[tuple[str, str]]:
    if slot.style == "deepObject":
        return _bracketed(slot.name, value)
    if slot.style == "json" or not slot.explode or not isinstance(value, dict | list):
        return [(slot.name, _joined(slot, value))]
    if isinstance(value, dict):
        return [(key, _text(item)) for key, item in value.items()]
    return [(slot.name, _text(item)) for item in value]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", item)
    else:
        yield name, _text(value)


def _joined(slot: Slot, value: Any) -> str:
    if slot.style == "json":
        return json.dumps(value)
    if isinstance(value, dict):
        value = [f"{key}{'=' if slot.explode else ','}{_text(item)}" for key, item in value.items()]
    return SEPARATORS.get(slot.style, ",").join(map(_text, value if isinstance(value, list) else [value]))


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # JSON Schema lets 3.0 pass as an integer, but a server reading "3.0" would not.
    return value if isinstance(value, str) else json.dumps(value)
