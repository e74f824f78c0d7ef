"""What a server offers: its tools and its resources."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from mcp import McpError

from kernel_app_plugins.mcp.connection import Connection

MAX_LISTED = 1000
_RESOURCE_LISTS = {"resources/templates/list": "resourceTemplates", "resources/list": "resources"}


async def list_tools(connection: Connection) -> list[Any]:
    if not (await connection.started()).tools:
        return []
    tools = [it async for it in _pages(connection, "tools/list", "tools", MAX_LISTED + 1)]
    if len(tools) > MAX_LISTED:
        raise ValueError(f"it offers more than the limit of {MAX_LISTED:,} tools")
    return tools


async def list_resources(connection: Connection, limit: int = MAX_LISTED) -> list[str]:
    """A line for each resource and each template. A server need not have both lists."""
    found: list[dict[str, Any]] = []
    for method, key in _RESOURCE_LISTS.items() if (await connection.started()).resources else ():
        with suppress(McpError):
            found += [it async for it in _pages(connection, method, key, limit) if isinstance(it, dict)]
    keys = "uri", "uriTemplate", "name", "description"
    return [" | ".join(" ".join(str(it[key]).split()) for key in keys if it.get(key)) for it in found]


async def _pages(connection: Connection, method: str, key: str, limit: int) -> AsyncIterator[Any]:
    params: dict[str, Any] = {}
    while limit > 0:
        page = await connection.request(method, **params)
        items = page.get(key) or []
        for item in items[:limit]:
            yield item
        limit = limit - max(len(items), 1) if page.get("nextCursor") else 0
        params = {"cursor": page.get("nextCursor")}
