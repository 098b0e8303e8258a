"""A client that calls the service's own application, with no socket.

httpx's ASGI transport gathers a whole answer in memory. This one passes it on a piece at a time.
"""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import anyio
import httpx
from litestar.types import ASGIApp, Scope

from box_app.frontends.http import headers
from box_app.frontends.http.dependencies import caller_of
from box_client import local
from box_client.client import AsyncClient
from box_client.transport import AsyncTransport, Transport

Message = dict[str, Any]

# A tool gathers some answers in the service's own memory, so those that are large take turns.
LARGE_ANSWER = 256 * 1024
LARGE_AT_ONCE = 2

_turns: weakref.WeakValueDictionary[str, asyncio.Semaphore] = weakref.WeakValueDictionary()


class InProcessClient(AsyncClient):
    """Acts with the token of the request `origin`. It has no WebSockets."""

    def __init__(self, app: ASGIApp, origin: Scope) -> None:
        self._carrier = _Carrier(app, origin)
        token = next(headers.bearer_tokens(list(origin["headers"])))
        super().__init__(local.Endpoint("http://localhost", token))

    def _new_transport(self, endpoint: local.Endpoint) -> Transport:
        return AsyncTransport(endpoint, self._carrier)


class _Carrier(httpx.AsyncBaseTransport):
    def __init__(self, app: ASGIApp, origin: Scope) -> None:
        self._app = app
        self._origin = origin
        self._turns = _turns.setdefault(caller_of(origin).account, asyncio.Semaphore(LARGE_AT_ONCE))
        self._has_turn = False

    async def aclose(self) -> None:
        if self._has_turn:
            self._turns.release()

    async def _take_turn(self) -> None:
        """Until the tool has ended."""
        self._has_turn = self._has_turn or await self._turns.acquire()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "scheme": self._origin["scheme"],
            "server": self._origin["server"],
            "client": self._origin["client"],
            "method": request.method,
            "state": {},
            "root_path": "",
            "path": request.url.path,
            "raw_path": request.url.raw_path.partition(b"?")[0],
            "query_string": request.url.query,
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
        }
        exchange = _Exchange(self._app, scope, await request.aread(), self._take_turn)
        try:
            start = await exchange.next_message()
        except BaseException:
            await exchange.aclose()
            raise
        return httpx.Response(start["status"], headers=start.get("headers"), stream=exchange)


class _Exchange(httpx.AsyncByteStream):
    def __init__(
        self, app: Any, scope: Message, body: bytes, on_large: Callable[[], Awaitable[None]]
    ) -> None:
        self._on_large = on_large
        self._unread = [{"type": "http.request", "body": body, "more_body": False}]
        self._has_left = asyncio.Event()
        self._sending, self._sent = anyio.create_memory_object_stream[Message]()
        self._serving = asyncio.create_task(self._serve(app, scope))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        while True:
            message = await self.next_message()
            size += len(body := message.get("body", b""))
            if size > LARGE_ANSWER:
                await self._on_large()
            yield body
            if not message.get("more_body"):
                return

    async def next_message(self) -> Message:
        try:
            return await self._sent.receive()
        except anyio.EndOfStream:
            raise httpx.ReadError("the service's log has the cause") from None

    async def aclose(self) -> None:
        """The application sees a client that has left, and ends as it would then."""
        self._has_left.set()
        self._sent.close()
        with anyio.CancelScope(shield=True):
            await asyncio.shield(self._serving)

    async def _serve(self, app: Any, scope: Message) -> None:
        with self._sending:
            await app(scope, self._receive, self._send)

    async def _receive(self) -> Message:
        if self._unread:
            return self._unread.pop()
        await self._has_left.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        with contextlib.suppress(anyio.BrokenResourceError):
            await self._sending.send(message)
