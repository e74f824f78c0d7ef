"""A server's tools as ours, over a connection that is made again when it is lost."""

import asyncio
import json
import logging
import shlex
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from mcp import McpError, StdioServerParameters, types
from pydantic import PositiveFloat

from kernel_app import ConfigError, Run, Secrets, Tool, ToolError
from kernel_app_plugins.credentials import checked_headers, web_address
from kernel_app_plugins.mcp.connection import Connection, LostError
from kernel_app_plugins.mcp.transports import Child, Remote

logger = logging.getLogger("kernel_app.mcp")

_STARTUP_SECONDS = 30


class McpPlugin:
    """An MCP server: a `command` to start, or the `url` of one that speaks streamable HTTP.

    `async with` gives its tools. `timeout` is the seconds that one call may take.
    """

    def __init__(
        self,
        command: str | list[str] | None = None,
        args: list[str] | None = None,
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
    ) -> None:
        if bool(command) == bool(url) or (transport and (transport == "stdio") != bool(command)):
            raise ConfigError('an MCP server needs either "command" (stdio) or "url" (http)')
        if (args or env or cwd) if url else headers:
            raise ConfigError('"args", "env" and "cwd" go with "command", and "headers" with "url"')
        variables = {key: str(it).lower() if isinstance(it, bool) else it for key, it in (env or {}).items()}
        headers, address = checked_headers(headers), web_address(url, "url") if url else None
        self._server = (
            Remote(address, headers, Secrets(headers, url=str(address)))
            if address
            else _child(command or "", args, variables, cwd or base_dir)
        )
        self._secrets = self._server.secrets
        self._name, self._timeout = name, request_timeout or timeout
        self._startup_timeout = startup_timeout or min(self._timeout, _STARTUP_SECONDS)
        self._connections: list[Connection] = []

    async def __aenter__(self) -> list[Tool]:
        self._loop = asyncio.get_running_loop()
        try:
            offered = await self._connection().tools()
            if tools := [tool for each in offered if (tool := self._tool(each))]:
                return tools
            raise LostError("it offers no tools")
        except BaseException as error:
            await self.__aexit__()
            if not isinstance(error, LostError):
                raise
            said = f". It said: {words}" if (words := self._server.last_words) else ""
            why = self._secrets.hide(f"{error}{said}")[:500]
            raise ConfigError(f'MCP server "{self._name}" ({self._server}) did not start: {why}') from None

    async def __aexit__(self, *error: object) -> None:
        connections, self._connections = self._connections, []
        await asyncio.gather(*(connection.aclose() for connection in connections))

    def _connection(self) -> Connection:
        if not self._connections or self._connections[-1].over:
            # The one before is kept until the next is lost too, since it may still be stopping its child.
            self._connections = [*self._connections[-1:], Connection(self._server, self._startup_timeout)]
        return self._connections[-1]

    def _tool(self, tool: types.Tool) -> Tool | None:
        hints = tool.annotations or types.ToolAnnotations()
        policy: dict[str, Any] = {
            "timeout": self._timeout,
            "idempotent": bool(hints.readOnlyHint or hints.idempotentHint),
        }
        try:
            call = partial(self._call, tool.name)
            return Tool.from_schema(tool.name, tool.description or tool.title or "", tool.inputSchema, call, **policy)
        except ConfigError as error:
            logger.warning("%s.%s is left out: %s", self._name, tool.name, error)
            return None

    async def _call(self, name: str, arguments: dict[str, Any], run: Run | None) -> Any:
        if not self._connections:
            raise ToolError(f'The server "{self._name}" has been closed.')
        try:
            # A team that was opened by `run_sync` may be awaited from another loop later.
            result = await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(self._send(name, arguments), self._loop)
            )
        except LostError as error:
            why = self._secrets.hide(str(error))
            raise ToolError(
                f'The connection to "{self._name}" was lost ({why}), so the call may or may not have taken effect. '
                "The next call connects again."
            ) from None
        except (McpError, RuntimeError, ValueError) as error:  # The client's own complaints quote the answer.
            raise ToolError(self._secrets.hide(str(error))) from None
        text = "\n".join(map(_text_of, result.content))
        if result.isError:
            raise ToolError(self._secrets.hide(text)[:2000] or "The tool failed.")
        return self._secrets.hide_keys(text) or self._without_keys(result.structuredContent) or ""

    def _without_keys(self, data: dict[str, Any] | None) -> Any:
        text = self._secrets.hide_keys(json.dumps(data))
        with suppress(ValueError):  # A key that was a number leaves no JSON.
            return json.loads(text)
        return text

    async def _send(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """A call is sent a second time only if the server never got it."""
        try:
            return await self._connection().call(name, arguments)
        except LostError as error:
            if error.delivered or not self._connections:
                raise
        return await self._connection().call(name, arguments)


def _child(command: str | list[str], args: list[str] | None, env: dict[str, str], folder: Path) -> Child:
    if not Path(folder).is_dir():
        raise ConfigError(f"cwd: there is no folder {folder}")
    if isinstance(command, str):
        is_program = args is not None or shutil.which(command) or Path(folder, command).is_file()
        command = [command] if is_program else shlex.split(command)
    program, *words = [*command, *(args or [])]
    start = StdioServerParameters(command=program, args=words, env=env, cwd=folder, encoding_error_handler="replace")
    address = next((it for it in words if it.startswith(("http://", "https://"))), "")  # As a bridge is given one.
    return Child(start, Secrets(env, url=address))


def _text_of(content: types.ContentBlock) -> str:
    match content:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"{content.name}: {content.uri}"
        case types.EmbeddedResource():
            return f"[{content.resource.uri} is not text, and cannot be shown]"
        case _:
            return f"[{content.mimeType} data, which cannot be shown]"
