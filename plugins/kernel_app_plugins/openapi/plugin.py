"""From settings and a document to tools."""

import logging
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat
from yarl import URL

from kernel_app import ConfigError, File, Run, Secrets, Tool, ToolError, unknown
from kernel_app_plugins.credentials import checked_headers, web_address
from kernel_app_plugins.openapi.document import MAX_BYTES, Document, parse
from kernel_app_plugins.openapi.operation import Operation, UnsupportedError
from kernel_app_plugins.openapi.reader import Reader
from kernel_app_plugins.openapi.request import Request, request_for
from kernel_app_plugins.openapi.schemas import MAX_PARTS_IN_ALL
from kernel_app_plugins.openapi.server import Server

logger = logging.getLogger("kernel_app.openapi")

MAX_OPERATIONS = 5000
_MAX_DESCRIPTION = 1024  # Azure OpenAI refuses a longer one.


def openapi_plugin(
    document: str | Path | None = None,
    base_url: str | None = None,
    headers: dict[str, str] | None = None,
    query: dict[str, str] | None = None,
    operations: list[str] | None = None,
    timeout: PositiveFloat = 60,
    allow_slashes: bool = False,
    path: Path | None = None,
    spec: str | None = None,
    server_url: str | None = None,
    base_dir: Path = Path(),
) -> list[Tool] | AbstractAsyncContextManager[list[Tool]]:
    """A tool for each operation of an OpenAPI or Swagger `document`. For an address, `async with` gives them.

    `base_url` replaces the document's servers. `headers` and `query` go with every request, unseen by the model.
    `path` and `spec` are other names for `document`, and `server_url` for `base_url`.
    """
    if not (source := document or path or spec):
        raise ConfigError('"document" is missing: the file or address of an OpenAPI document')
    base = web_address(given, "base_url") if (given := base_url or server_url) else None
    api = _Api(base, checked_headers(headers), query or {}, operations, timeout, allow_slashes)
    if isinstance(source, str) and "://" in source:
        return _fetched(web_address(source, "document"), api)
    return api.tools(Document.from_file(base_dir / Path(source).expanduser(), base_dir))


@dataclass(frozen=True, slots=True, repr=False)
class _Api:
    base: URL | None
    headers: dict[str, str]
    query: dict[str, str]
    wanted: list[str] | None
    timeout: float
    allow_slashes: bool
    fetched_from: URL | None = None

    def tools(self, document: Document) -> list[Tool]:
        with _at(document.name):
            reader, chosen = Reader(document, self._fixed(document)), self._chosen(document)
        # All are read before any becomes a tool, which is slower, so that a document past a limit is refused at once.
        read, tools, faults = [], [], list[ConfigError]()
        for name, (method, path, given) in chosen.items():
            with self._leaving_out(where := f"{document.name}: {method} {path}", faults):
                whole = document.complete(given)
                read.append((where, name, reader.operation(method, path, whole), whole))
            if reader.schemas.total > MAX_PARTS_IN_ALL:
                limit = f"the limit of {MAX_PARTS_IN_ALL:,} parts"
                raise ConfigError(f'{document.name}: its schemas pass {limit}. Name fewer with "operations".')
        for where, name, operation, whole in read:
            with self._leaving_out(where, faults):
                tools.append(self._tool(name, operation, whole))
        if not tools:
            raise faults[0] if faults else ConfigError(f"{document.name} has no operation that can be called")
        for fault in faults:
            logger.warning("%s. That operation is left out.", str(fault).removesuffix("."))
        return tools

    @contextmanager
    def _leaving_out(self, where: str, faults: list[ConfigError]) -> Iterator[None]:
        """One operation does not stop the rest, unless the team has named it and the document is wrong about it."""
        try:
            with _at(where):
                yield
        except ConfigError as error:
            if self.wanted and not isinstance(error, UnsupportedError):
                raise
            faults.append(error)

    def _fixed(self, document: Document) -> set[tuple[str, str]]:
        keys = [(it["in"], it["name"]) for it in document.security_schemes() if it.get("type") == "apiKey"]
        keys += [*(("header", name) for name in self.headers), *(("query", name) for name in self.query)]
        return {(place, name.lower()) for place, name in keys}

    def _chosen(self, document: Document) -> dict[str, tuple[str, str, dict[str, Any]]]:
        found: dict[str, tuple[str, str, dict[str, Any]]] = {}
        for method, path, given in document.operations():
            made_up = "_".join([method.lower(), *re.findall(r"\w+", path)])
            name = str(given.get("operationId") or made_up)
            found[f"{name}_{len(found)}" if name in found else name] = method, path, given
        if stray := next((name for name in self.wanted or () if name not in found), None):
            raise ConfigError(unknown("operation", stray, found))
        chosen = found if self.wanted is None else {name: found[name] for name in self.wanted}
        if len(chosen) > MAX_OPERATIONS:
            raise ConfigError(f'more than the limit of {MAX_OPERATIONS:,} operations. Name some with "operations".')
        return chosen

    def _tool(self, name: str, operation: Operation, given: dict[str, Any]) -> Tool:
        async def call(arguments: dict[str, Any], run: Run | None) -> Any:
            arguments |= {key: await _files(it, run) for key, it in arguments.items() if key in uploads}
            return await server.call(request_for(operation, arguments, allow_slashes=self.allow_slashes))

        texts = dict.fromkeys(str(given[key]).strip() for key in ("summary", "description") if given.get(key))
        about = "\n".join(texts)[:_MAX_DESCRIPTION] or f"{operation.method} {operation.path}"
        uploads = [key for key, it in operation.slots.items() if it.upload]
        reads = operation.method in ("GET", "HEAD", "OPTIONS")
        server = Server(self.base or self._address(given["servers"][0]), self.headers, self.query)
        return Tool.from_schema(
            name, about, operation.parameters, call, idempotent=reads, timeout=self.timeout, takes_files=bool(uploads)
        )

    def _address(self, server: dict[str, Any]) -> URL:
        text = re.sub(r"\{(\w+)\}", lambda it: str(server["variables"][it[1]]["default"]), server.get("url", "/"))
        source = self.fetched_from
        url = source.join(URL(text)) if source else URL(f"https:{text}" if text.startswith("//") else text)
        if url.scheme not in ("http", "https"):
            raise ConfigError('the document gives no server\'s address. Set "base_url".')
        if source and (self.headers or self.query) and url.origin() != source.origin():
            raise ConfigError(f'the document would send your credentials to {url.origin()}. Set "base_url" to agree.')
        return url


async def _files(names: str | list[str], run: Run | None) -> File | list[File]:
    if run is None:
        raise ToolError("A file can be uploaded only from a session.")
    return await run.file(names) if isinstance(names, str) else [await run.file(it) for it in names]


@contextmanager
def _at(where: str) -> Iterator[None]:
    """A document is not validated beforehand, so its wrong shapes show as Python's errors."""
    try:
        yield
    except ConfigError as error:
        raise type(error)(f"{where}: {error}") from None
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ConfigError(f"{where}: not valid OpenAPI: {cause}") from error


@asynccontextmanager
async def _fetched(url: URL, api: _Api) -> AsyncIterator[list[Tool]]:
    secrets = Secrets(url=str(url))
    name = secrets.hide_keys(str(url.origin().with_path(url.path)))
    is_the_api = api.base is None or api.base.origin() == url.origin()
    server = Server(url.with_path("/", keep_query=True), *((api.headers, api.query) if is_the_api else ({}, {})))
    try:
        response, content = await server.send(Request("GET", url.raw_path), MAX_BYTES, api.timeout)
    except ToolError as error:
        raise ConfigError(f"{name}: {secrets.hide(str(error))[:200]}") from None
    is_json = "json" in response.content_type or url.suffix == ".json"
    data = parse(content, secrets.hide_keys(url.name) or name, is_json=is_json)
    yield replace(api, fetched_from=url).tools(Document(data, name))
