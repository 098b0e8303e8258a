"""Routes for commands. Each is a session, which can be listed, attached to and killed."""

from typing import Any

from litestar import Response, WebSocket, get, post, websocket
from litestar.params import FromPath, FromQuery, JSONBody
from msgspec import Struct

from box_app.base.error_mapping import explain
from box_app.facade.commands import CommandCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.responses import refuse
from box_app.frontends.http.websockets import Socket
from box_app.frontends.sprites import commands
from box_app.frontends.sprites.wire import PYTHON_SDK, SPRITE, Fields, Unsupported, is_from, line, report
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


@websocket([EXEC, f"{EXEC}/{{id:str}}"], needs=CommandCalls.start)
async def stream(
    facade: FacadeDep, caller: CallerDep, socket: WebSocket[Any, Any, Any], name: FromPath[str]
) -> None:
    async def carry() -> None:
        exit_code = await commands.run(planned, client)
        if planned.tty and exit_code:
            await client.close(CLOSE_EXITED + exit_code)

    try:
        planned = await commands.plan(facade, caller, name, socket.query_params, socket.path_params.get("id"))
    except Exception as error:
        return await refuse(socket.scope, socket.send, explain(error))
    ends_early = planned.tty and "tty" not in socket.query_params and is_from(socket, PYTHON_SDK)
    client = _EarlyEndSocket(socket) if ends_early else Socket(socket)
    await commands.accept(socket)
    await client.serve(carry())


@get(EXEC, needs=CommandCalls.list_sessions)
async def list_sessions(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> Fields:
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
        for session in await facade.commands.list_sessions(caller, name)
        if session.exit_code is None
    ]
    return {"sessions": running, "count": len(running)}


@post(EXEC, needs=CommandCalls.run)
async def run_over_http(name: FromPath[str]) -> None:
    """Its framing counts on HTTP chunks arriving as they were sent."""
    raise Unsupported("commands over plain HTTP here", "Use the WebSocket, or POST /v1/boxes/NAME/exec.")


@post(f"{EXEC}/{{id:str}}/kill", needs=CommandCalls.kill_session)
async def kill(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    id: FromPath[str],
    signal: FromQuery[str | None] = None,
    timeout: FromQuery[str | None] = None,
    data: JSONBody[Kill | None] = None,
) -> Response[bytes]:
    asked = data or Kill(signal, timeout)
    request = KillSession(signal=asked.signal or None)
    if asked.timeout is not None:
        request.grace = asked.timeout
    session = await facade.commands.kill_session(caller, name, id, request)
    sent = line(type="signal", message="The signal was sent.", signal=request.signal, pid=session.pid)
    if session.exit_code is None:
        return report(sent, line(type="complete"))
    exited = line(type="exited", message="The command has ended.", exit_code=session.exit_code)
    return report(sent, exited, line(type="complete", exit_code=session.exit_code))


# The WebSocket comes last: litestar drops it if an HTTP route is added to its path afterwards.
ROUTES = [list_sessions, run_over_http, kill, stream]
