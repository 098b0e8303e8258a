"""A command on a WebSocket, whether the socket is its own or a control socket."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, NamedTuple

from litestar import WebSocket
from litestar.datastructures import MultiDict

from box_app.base.error_mapping import explain
from box_app.facade import Facade
from box_app.facade.types import Caller, Command, Messenger, seconds
from box_app.frontends.http.exec_query import request_in_query
from box_app.frontends.http.websockets import ClientLeft, Socket
from box_client import exec_framing as framing
from box_client.errors import BOX_FAILED

# How long a command with no terminal outlives its client, unless that asks for another time.
LINGER = 10


class Plan(NamedTuple):
    """A command to start, or a session to attach to."""

    tty: bool
    open: Callable[[Messenger], AbstractAsyncContextManager[Command]]


async def plan(
    facade: Facade, caller: Caller, name: str, query: MultiDict[Any], session_id: str | None = None
) -> Plan:
    """Raises for what can be known to be wrong before anything starts."""
    if session_id := session_id or query.get("id"):
        session = await facade.commands.get_session(caller, name, session_id)
        return Plan(session.tty, partial(facade.commands.attach, caller, name, session.id))
    request = request_in_query(query)
    if limit := query.get("max_run_after_disconnect"):
        linger = seconds(limit, "max_run_after_disconnect") or None
    else:
        linger = None if request.tty or query.get("detachable") == "true" else LINGER
    await facade.commands.validate(caller, name, request)
    return Plan(
        request.tty, partial(facade.commands.start, caller, name, request, as_session=True, linger=linger)
    )


async def accept(socket: WebSocket[Any, Any, Any]) -> None:
    await socket.accept(headers={"x-sprite-capabilities": "signal"})


async def run(planned: Plan, client: Socket) -> int:
    """Returns the exit code. Box's own failure ends it as in `box exec`: the SDKs show no other cause."""
    try:
        async with planned.open(client.show) as command:
            await client.carry(command)
            return command.exit_code
    except ClientLeft:
        raise
    except Exception as error:
        message = f"box: {explain(error)}".encode()
    if planned.tty:
        await client.send(message + b"\r\n")
    else:
        await client.send(framing.STDERR + message + b"\n")
        await client.send(framing.EXIT + bytes([BOX_FAILED]))
    await client.tell(type="exit", exit_code=BOX_FAILED)
    return BOX_FAILED
