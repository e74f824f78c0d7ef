"""A server's tools and resources as our functions."""

import asyncio
import logging
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from mcp import McpError, types
from pydantic import NonNegativeFloat, PositiveFloat, ValidationError

from kernel_app import ConfigError, Run, Secrets, Tool, ToolError, unknown
from kernel_app_plugins.credentials import checked_headers, web_address
from kernel_app_plugins.mcp.catalog import list_resources, list_tools
from kernel_app_plugins.mcp.client import Client, Request
from kernel_app_plugins.mcp.connection import LostError
from kernel_app_plugins.mcp.results import resource_result, tool_result
from kernel_app_plugins.mcp.transports import Child, Remote

logger = logging.getLogger("kernel_app.mcp")

_STARTUP_SECONDS = 30
_LIST = "List the documents and data that this server has to read: all, or those whose line contains some text."
_READ = "Read one of this server's resources by its URI. In a template's URI, fill in each {part} first."


class McpPlugin:
    """An MCP server: a `command` to start, or the `url` of one that speaks streamable HTTP.

    `async with` gives its tools. `timeout` is the seconds that one call may take, and `hold` those for which it is
    kept open while its question waits. Destructive tools need approval, but for those in `skip_approval`.
    A call that is lost at its question is sent again only if a person agrees, unless its tool is in `asks_first`.
    """

    def __init__(
        self,
        command: str | list[str] | None = None,
        args: list[str | bool] | None = None,
        env: dict[str, str | bool] | None = None,
        cwd: Path | None = None,
        url: str | None = None,
        headers: dict[str, str] | None = None,
        transport: Literal["stdio", "http", "streamable-http", "streamable_http"] | None = None,
        timeout: PositiveFloat = 60,
        request_timeout: PositiveFloat | None = None,
        startup_timeout: PositiveFloat | None = None,
        name: str = "mcp",
        base_dir: Path = Path(),
        skip_approval: bool | list[str] = False,
        resources: bool = True,
        hold: NonNegativeFloat = 3600,
        asks_first: bool | list[str] = False,
    ) -> None:
        if bool(command) == bool(url) or (transport and (transport == "stdio") != bool(command)):
            raise ConfigError('an MCP server needs either "command" (stdio) or "url" (http)')
        if (args or env or cwd) if url else headers:
            raise ConfigError('"args", "env" and "cwd" go with "command", and "headers" with "url"')
        headers, address = checked_headers(headers), web_address(url, "url") if url else None
        self._server = (
            Remote(address, headers, Secrets(headers, url=str(address)))
            if address
            else _child(command or "", args, env or {}, cwd or base_dir)
        )
        self._secrets = self._server.secrets
        self._name, self._timeout = name, request_timeout or timeout
        self._startup_timeout = startup_timeout or min(self._timeout, _STARTUP_SECONDS)
        self._skip_approval, self._asks_first, self._resources, self._hold = skip_approval, asks_first, resources, hold
        self._listed: tuple[list[Any], bool] = [], False
        self._tools: list[Tool] = []

    async def __aenter__(self) -> list[Tool]:
        self._client = Client(self._name, self._server, self._startup_timeout, self._hold)
        self._listing = asyncio.Lock()
        try:
            await self._client.connected()
            if not await self._list():
                raise LostError("it offers no tools or resources")
            names = [it.title for it in self._tools]
            for setting, chosen in {"skip_approval": self._skip_approval, "asks_first": self._asks_first}.items():
                if isinstance(chosen, list) and (stray := next((it for it in chosen if it not in names), None)):
                    raise ConfigError(f"{setting}: {self._name} has {unknown('tool', stray, names)}")
        except BaseException as error:
            await self._client.aclose()
            if isinstance(error, ConfigError) or not isinstance(error, LostError | McpError | ValueError):
                raise
            said = f". It said: {words}" if (words := self._server.complaint) else ""
            why = self._secrets.hide(f"{error}{said}")[:500]
            raise ConfigError(f'MCP server "{self._name}" ({self._server}) did not start: {why}') from None
        return self._tools

    async def __aexit__(self, *error: object) -> None:
        await self._client.aclose()

    async def current_tools(self) -> list[Tool]:
        """The same list as before, unless the server's has changed."""
        if self._client.changed or self._listing.locked():
            try:
                await self._client.on_loop(self._list())
            except (LostError, McpError, ValueError, ToolError) as error:
                logger.warning("%s could not be listed again: %s", self._name, self._secrets.hide(str(error)))
        return self._tools

    async def _list(self) -> list[Tool]:
        async with self._listing:
            if self._client.changed:
                connection, self._client.changed = await self._client.connected(), False
                try:
                    async with asyncio.timeout(self._startup_timeout):
                        tools = await list_tools(connection)
                        listed = tools, self._resources and bool(await list_resources(connection, 1))
                except TimeoutError:
                    raise LostError(f"no list within {self._startup_timeout:g} s (startup_timeout)") from None
                if listed != self._listed:
                    offered = [*(self._resource_tools() if listed[1] else ()), *filter(None, map(self._tool, tools))]
                    self._listed, self._tools = listed, list({it.title: it for it in offered}.values())
        return self._tools

    def _tool(self, listed: Any) -> Tool | None:
        try:
            tool = types.Tool.model_validate(listed)
            if tool.execution and tool.execution.taskSupport == "required":
                raise ConfigError("it can only be run as an MCP task")
            return self._function(tool)
        except (ConfigError, ValidationError) as error:
            name = listed.get("name") if isinstance(listed, dict) else listed
            logger.warning("%s.%s is left out: %s", self._name, name, " ".join(str(error).split()))
            return None

    def _function(self, tool: types.Tool) -> Tool:
        async def call(arguments: dict[str, Any], run: Run | None) -> Any:
            request = Request("tools/call", {"name": tool.name, "arguments": arguments}, tool.name, repeatable, first)
            with self._explained():
                return tool_result(await self._client.call(request, run), self._secrets)

        hints, first = tool.annotations or types.ToolAnnotations(), _covers(self._asks_first, tool.name)
        repeatable = bool(hints.readOnlyHint or hints.idempotentHint)
        destructive = bool(hints.destructiveHint and not hints.readOnlyHint)
        approval = destructive and not _covers(self._skip_approval, tool.name)
        policy: dict[str, Any] = {"timeout": self._timeout, "idempotent": repeatable, "approval": approval}
        return Tool.from_schema(tool.name, tool.description or tool.title or "", tool.inputSchema, call, **policy)

    def _resource_tools(self) -> list[Tool]:
        async def lines() -> list[str]:
            return await list_resources(await self._client.connected())

        async def find(arguments: dict[str, Any], run: Run | None) -> str:
            words = arguments.get("containing", "").casefold()
            with self._explained():
                found = [it for it in await self._client.on_loop(lines()) if words in it.casefold()]
            return self._secrets.hide_keys("\n".join(found)) or "There is no such resource."

        async def read(arguments: dict[str, Any], run: Run | None) -> Any:
            request = Request("resources/read", {"uri": arguments["uri"]}, "read_resource", repeatable=True)
            with self._explained():
                return resource_result(await self._client.call(request, run), self._secrets)

        text, policy = {"type": "string"}, dict[str, Any](timeout=self._timeout, idempotent=True)
        return [
            Tool.from_schema("list_resources", _LIST, {"properties": {"containing": text}}, find, **policy),
            Tool.from_schema(
                "read_resource", _READ, {"properties": {"uri": text}, "required": ["uri"]}, read, **policy
            ),
        ]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except LostError as error:
            effect = "may or may not have taken effect" if error.delivered else "was not made"
            raise ToolError(
                f'The connection to "{self._name}" was lost ({self._secrets.hide(str(error))}), so the call {effect}. '
                "The next call connects again.",
                code="outcome_unknown" if error.delivered else "",
            ) from None
        except (McpError, ValidationError) as error:
            raise ToolError(self._secrets.hide(str(error))[:2000]) from None


def _covers(setting: bool | list[str], tool: str) -> bool:
    return setting if isinstance(setting, bool) else tool in setting


def _text(value: str | bool) -> str:
    return str(value).lower() if isinstance(value, bool) else value


def _child(command: str | list[str], args: list[str | bool] | None, env: dict[str, str | bool], folder: Path) -> Child:
    if not Path(folder).is_dir():
        raise ConfigError(f"cwd: there is no folder {folder}")
    if isinstance(command, str):
        is_program = args is not None or shutil.which(command) or Path(folder, command).is_file()
        command = [command] if is_program else shlex.split(command) or [command]
    program = str(Path(command[0]).expanduser()) if command[0].startswith("~") else command[0]
    words = [program, *command[1:], *map(_text, args or ())]
    variables = {name: _text(it) for name, it in env.items()}
    address = next((it for it in words if it.startswith(("http://", "https://"))), "")  # As a bridge is given one.
    return Child(words, variables, Path(folder), Secrets(variables, url=address))
