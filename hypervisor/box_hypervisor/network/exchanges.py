"""Carries HTTP/1.1 one request at a time, so that each can be checked and changed. Bodies are streamed."""

import asyncio
from collections.abc import Callable, Iterable
from http import HTTPStatus

import h11

from box_hypervisor.network.opening import MAX_OPENING
from box_hypervisor.network.policy import Refused
from box_hypervisor.network.streams import Stream, pump, together

Headers = list[tuple[bytes, bytes]]
MAX_RESPONSE_HEAD = 256 * 1024


def error_page(status: HTTPStatus, text: str) -> bytes:
    body = f"{text}\n".encode()
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain\r\nConnection: close\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def changed(request: h11.Request, target: bytes, headers: Iterable[tuple[bytes, bytes]]) -> h11.Request:
    return h11.Request(method=request.method, target=target, headers=list(headers))


class _Ended(Exception):
    pass


class _Side:
    def __init__(self, stream: Stream, http: h11.Connection) -> None:
        self.stream = stream
        self.http = http

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.stream.read())
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            await self.stream.write(data)

    async def hand_over(self, to: "_Side") -> None:
        """Once the connection has become a WebSocket."""
        if early := self.http.trailing_data[0]:
            await to.stream.write(early)
        await pump(self.stream, to.stream)


class Exchanges:
    def __init__(
        self,
        guest: Stream,
        server: Stream,
        on_request: Callable[[h11.Request], h11.Request],
        on_response: Callable[[Headers], Headers],
    ) -> None:
        self._guest = _Side(guest, h11.Connection(h11.SERVER, MAX_OPENING))
        self._server = _Side(server, h11.Connection(h11.CLIENT, MAX_RESPONSE_HEAD))
        self._on_request = on_request
        self._on_response = on_response
        self._may_go_on = asyncio.Event()

    async def carry(self) -> None:
        """Raises Refused, between two exchanges, if `on_request` does."""
        try:
            await together(self._requests(), self._responses())
        except _Ended:
            await self._guest.stream.finish()
        except h11.ProtocolError:  # Its text may quote a header, and so a secret.
            raise ConnectionError("one end broke off, or broke the rules of HTTP") from None

    async def _requests(self) -> None:
        guest, server = self._guest, self._server
        while guest.http.their_state is not h11.SWITCHED_PROTOCOL:
            event = await guest.receive()
            if isinstance(event, h11.Request):
                event = self._on_request(_unambiguous(event))
            if isinstance(event, h11.Request | h11.Data | h11.EndOfMessage):
                try:
                    await server.send(event)
                except (BrokenPipeError, ConnectionResetError):
                    return  # The server may have answered without reading it all.
                self._start_next()
            elif event is h11.PAUSED:
                self._may_go_on.clear()
                await self._may_go_on.wait()
            else:
                return await server.stream.finish()
        await guest.hand_over(server)

    async def _responses(self) -> None:
        guest, server = self._guest, self._server
        while server.http.their_state is not h11.SWITCHED_PROTOCOL:
            event = await server.receive()
            if isinstance(event, h11.Response | h11.InformationalResponse):
                headers = self._on_response(list(event.headers.raw_items()))
                if event.http_version < b"1.1":
                    headers.append((b"Connection", b"close"))
                event = type(event)(status_code=event.status_code, reason=event.reason, headers=headers)
            elif not isinstance(event, h11.Data | h11.EndOfMessage):
                raise _Ended
            await guest.send(event)
            if h11.MUST_CLOSE in (guest.http.our_state, server.http.their_state):
                raise _Ended
            self._start_next()
        self._may_go_on.set()
        await server.hand_over(guest)

    def _start_next(self) -> None:
        sides = (self._guest.http, self._server.http)
        if all(state is h11.DONE for side in sides for state in side.states.values()):
            for side in sides:
                side.start_next_cycle()
            self._may_go_on.set()


def _unambiguous(request: h11.Request) -> h11.Request:
    """Leaves no way to make the server see a request that was not checked."""
    names = {name for name, _ in request.headers}
    if request.method.upper() == b"CONNECT":
        raise Refused("CONNECT would reach sites that cannot be checked")
    if {b"content-length", b"transfer-encoding"} <= names or b"host" not in names:
        raise Refused("its HTTP request has no Host header, or gives its length in two ways")
    headers = (
        (name, value)
        for name, value in request.headers.raw_items()
        if name.lower() != b"upgrade" or value.lower() == b"websocket"
    )
    return changed(request, request.target, headers)
