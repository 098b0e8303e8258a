"""The tools. Their docstrings are what a model reads."""

import asyncio
import contextlib
import functools
import inspect
import secrets
import weakref
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from importlib.metadata import version
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from box_client import types
from box_client.client import AsyncClient
from box_client.errors import BoxError, TooLarge
from box_client.mcp import editing, excerpts
from box_client.mcp.server import Server
from box_client.units import format_duration, format_size

# Many clients give up on a call after 60 s, progress or not. The rest is for waking the box.
DEFAULT_TIMEOUT = 45
MAX_LISTED = 100
INSTRUCTIONS = (
    "A box is a named Linux computer that keeps its files and processes between conversations. It sleeps "
    "when idle and wakes by itself when used. Unless its image names a user and a folder, you are the user "
    "`agent`, with sudo; work in /workspace. Make a checkpoint before a risky change."
)

# Set by the transport: it gives the client that acts with the caller's own rights.
caller: ContextVar[Callable[[], AsyncClient]] = ContextVar("caller")

BoxName = Annotated[str, Field(description="The box's name")]
NewName = Annotated[str, Field(description="Lower-case letters, digits and hyphens")]
Path = Annotated[str, Field(description="Absolute, or relative to /home/agent or the image's WORKDIR")]

# Models make calls side by side, and two edits of one file must not undo each other.
_writing: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()


async def boxes(
    offset: Annotated[int, Field(ge=0, description="How many to skip")] = 0,
) -> str:
    """List the boxes. One that is asleep, stopped or archived can be used like any other."""
    return _listing([_describe(box) for box in await _client().boxes()], offset, "boxes")


async def create(
    name: NewName,
    memory: Annotated[str | None, Field(description="Such as 2G")] = None,
    cpus: int | None = None,
    disk: Annotated[str | None, Field(description="Such as 20G")] = None,
) -> str:
    """Create a Debian box with Python, Node and git. The first on a host can take minutes."""
    request = types.CreateBox(name=name, memory=memory, cpus=cpus, disk=disk)
    return f"Created {_describe(await _client().create(request))}"


async def run(
    box: BoxName,
    command: Annotated[str, Field(description="Shell text")],
    cwd: Annotated[str, Field(description="The folder to run in")] = "",
    timeout: Annotated[float, Field(gt=0, description="Seconds until it is killed")] = DEFAULT_TIMEOUT,
    detach: Annotated[
        bool, Field(description="Return at once and leave it running, with no timeout")
    ] = False,
) -> str:
    """Run a shell command in a box, and return its exit code and output.

    Each call has a new shell and no input, so `cd` and variables do not carry over. Long output is cut in
    the middle and saved to a file. For a server or a long job, set detach and redirect its output to a file.
    """
    handle = _client().box(box)
    result = await handle.run(command, cwd=cwd or None, timeout=None if detach else timeout, detach=detach)
    if detach and result.exit_code == 0:
        return f"Started as session {result.session}, process {result.pid}."
    parts = [f"{'It failed at once. ' * detach}Exit code {result.exit_code}."]
    if result.timed_out:
        parts = [f"Killed after {format_duration(timeout)}. Give a longer timeout, or set detach."]
    if result.truncated:
        parts.append("Output past the first 4 MiB was lost. To keep all of it, redirect it to a file.")
    for label, output in (("stdout", result.stdout), ("stderr", result.stderr)):
        if len(output) > excerpts.MAX_OUTPUT:
            path = f"/tmp/box-output/{secrets.token_hex(4)}.{label}"
            try:
                await handle.write(path, output, mode=0o600)
                advice = f"Read or grep {path} for them."
            except BoxError:
                advice = "They could not be saved. Redirect the output to a file."
            output = excerpts.ends_of(output, advice)
        if output:
            parts.append(f"{label}:\n{output}")
    if detach:
        raise ToolError("\n".join(parts))
    return "\n".join(parts)


async def read(
    box: BoxName,
    path: Path,
    offset: Annotated[int, Field(ge=1, description="The first line to return")] = 1,
    limit: Annotated[int, Field(ge=1, le=100_000, description="The most lines to return")] = 2000,
    checkpoint: Annotated[str, Field(description="Read the file as it was at this checkpoint")] = "",
) -> str:
    """Read a text file in a box, up to 40,000 bytes at a time. A last line in brackets says how to go on."""
    async with contextlib.aclosing(_client().box(box).stream(path, checkpoint=checkpoint or None)) as content:
        return await excerpts.page(content, path, offset, limit)


async def write(box: BoxName, path: Path, content: str) -> str:
    """Write a text file in a box, replacing any that is there. Missing folders are made."""
    async with _turn(box):
        await _client().box(box).write(path, content)
    return f"Wrote {len(content.encode()):,} bytes to {path}."


async def edit(
    box: BoxName,
    path: Path,
    old_text: Annotated[str, Field(description="Exactly as in the file, with its spaces")],
    new_text: str,
    replace_all: Annotated[bool, Field(description="Otherwise old_text must occur exactly once")] = False,
) -> str:
    """Replace text in a file in a box. The rest of the file, its line endings and its mode are kept."""
    handle, content = _client().box(box), bytearray()
    async with _turn(box):
        async with contextlib.aclosing(handle.stream(path)) as pieces:
            async for piece in pieces:
                content += piece
                if len(content) > editing.MAX_FILE:
                    raise TooLarge(f"{path} is over {format_size(editing.MAX_FILE)}. Run sed on it instead.")
        edited, count = await asyncio.to_thread(
            editing.replace, bytes(content), old_text, new_text, replace_all
        )
        await handle.write(path, edited)
    return f"Changed {count} {'place' if count == 1 else 'places'} in {path}."


async def checkpoint(
    box: BoxName,
    comment: Annotated[str, Field(description="What state this is, to recognise it by")] = "",
    memory: Annotated[bool, Field(description="Save its running processes too")] = False,
) -> str:
    """Save a box's whole disk as a checkpoint to restore or fork later. It is quick, and stops nothing."""
    return f"Saved checkpoint {(await _client().checkpoint(box, comment, memory=memory)).id}."


async def history(
    box: BoxName, offset: Annotated[int, Field(ge=0, description="How many to skip")] = 0
) -> str:
    """List a box's checkpoints, newest first. Those named auto-… were made automatically."""
    lines = [
        f"{each.id} {each.created_at:%Y-%m-%d %H:%M:%S %Z}{' with processes' * each.memory} "
        f"{each.comment!r:.200}"
        for each in reversed(await _client().history(box))
    ]
    return _listing(lines, offset, "checkpoints")


async def restore(
    box: BoxName, checkpoint: Annotated[str, Field(description="An id from history, such as v1")]
) -> str:
    """Take a box back to a checkpoint. This ends its running processes and replaces all of its files.

    The files it replaces are kept as a new checkpoint, whose id is returned.
    """
    restored = await _client().restore(box, checkpoint)
    return f"Restored {restored.checkpoint}. To undo that, restore {restored.undo}."


async def fork(
    box: BoxName,
    name: NewName,
    checkpoint: Annotated[str, Field(description="Copy this checkpoint, not the box as it is now")] = "",
    memory: Annotated[bool, Field(description="Copy its running processes too")] = False,
) -> str:
    """Copy a box to a new, independent one, to try something without touching the original."""
    request = types.Fork(names=[name], checkpoint=checkpoint or None, memory=memory)
    (copy,) = await _client().fork(box, request)
    return f"Created {_describe(copy)}"


LOOKS = ToolAnnotations(read_only_hint=True, destructive_hint=False, open_world_hint=False)
ADDS = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)
REPLACES = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=False)
DOES_ANYTHING = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True)

Tool = Callable[..., Awaitable[str]]
TOOLS: dict[Tool, ToolAnnotations] = {
    boxes: LOOKS,
    create: ADDS,
    run: DOES_ANYTHING,
    read: LOOKS,
    write: REPLACES,
    edit: REPLACES,
    checkpoint: ADDS,
    history: LOOKS,
    restore: REPLACES,
    fork: ADDS,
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
    async def reported(**arguments: Any) -> str:
        try:
            return await tool(**arguments)
        except BoxError as error:
            raise ToolError(str(error)[: excerpts.MAX_OUTPUT]) from None

    return reported


def _client() -> AsyncClient:
    return caller.get()()


def _turn(box: str) -> asyncio.Lock:
    """For the whole box, since a file has many paths."""
    return _writing.setdefault(box.lower(), asyncio.Lock())


def _describe(box: types.BoxInfo) -> str:
    sizes = f"{box.cpus} CPU, {format_size(box.memory)} memory, {format_size(box.disk)} disk"
    return f"{box.name}: {box.state}, {sizes}, {box.url}"


def _listing(lines: list[str], offset: int, noun: str) -> str:
    end = offset + MAX_LISTED
    more = [f"[{len(lines) - end} more. For them, give offset={end}.]"] if len(lines) > end else []
    return "\n".join(lines[offset:end] + more) or f"There are no {'more ' * bool(lines)}{noun}."
