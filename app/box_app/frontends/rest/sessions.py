"""Routes for commands and terminals that outlive their clients."""

from typing import Any

from litestar import Request, WebSocket, get, post, put, websocket
from litestar.params import FromPath, FromQuery, JSONBody

from box_app.facade.commands import CommandCalls
from box_app.facade.types import seconds
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.websockets import Socket
from box_app.frontends.rest.boxes import BOX
from box_client.types import KillSession, ProcessInfo, SessionInfo, SessionOutput, StartSession

SESSION = f"{BOX}/sessions/{{id:str}}"
MAX_WAIT = 600


@post(f"{BOX}/sessions", needs=CommandCalls.start_session)
async def start_session(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[StartSession]
) -> SessionInfo:
    return await facade.commands.start_session(caller, name, data)


@get(f"{BOX}/sessions", needs=CommandCalls.list_sessions)
async def list_sessions(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> list[SessionInfo]:
    """Those that are running, and the last 20 that have ended. Wakes a sleeping box."""
    return await facade.commands.list_sessions(caller, name)


@get(f"{SESSION}/output", needs=CommandCalls.read_session)
async def read_session(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str], wait: FromQuery[float] = 0
) -> SessionOutput:
    """Its last 256 KiB of output. It first gives it `wait` seconds to end."""
    return await facade.commands.read_session(caller, name, id, seconds(wait, "The wait", most=MAX_WAIT))


@post(f"{SESSION}/kill", status_code=200, needs=CommandCalls.kill_session)
async def kill_session(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    id: FromPath[str],
    data: JSONBody[KillSession | None] = None,
) -> SessionInfo:
    return await facade.commands.kill_session(caller, name, id, data or KillSession())


@put(f"{SESSION}/input", status_code=204, request_max_body_size=None, needs=CommandCalls.send_input)
async def send_input(
    facade: FacadeDep,
    caller: CallerDep,
    request: Request[Any, Any, Any],
    name: FromPath[str],
    id: FromPath[str],
    close: FromQuery[bool] = False,
) -> None:
    """The body goes to the session's terminal, or to its input if that is open. `close` then ends that."""
    await facade.commands.send_input(caller, name, id, request.stream(), close=close)


@get(f"{BOX}/processes", needs=CommandCalls.list_processes)
async def list_processes(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> list[ProcessInfo]:
    """All that are running in the box. Wakes a sleeping box."""
    return await facade.commands.list_processes(caller, name)


@websocket(SESSION, needs=CommandCalls.attach)
async def attach(
    facade: FacadeDep,
    caller: CallerDep,
    socket: WebSocket[Any, Any, Any],
    name: FromPath[str],
    id: FromPath[str],
) -> None:
    async def carry() -> None:
        async with facade.commands.attach(caller, name, id, client.show) as command:
            await client.carry(command)

    client = Socket(socket)
    await client.serve(carry())


ROUTES = [start_session, list_sessions, read_session, kill_session, send_input, list_processes, attach]
