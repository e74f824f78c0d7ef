"""Teams behind HTTP and MCP. `mcp_server` and what it imports need nothing of the `serve` extra."""
