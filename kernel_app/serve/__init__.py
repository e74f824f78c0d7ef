"""Teams behind HTTP and MCP. `mcp.tool` and what it imports need nothing of the `serve` extra."""
