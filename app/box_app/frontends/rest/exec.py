"""Routes that run commands: one plain call, and a WebSocket for streams and terminals."""

import contextlib
from typing import Any

import msgspec
from litestar import WebSocket, post, websocket
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, JSONBody
from litestar.types import ASGIApp

from box_app.base.tasks import first_of
from box_app.facade.commands import CommandCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.exec_query import ExecQuery, request_in_query
from box_app.frontends.http.streaming import notice_disconnect
from box_app.frontends.http.websockets import Socket
from box_app.frontends.rest.boxes import BOX
from box_app.frontends.rest.exec_result import send_outcome
from box_client.errors import Invalid
from box_client.types import ExecRequest, ExecResult, ExecStart

RESULT = ResponseSpec(ExecResult, description="How the command ended", generate_examples=False)


class StreamQuery(ExecQuery, total=False):
    start: str


@post(f"{BOX}/exec", status_code=200, responses={200: RESULT}, needs=CommandCalls.run)
async def run(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[ExecRequest]
) -> ASGIApp:
    """Keeps the first 4 MiB of each output. A disconnect hangs the command up, unless it is detached."""

    async def answer(scope: Any, receive: Any, send: Any) -> None:
        async with contextlib.AsyncExitStack() as until_sent:
            running = until_sent.enter_async_context(facade.commands.run(caller, name, data))
            outcome = await (running if data.detach else first_of(running, notice_disconnect(receive)))
            await send_outcome(scope, send, outcome, data.encoding)

    return answer


@websocket(f"{BOX}/exec", query=StreamQuery, needs=CommandCalls.start)
async def stream(
    facade: FacadeDep, caller: CallerDep, socket: WebSocket[Any, Any, Any], name: FromPath[str]
) -> None:
    async def carry() -> None:
        request = await _read_request(socket, client)
        async with facade.commands.start(caller, name, request, client.show) as command:
            await client.carry(command)

    client = Socket(socket)
    await client.serve(carry())


async def _read_request(socket: WebSocket[Any, Any, Any], client: Socket) -> ExecStart:
    if "start" not in socket.query_params:
        return request_in_query(socket.query_params)
    if socket.query_params["start"] != "message" or socket.query_params.keys() & ExecQuery.__optional_keys__:
        raise Invalid("Give the command either in the query, or with only `start=message` there.")
    try:
        return msgspec.json.decode(await client.receive(), type=ExecStart)
    except msgspec.DecodeError as error:
        raise Invalid(f"The request is not valid: {error}") from None


ROUTES = [run, stream]
