"""Passes one HTTP request, or one WebSocket, on to a connection into a box."""

import contextlib
from typing import Any

import h11
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from box_app.base import bridge
from box_app.base.tasks import first_of
from box_app.facade.types import Port
from box_app.frontends.http import headers
from box_app.frontends.http.headers import Headers
from box_app.frontends.http.responses import respond
from box_app.frontends.urls import filtering
from box_app.frontends.urls.error_pages import FROM_THE_BOX
from box_client.errors import VmFailed

MAX_HEAD = 128 * 1024
MAX_MESSAGE = 16 << 20
HANDSHAKE_DEADLINE = 120
# These describe a closing, and may not be sent in one.
UNSENDABLE_CODES = {1005: 1000, 1006: 1011, 1015: 1011}


async def pass_request(port: Port, scope: Any, request_headers: Headers, receive: Any, send: Any) -> None:
    connection = h11.Connection(h11.CLIENT, MAX_HEAD)
    is_chunked = bool(headers.values(scope["headers"], b"transfer-encoding"))
    framing = [(b"connection", b"close"), *([(b"transfer-encoding", b"chunked")] * is_chunked)]
    head = connection.send(
        h11.Request(method=scope["method"], target=_target(scope), headers=[*request_headers, *framing])
    )

    async def upload() -> None:
        """Ends when the client leaves. A server may answer without reading all of the body."""
        await port.write(head or b"")
        while (message := await receive())["type"] == "http.request":
            if message["body"]:
                await port.write(connection.send(h11.Data(message["body"])) or b"")
            if not message["more_body"]:
                await port.write(connection.send(h11.EndOfMessage()) or b"")

    async def download() -> None:
        while not isinstance(event := connection.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                chunk = await port.read()
                connection.receive_data(chunk.data if chunk else b"")
            elif isinstance(event, h11.Response) and event.status_code < 600:
                answer = filtering.outwards(event.headers)
                start = {"type": "http.response.start", "status": event.status_code, "headers": answer}
                await send({**start, FROM_THE_BOX: True})
            elif isinstance(event, h11.Data):
                await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
            elif not isinstance(event, h11.InformationalResponse):
                raise h11.RemoteProtocolError("no answer")
        await send({"type": "http.response.body"})

    try:
        await first_of(download(), upload())
    except h11.ProtocolError:
        raise VmFailed("The server in the box broke off, or does not speak HTTP.") from None


async def pass_websocket(port: Port, scope: Any, request_headers: Headers, receive: Any, send: Any) -> None:
    others = [
        (name.decode(), value.decode("latin-1"))
        for name, value in request_headers
        if name != b"host" and not name.startswith(b"sec-websocket-")
    ]
    await receive()
    async with bridge.as_socket(port) as (connection, _):
        try:
            inner = await _Connect(
                f"ws://{dict(request_headers)[b'host'].decode()}{_target(scope).decode()}",
                sock=connection,
                additional_headers=others,
                subprotocols=scope["subprotocols"] or None,
                user_agent_header=None,
                compression=None,
                ping_interval=None,
                open_timeout=HANDSHAKE_DEADLINE,
                close_timeout=2,
                max_size=MAX_MESSAGE,
                max_queue=1,
            )
        except InvalidStatus as refusal:
            if not 200 <= refusal.response.status_code < 600:
                raise VmFailed("The server in the box refused the WebSocket.") from None
            answer = _answer(refusal.response.headers.raw_items())
            return await respond(
                scope, send, refusal.response.status_code, answer, bytes(refusal.response.body)
            )
        except (WebSocketException, OSError, ValueError, EOFError):
            connection.close()
            raise VmFailed("The server in the box did not accept the WebSocket.") from None
        async with inner:
            answer = _answer(inner.response.headers.raw_items() if inner.response else ())
            with contextlib.suppress(OSError):  # The client has left.
                await send({"type": "websocket.accept", "subprotocol": inner.subprotocol, "headers": answer})
                await first_of(_pass_outwards(inner, send), _pass_inwards(inner, receive))


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # Following it would dial from the host.


async def _pass_inwards(inner: ClientConnection, receive: Any) -> None:
    while (message := await receive())["type"] == "websocket.receive":
        with contextlib.suppress(ConnectionClosed):  # The other direction says so.
            await inner.send(message["text"] if message.get("bytes") is None else message["bytes"])
    await inner.close(UNSENDABLE_CODES.get(message["code"], message["code"]), message.get("reason") or "")


async def _pass_outwards(inner: ClientConnection, send: Any) -> None:
    with contextlib.suppress(ConnectionClosed):
        async for message in inner:
            await send({"type": "websocket.send", "text" if isinstance(message, str) else "bytes": message})
    if inner.protocol.close_rcvd_then_sent is not False:  # Or else it was the client that closed.
        code = inner.close_code or 1006
        reason = inner.close_reason or ""
        await send({"type": "websocket.close", "code": UNSENDABLE_CODES.get(code, code), "reason": reason})


def _answer(received: Any) -> Headers:
    encoded = ((name.lower().encode(), value.encode("latin-1", "replace")) for name, value in received)
    return [
        (name, value)
        for name, value in filtering.outwards(encoded)
        if name != b"content-length" and not name.startswith(b"sec-websocket-")
    ]


def _target(scope: Any) -> bytes:
    return bytes(scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b""))
