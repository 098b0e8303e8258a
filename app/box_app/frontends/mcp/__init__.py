"""The MCP tools, served over HTTP."""
