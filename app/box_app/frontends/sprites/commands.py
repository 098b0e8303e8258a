"""A command on a WebSocket, whether the socket is its own or a control socket."""

from typing import Any

from litestar import WebSocket
from litestar.datastructures import MultiDict
from msgspec.structs import replace

from box_app.base.error_mapping import explain
from box_app.boxes import validation
from box_app.boxes.box import Box
from box_app.frontends.http.exec_query import request_in_query
from box_app.frontends.http.websockets import ClientLeft, Socket
from box_app.runtime import commands, sessions
from box_app.runtime.guests import Guests
from box_client import exec_framing as framing
from box_client.errors import BOX_FAILED, NotFound

# How long a command with no terminal outlives its client, unless that asks for another time.
LINGER = 10


class NewCommand:
    def __init__(self, query: MultiDict[Any]) -> None:
        request = request_in_query(query)
        if limit := query.get("max_run_after_disconnect"):
            linger = validation.seconds(limit, "max_run_after_disconnect") or None
        else:
            linger = None if request.tty or query.get("detachable") == "true" else LINGER
        self.tty = request.tty
        self._has_input = request.stdin or request.tty
        self._spec = replace(commands.specify(request), session=commands.new_session(linger))

    async def carry(self, boxes: Guests, box: Box, client: Socket) -> int:
        async with commands.started(boxes, box, self._spec, client.show if self.tty else None) as command:
            if not self._has_input:
                await command.close_stdin()
            await client.carry(command)
            return command.exit_code


class Attachment:
    def __init__(self, session_id: str, tty: bool) -> None:
        self.tty = tty
        self._session_id = session_id

    async def carry(self, boxes: Guests, box: Box, client: Socket) -> int:
        async with commands.attached(boxes, box, self._session_id, client.show) as command:
            await client.carry(command)
            return command.exit_code


Plan = NewCommand | Attachment


async def plan(boxes: Guests, box: Box, query: MultiDict[Any], session_id: str | None = None) -> Plan:
    """Raises for what can be known to be wrong before anything starts."""
    if not (session_id := session_id or query.get("id")):
        return NewCommand(query)
    for session in await sessions.list_all(boxes, box):
        if session.id == session_id:
            return Attachment(session.id, session.tty)
    raise NotFound(f"{box.name} has no session {session_id[:80]!r}.")


async def accept(socket: WebSocket[Any, Any, Any]) -> None:
    await socket.accept(headers={"x-sprite-capabilities": "signal"})


async def run(boxes: Guests, box: Box, planned: Plan, client: Socket) -> int:
    """Returns the exit code. Box's own failure ends it as in `box exec`: the SDKs show no other cause."""
    try:
        return await planned.carry(boxes, box, client)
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
