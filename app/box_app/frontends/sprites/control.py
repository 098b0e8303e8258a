"""The control socket, which runs one command after another."""

from typing import Any

import msgspec
from litestar import WebSocket, websocket
from litestar.datastructures import MultiDict
from litestar.params import FromPath

from box_app.base.error_mapping import explain
from box_app.facade import Facade
from box_app.facade.commands import CommandCalls
from box_app.facade.types import Caller
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.responses import refuse
from box_app.frontends.http.websockets import ClientLeft, Socket
from box_app.frontends.sprites import commands
from box_app.frontends.sprites.wire import GO_SDK, SPRITE, Unsupported, is_from
from box_client.errors import BoxError, Invalid, NotFound

PREFIX = "control:"


class Start(msgspec.Struct, tag="op.start"):
    op: str
    args: dict[str, str | list[str] | None] = {}


class Abandoned(ClientLeft):
    """The client began another operation, as the SDKs do after a timeout. It wants no more of this one."""


class ControlSocket(Socket):
    _envelope: str | None = None

    async def next_envelope(self) -> str:
        """Passes over input that comes late, for an operation that has ended."""
        while self._envelope is None:
            self._keep_if_envelope(await super().receive())
        envelope, self._envelope = self._envelope, None
        return envelope

    async def receive(self) -> str | bytes:
        self._keep_if_envelope(message := await super().receive())
        if self._envelope is not None:
            raise Abandoned
        return message

    async def send(self, message: str | bytes) -> None:
        if self._envelope is None:  # Otherwise the client would take it for its next operation's.
            await super().send(message)

    async def conclude(self, kind: str, **args: object) -> None:
        await self.send(PREFIX + msgspec.json.encode({"type": kind, "op": "exec", "args": args}).decode())

    def _keep_if_envelope(self, message: str | bytes) -> None:
        if isinstance(message, str) and message.startswith(PREFIX):
            self._envelope = message.removeprefix(PREFIX)


@websocket(f"{SPRITE}/control", needs=CommandCalls.start)
async def control(
    facade: FacadeDep, caller: CallerDep, socket: WebSocket[Any, Any, Any], name: FromPath[str]
) -> None:
    async def carry() -> None:
        while True:
            envelope = await client.next_envelope()
            try:
                await _operate(facade, caller, name, envelope, client)
            except Abandoned:
                continue
            except ClientLeft:
                raise
            except Exception as error:
                await client.conclude("op.error", error=str(explain(error)))

    try:
        await facade.boxes.get(caller, name)
        if is_from(socket, GO_SDK):  # It speaks another dialect here, and falls back when refused.
            raise NotFound("Box has no control socket for the Go SDK. Use the exec route.")
    except BoxError as error:
        return await refuse(socket.scope, socket.send, error)
    client = ControlSocket(socket)
    await commands.accept(socket)
    await client.serve(carry())


async def _operate(facade: Facade, caller: Caller, name: str, envelope: str, client: ControlSocket) -> None:
    try:
        start = msgspec.json.decode(envelope, type=Start)
    except msgspec.DecodeError as error:
        raise Invalid(f"The operation is not valid: {error}") from None
    if start.op != "exec":
        raise Unsupported(f"the operation {start.op[:80]!r} on a control socket")
    query: MultiDict[str] = MultiDict()
    for key, values in start.args.items():
        query.extend([(key, value) for value in ([values] if isinstance(values, str) else values or [])])
    planned = await commands.plan(facade, caller, name, query)
    await client.conclude("op.complete", exitCode=await commands.run(planned, client))


ROUTES = [control]
