"""Deadlines for an HTTP client that stops halfway: in a request's head, in its body, or in the answer."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

HEAD_DEADLINE = 30
# For the rest of a body that has been refused. Most clients read no answer while they can still send.
REFUSED_BODY_DEADLINE = 3


def impatient_protocol(limit: float) -> type[H11Protocol]:
    class Impatient(H11Protocol):
        """uvicorn would wait for the end of a request's head for ever."""

        _deadline: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._await_head()

        def on_response_complete(self) -> None:
            def close_if_still_sending(refused: object) -> None:
                if self.cycle is refused and self.conn.their_state is h11.SEND_BODY:
                    self.transport.close()

            if self.conn.their_state is h11.SEND_BODY:
                self.loop.call_later(REFUSED_BODY_DEADLINE, close_if_still_sending, self.cycle)
            self._await_head()
            super().on_response_complete()

        def _await_head(self) -> None:
            def close_unless_asked(last: object) -> None:
                if self.cycle is last and self in self.connections:  # A WebSocket has left those.
                    self.transport.close()

            if self._deadline:
                self._deadline.cancel()
            self._deadline = self.loop.call_later(min(limit, HEAD_DEADLINE), close_unless_asked, self.cycle)

        def connection_lost(self, exc: Exception | None) -> None:
            if self._deadline:
                self._deadline.cancel()
            super().connection_lost(exc)

    return Impatient


class Exchange:
    """A request's `receive` and `send`. A WebSocket, like an SSH session, may stall as long as it likes."""

    def __init__(self, scope: Any, receive: Any, send: Any, limit: float, end: Callable[[], None]) -> None:
        self.has_stalled = False
        self._is_http = self._is_body_due = scope["type"] == "http"
        self._receive = receive
        self._send = send
        self._limit = limit
        self._end = end

    async def receive(self) -> Any:
        message = await (self._in_time(self._receive()) if self._is_body_due else self._receive())
        self._is_body_due = bool(message.get("more_body"))
        return message

    async def send(self, message: Any) -> None:
        await (self._in_time(self._send(message)) if self._is_http else self._send(message))

    async def _in_time(self, step: Awaitable[Any]) -> Any:
        def give_up() -> None:
            self.has_stalled = True
            self._end()

        deadline = asyncio.get_running_loop().call_later(self._limit, give_up)
        try:
            return await step
        finally:
            deadline.cancel()
