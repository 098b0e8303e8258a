"""Routes for commands. Each is a session, which can be listed, attached to and killed."""

from typing import Any

from litestar import Response, WebSocket, get, post, websocket
from msgspec import Struct

from box_app.base.error_mapping import explain
from box_app.daemon.service import Service
from box_app.frontends.http.current import asking
from box_app.frontends.http.responses import refuse
from box_app.frontends.http.websockets import Socket
from box_app.frontends.sprites import commands
from box_app.frontends.sprites.wire import PYTHON_SDK, SPRITE, Fields, Unsupported, is_from, line, report
from box_app.runtime import sessions
from box_client import exec_framing as framing
from box_client.types import KillSession

EXEC = f"{SPRITE}/exec"
# Plus the exit code. All that the JavaScript SDK learns of a terminal's end is whether the close was normal.
CLOSE_EXITED = 4000


class Kill(Struct):
    signal: str | None = None
    timeout: float | str | None = None


class _EarlyEndSocket(Socket):
    """Python's SDK ends its input before it learns of a terminal, which would take that for Ctrl-D."""

    _has_heard = False

    async def receive(self) -> str | bytes:
        message = await super().receive()
        is_first, self._has_heard = not self._has_heard, True
        return await super().receive() if is_first and message == framing.STDIN_END else message


@websocket([EXEC, f"{EXEC}/{{id:str}}"])
async def stream(service: Service, socket: WebSocket[Any, Any, Any], name: str) -> None:
    async def carry() -> None:
        exit_code = await commands.run(service.guests, box, planned, client)
        if planned.tty and exit_code:
            await client.close(CLOSE_EXITED + exit_code)

    try:
        box = service.registry.get(name, asking().sees)
        planned = await commands.plan(service.guests, box, socket.query_params, socket.path_params.get("id"))
    except Exception as error:
        return await refuse(socket.scope, socket.send, explain(error))
    ends_early = planned.tty and "tty" not in socket.query_params and is_from(socket, PYTHON_SDK)
    client = _EarlyEndSocket(socket) if ends_early else Socket(socket)
    await commands.accept(socket)
    await client.serve(carry())


@get(EXEC, needs="read")
async def list_sessions(service: Service, name: str) -> Fields:
    running = [
        {
            "id": session.id,
            "command": session.command,
            "workdir": session.cwd,
            "created": session.created_at,
            "last_activity": session.active_at,
            "is_active": True,
            "tty": session.tty,
        }
        for session in await sessions.list_all(service.guests, service.registry.get(name, asking().sees))
        if session.exit_code is None
    ]
    return {"sessions": running, "count": len(running)}


@post(EXEC)
async def run_over_http(name: str) -> None:
    """Its framing counts on HTTP chunks arriving as they were sent."""
    raise Unsupported("commands over plain HTTP here", "Use the WebSocket, or POST /v1/boxes/NAME/exec.")


@post(f"{EXEC}/{{id:str}}/kill")
async def kill(
    service: Service,
    name: str,
    id: str,
    signal: str | None = None,
    timeout: str | None = None,
    data: Kill | None = None,
) -> Response[bytes]:
    asked = data or Kill(signal, timeout)
    request = KillSession(signal=asked.signal or None)
    if asked.timeout is not None:
        request.grace = asked.timeout
    session = await sessions.kill(service.guests, service.registry.get(name, asking().sees), id, request)
    sent = line(type="signal", message="The signal was sent.", signal=request.signal, pid=session.pid)
    if session.exit_code is None:
        return report(sent, line(type="complete"))
    exited = line(type="exited", message="The command has ended.", exit_code=session.exit_code)
    return report(sent, exited, line(type="complete", exit_code=session.exit_code))


# The WebSocket comes last: litestar drops it if an HTTP route is added to its path afterwards.
ROUTES = [list_sessions, run_over_http, kill, stream]
