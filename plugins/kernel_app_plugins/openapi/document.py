"""Reading a document, and following its references."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable

from kernel_app import ConfigError, YamlFile
from kernel_app_plugins.openapi.swagger import upgraded

MAX_BYTES = 20_000_000
_MAX_FILES, _MAX_HOPS = 1000, 20
_METHODS = ("get", "put", "post", "delete", "patch", "head", "options")


class Document:
    """An OpenAPI 3 or Swagger 2 document. It may refer to other files below `folders`, and never to the web."""

    def __init__(self, data: Any, name: str, uri: str = "", folders: tuple[Path, ...] = ()) -> None:
        self._is_swagger = isinstance(data, dict) and str(data.get("swagger")).startswith("2")
        if not (self._is_swagger or (isinstance(data, dict) and str(data.get("openapi")).startswith("3"))):
            raise ConfigError(f'{name} is not an OpenAPI 3 document: it has no "openapi: 3.x", nor "swagger: 2.0"')
        self.data, self.name = data, name
        self._folders, self._files = folders, 1
        files: Registry[Any] = Registry(retrieve=cache(self._retrieve))  # type: ignore[call-arg]
        self._lookup = cache(files.with_resource(uri, Resource.opaque(data)).resolver(uri).lookup)

    @classmethod
    def from_file(cls, path: Path, base_dir: Path) -> "Document":
        path = path.resolve()
        return cls(_read(path), path.name, path.as_uri(), (path.parent, base_dir.resolve()))

    def operations(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Each method, path and operation, with what the operation inherits written into it."""
        for path, item in (self.data.get("paths") or {}).items():
            item = {} if path.startswith("x-") else self.follow(item or {})
            for method in (key for key in item if key in _METHODS):
                own = item[method] or {}
                inherited = {
                    "parameters": [*(item.get("parameters") or ()), *(own.get("parameters") or ())],
                    "servers": own.get("servers") or item.get("servers") or self.data.get("servers") or [{}],
                }
                yield method.upper(), path, own | inherited

    def complete(self, operation: dict[str, Any]) -> dict[str, Any]:
        """The operation as OpenAPI 3 has it, with the references to its parameters followed."""
        followed = operation | {"parameters": [self.follow(it) for it in operation["parameters"]]}
        return upgraded(self.data, followed) if self._is_swagger else followed

    def security_schemes(self) -> list[dict[str, Any]]:
        schemes = (self.data.get("components") or {}).get("securitySchemes") or self.data.get("securityDefinitions")
        return [self.follow(it) for it in (schemes or {}).values()]

    def follow(self, node: Any) -> Any:
        """What a `$ref` stands for, with the keys beside it. Anything else is returned as it is."""
        for _ in range(_MAX_HOPS):
            if not (isinstance(node, dict) and "$ref" in node):
                return node
            target, beside = self._target(node["$ref"]), {key: it for key, it in node.items() if key != "$ref"}
            node = target | beside if beside else target
        raise ConfigError(f'the reference "{node.get("$ref")}" leads round in a circle')

    def _target(self, reference: str) -> Any:
        try:
            return self._lookup(reference).contents
        except (Unresolvable, TypeError, ValueError) as error:
            refusal = error.__cause__ and error.__cause__.__cause__  # What `_retrieve` raised is wrapped twice.
            why = f"cannot be followed: {refusal}" if refusal else "leads nowhere"
            raise ConfigError(f'the reference "{reference}" {why}') from None

    def _retrieve(self, uri: str) -> Resource[Any]:
        path = Path(url2pathname(urlsplit(uri).path)).resolve()
        if not uri.startswith("file:") or not any(path.is_relative_to(it) for it in self._folders):
            raise ConfigError("it is not to a file in the document's or team's folder")
        if self._files >= _MAX_FILES:
            raise ConfigError(f"the document refers to more than the limit of {_MAX_FILES:,} files")
        self._files += 1
        return Resource.opaque(_rebased(_read(path), uri))


def parse(content: bytes, name: str, *, is_json: bool) -> Any:
    """No error quotes the text, since a reference may name a file that holds keys."""
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{name}: larger than the limit of {MAX_BYTES:,} bytes")
    if re.match(rb"\s*<(!doctype )?html", content, re.IGNORECASE):
        raise ConfigError(f"{name} is a web page. Name the document itself, which is often /openapi.json.")
    if not is_json:
        return YamlFile(Path(name), content, large=True).data
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{name}:{getattr(error, 'lineno', 1)}: not valid JSON: {error}") from None


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    return parse(content, path.name, is_json=path.suffix.lower() == ".json")


def _rebased(node: Any, uri: str) -> Any:
    """The data with its references made absolute, since `follow` merges nodes that come from different files."""
    if isinstance(node, list):
        return [_rebased(item, uri) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: urljoin(uri, it) if key == "$ref" and isinstance(it, str) else _rebased(it, uri)
        for key, it in node.items()
    }
