"""An MCP server that refuses unknown arguments, and keeps its client waiting through a long call."""

import asyncio
import itertools
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, InputRequiredResult, Tool

PROGRESS_INTERVAL = 5


class Server(MCPServer):
    async def list_tools(self) -> list[Tool]:
        tools = await super().list_tools()
        for tool in tools:
            tool.input_schema = {**tool.input_schema, "additionalProperties": False}
        return tools

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := ", ".join(sorted(arguments.keys() - known.keys()))):
                raise ToolError(
                    f"Nothing was done: {name} does not take {unknown[:200]}. It takes: {', '.join(known)}."
                )
        reporting = asyncio.create_task(_report_progress(context))
        try:
            return await super().call_tool(name, arguments, context)
        finally:
            reporting.cancel()


async def _report_progress(context: Context[Any, Any] | None) -> None:
    """Clients that ask for this start their timeout again at each report."""
    if context is None:
        return
    for seconds in itertools.count(PROGRESS_INTERVAL, PROGRESS_INTERVAL):
        await asyncio.sleep(PROGRESS_INTERVAL)
        await context.report_progress(seconds, message=f"Still working, after {seconds} s.")
