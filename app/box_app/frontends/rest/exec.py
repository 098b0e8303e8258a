"""Routes that run commands: one plain call, and a WebSocket for streams and terminals."""

from typing import Any

import msgspec
from litestar import WebSocket, post, websocket
from litestar.openapi import ResponseSpec
from litestar.types import ASGIApp

from box_app.base.spools import Spools
from box_app.base.tasks import first_of
from box_app.daemon.service import Service
from box_app.frontends.http import spooling
from box_app.frontends.http.current import asking
from box_app.frontends.http.exec_query import QUERY, request_in_query
from box_app.frontends.http.websockets import Socket
from box_app.frontends.rest.boxes import BOX
from box_app.runtime import buffered, commands
from box_client.errors import Invalid
from box_client.types import ExecRequest, ExecResult, ExecStart

RESULT = ResponseSpec(ExecResult, description="How the command ended", generate_examples=False)


@post(f"{BOX}/exec", status_code=200, responses={200: RESULT}, needs="use")
async def run(service: Service, spools: Spools, name: str, data: ExecRequest) -> ASGIApp:
    """Keeps the first 4 MiB of each output. A disconnect hangs the command up, unless it is detached."""

    async def answer(scope: Any, receive: Any, send: Any) -> None:
        with buffered.new_outcome(spools, asking().account) as outcome:
            running = buffered.run(service.guests, box, data, outcome)
            await (running if data.detach else first_of(running, _notice_disconnect(receive)))
            await spooling.send_outcome(scope, send, outcome, data.encoding)

    box = service.registry.get(name, asking().sees)
    return answer


async def _notice_disconnect(receive: Any) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    raise Invalid("The request broke off.")


@websocket(f"{BOX}/exec", query=(*QUERY, "start"), needs="use")
async def stream(service: Service, socket: WebSocket[Any, Any, Any], name: str) -> None:
    async def carry() -> None:
        request = await _read_request(socket, client)
        box, spec = service.registry.get(name, asking().sees), commands.specify(request)
        async with commands.started(
            service.guests, box, spec, client.show if request.tty else None
        ) as command:
            if not (request.stdin or request.tty):
                await command.close_stdin()
            await client.carry(command)

    client = Socket(socket)
    await client.serve(carry())


async def _read_request(socket: WebSocket[Any, Any, Any], client: Socket) -> ExecStart:
    if "start" not in socket.query_params:
        return request_in_query(socket.query_params)
    if socket.query_params["start"] != "message" or socket.query_params.keys() & QUERY:
        raise Invalid("Give the command either in the query, or with only `start=message` there.")
    try:
        return msgspec.json.decode(await client.receive(), type=ExecStart)
    except msgspec.DecodeError as error:
        raise Invalid(f"The request is not valid: {error}") from None


ROUTES = [run, stream]
