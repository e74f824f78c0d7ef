"""A team as the one tool of an MCP server, over standard input and output or over HTTP."""
