"""An operation of a Swagger 2 document, put as OpenAPI 3 has it."""

from typing import Any

Node = dict[str, Any]

_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
_FORMS = "multipart/form-data", "application/x-www-form-urlencoded"


def upgraded(document: Node, operation: Node) -> Node:
    """The operation's parameters must have had their references followed."""
    schemes, consumes, produces = (
        operation.get(it) or document.get(it) or [] for it in ("schemes", "consumes", "produces")
    )
    scheme = "https:" if "https" in schemes else "http:" if "http" in schemes else ""
    address = f"{scheme}//{document['host']}" if document.get("host") else ""
    parameters = operation["parameters"]
    return operation | {
        "servers": [{"url": address + (document.get("basePath") or "/")}],
        "parameters": [_parameter(it) for it in parameters if it["in"] not in ("body", "formData")],
        "requestBody": _json_body(parameters, consumes) or _form_body(parameters, consumes),
        "responses": {"200": {"content": {kind: {} for kind in produces}}},
    }


def _parameter(given: Node) -> Node:
    """A parameter holds its own schema's keys."""
    how = given.get("collectionFormat", "csv")
    style = {"style": _STYLES[how]} if how in _STYLES else {}
    return given | style | {"schema": given.get("schema", given), "explode": how == "multi"}


def _json_body(parameters: list[Node], consumes: list[str]) -> Node | None:
    if not (bodies := [it for it in parameters if it["in"] == "body"]):
        return None
    body = bodies[-1]  # The operation's own comes after that of its path.
    return body | {"content": {kind: {"schema": body.get("schema")} for kind in consumes or ["application/json"]}}


def _form_body(parameters: list[Node], consumes: list[str]) -> Node | None:
    if not (fields := {it["name"]: _parameter(it) for it in parameters if it["in"] == "formData"}):
        return None
    required = [name for name, it in fields.items() if it.get("required") is True]
    schema = {"properties": {name: it["schema"] for name, it in fields.items()}, "required": required}
    has_file = any(it.get("type") == "file" for it in fields.values())
    kind = _FORMS[0] if has_file or (_FORMS[0] in consumes and _FORMS[1] not in consumes) else _FORMS[1]
    return {"required": bool(required), "content": {kind: {"schema": schema, "encoding": fields}}}
