"""The tools of a Model Context Protocol server."""

from kernel_app_plugins.mcp.plugin import McpPlugin

__all__ = ["McpPlugin"]
