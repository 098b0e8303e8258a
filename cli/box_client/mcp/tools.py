"""The list of tools, and the server that has them."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from box_client.errors import BoxError
from box_client.mcp import box_tools, checkpoint_tools, code_tools, excerpts, file_tools, process_tools
from box_client.mcp.server import Server
from box_client.mcp.shared import caller as caller

INSTRUCTIONS = (
    "A box is a named Linux computer that keeps its files and processes between conversations. It sleeps "
    "when idle and wakes by itself when used. Unless its image names a user and a folder, you are the user "
    "`agent`, with sudo; work in /workspace. Make a checkpoint before a risky change. Give a box that "
    "is only for scratch work an expiry, and delete it when you are done."
)

LOOKS = ToolAnnotations(read_only_hint=True, destructive_hint=False, open_world_hint=False)
ADDS = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)
REPLACES = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=False)
DOES_ANYTHING = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True)

Tool = Callable[..., Awaitable[object]]
TOOLS: dict[Tool, ToolAnnotations] = {
    box_tools.boxes: LOOKS,
    box_tools.create: ADDS,
    box_tools.fork: ADDS,
    box_tools.delete: REPLACES,
    process_tools.run: DOES_ANYTHING,
    code_tools.run_code: DOES_ANYTHING,
    process_tools.serve: DOES_ANYTHING,
    process_tools.sessions: REPLACES,
    file_tools.read: LOOKS,
    file_tools.write: REPLACES,
    file_tools.edit: REPLACES,
    checkpoint_tools.checkpoint: ADDS,
    checkpoint_tools.history: LOOKS,
    checkpoint_tools.restore: REPLACES,
}


def create_server() -> MCPServer:
    server = Server(
        "box", instructions=INSTRUCTIONS, version=version("box"), log_level=None, subscriptions=False
    )
    for tool, annotations in TOOLS.items():
        server.add_tool(
            _reporting(tool),
            description=inspect.getdoc(tool),
            annotations=annotations,
            structured_output=False,
        )
    return server


def _reporting(tool: Tool) -> Tool:
    """The library hides the message of any error but its own."""

    @functools.wraps(tool)
    async def reported(**arguments: Any) -> object:
        try:
            return await tool(**arguments)
        except BoxError as error:
            raise ToolError(str(error)[: excerpts.MAX_OUTPUT]) from None

    return reported
