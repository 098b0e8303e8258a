"""The tools that run commands and servers, and look after those that were left running."""

import asyncio
import contextlib
import re
import secrets
import time
from collections.abc import AsyncIterator
from typing import Annotated

from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from box_client import types
from box_client.box import AsyncBox
from box_client.errors import BoxError, Busy, Invalid
from box_client.mcp import excerpts
from box_client.mcp.shared import DEFAULT_TIMEOUT, BoxName, client
from box_client.units import format_duration

BUSYBOX = "/.box/bin/busybox"
LOG_LINES = 200
POLL_INTERVAL = 0.5

Folder = Annotated[str, Field(description="The folder to run in")]


async def run(
    box: BoxName,
    command: Annotated[str, Field(description="Shell text")],
    cwd: Folder = "",
    timeout: Annotated[float, Field(gt=0, description="Seconds until it is killed")] = DEFAULT_TIMEOUT,
    detach: Annotated[
        bool, Field(description="Return at once and leave it running, with no timeout")
    ] = False,
) -> str:
    """Run a shell command in a box, and return its exit code and output.

    Each call has a new shell and no input, so `cd` and variables do not carry over. Long output is cut in
    the middle and saved to a file. For a long job, set detach and then use `sessions`. For a web
    server, use `serve`.
    """
    handle = client().box(box)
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


async def serve(
    box: BoxName,
    port: Annotated[int, Field(ge=1, le=65535, description="The port that it listens on")],
    command: Annotated[
        str, Field(description="Shell text that stays in the foreground. Leave it out to get only a new link")
    ] = "",
    cwd: Folder = "",
) -> str:
    """Run a web server as a service, wait until it listens, and return a link to give to the user.

    The service starts again after a crash or a restore, and a visit wakes its box. Serving the same port
    again replaces it. `sessions` reads its log and ends it.
    """
    handle, service = client().box(box), f"port-{port}"
    address = await handle.port_url(port)
    served = {
        int(each.name[5:]) for each in await handle.services() if re.fullmatch("port-[0-9]+", each.name)
    }
    if command:
        async with _in_place_of(handle, await handle.service(service) if port in served else None):
            if await _listens(handle, port):
                raise Busy(
                    f"Something else listens on port {port}. End it, or leave out `command` to link to it."
                )
            await handle.define_service(service, command, cwd=cwd or None)
            state = await _started(handle, service, port)
    else:
        state = f"{'Something' if await _listens(handle, port) else 'Nothing'} listens on port {port}."
    if address.public:
        return f"{state}\nAnyone can open {address.url}"
    link = await handle.login_link(port, also=sorted(served - {port}))
    return (
        f"{state}\nGive the user this link, which logs one browser in: {link.url}\n"
        f"It works once, until {link.expires_at:%H:%M %Z}, so do not open it yourself. After that, the "
        f"browser can use {address.url}\nTo try the server yourself, run curl localhost:{port}"
    )


async def sessions(
    box: BoxName,
    id: Annotated[
        str, Field(description="A session's id or a service's name. Leave it out to list them")
    ] = "",
    wait: Annotated[float, Field(ge=0, le=600, description="Seconds to wait for the session to end")] = 0,
    end: Annotated[bool, Field(description="Kill the session, or stop the service")] = False,
) -> str:
    """List a box's detached commands and services, read one's recent output, or end one."""
    handle = client().box(box)
    services = {each.name: each for each in await handle.services()}
    if not id:
        if end or wait:
            raise Invalid("Give the id of the one to end or wait for. Without one, this only lists them.")
        lines = [*map(_session, await handle.sessions()), *map(_service, services.values())]
        return _fitted("\n".join(lines)) or "There are no sessions or services."
    if id in services:
        service = await handle.stop_service(id) if end else services[id]
        return f"{_service(service)}\n{await _log(handle, id)}"
    if end:
        await handle.kill_session(id)
    found = await handle.read_session(id, wait)
    return f"{_session(found.session)}\n{_fitted(found.output) or '[No output.]'}"


@contextlib.asynccontextmanager
async def _in_place_of(handle: AsyncBox, earlier: types.ServiceInfo | None) -> AsyncIterator[None]:
    """Stops the earlier service for the block, and puts it back if that fails."""
    if earlier:
        await handle.stop_service(earlier.name)
    try:
        yield
    except (BoxError, ToolError) as error:
        if earlier is None:
            raise
        same = {field: getattr(earlier, field) for field in types.DefineService.__struct_fields__}
        await handle.define_service(earlier.name, **same)
        if not earlier.enabled:
            await handle.stop_service(earlier.name)
        raise ToolError(f"{error}\nThe earlier service {earlier.name} has been put back.") from None


async def _started(handle: AsyncBox, service: str, port: int) -> str:
    deadline = time.monotonic() + DEFAULT_TIMEOUT
    while time.monotonic() < deadline:
        if error := (found := await handle.service(service)).error:
            log = await _log(handle, service)
            await handle.remove_service(service)  # Or it would be tried again for ever.
            raise ToolError(f"The server {error}, so it was not kept as a service.\n{log}")
        if found.status == "running" and await _listens(handle, port):
            return f"The service {service} is listening."
        await asyncio.sleep(POLL_INTERVAL)
    return (
        f"The service {service} runs, but nothing listens on port {port} yet.\n{await _log(handle, service)}"
    )


async def _listens(handle: AsyncBox, port: int) -> bool:
    """The endpoint's own client has no WebSockets, and so cannot simply connect."""
    listener = rf"^ *[0-9]+: [0-9A-F]+:{port:04X} [0-9A-F:]+ 0A "
    found = await handle.run(
        [BUSYBOX, "grep", "-sE", listener, "/proc/net/tcp", "/proc/net/tcp6"], timeout=30
    )
    return bool(found.stdout)


async def _log(handle: AsyncBox, service: str) -> str:
    recent = b""
    async with contextlib.aclosing(handle.service_logs(service, LOG_LINES)) as pieces:
        async for piece in pieces:
            recent = (recent + piece)[-4 * excerpts.MAX_OUTPUT :]
    return _fitted(recent.decode(errors="replace")) or "[No output.]"


def _fitted(text: str) -> str:
    if len(text) <= excerpts.MAX_OUTPUT:
        return text
    return (
        f"[This is only the end. To keep all of it, redirect it to a file.]\n{text[-excerpts.MAX_OUTPUT :]}"
    )


def _session(session: types.SessionInfo) -> str:
    state = "running" if session.exit_code is None else f"exit code {session.exit_code}"
    return f"Session {session.id}: {state}, {session.command!r}"


def _service(service: types.ServiceInfo) -> str:
    trouble = f" (it last {service.error})" if service.error else ""
    return f"Service {service.name}: {service.status}{trouble}, {service.command!r:.200}"
