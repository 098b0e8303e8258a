"""Whole answers, for what is served outside the router."""

from typing import Any

import msgspec

from box_app.base import metrics
from box_client.errors import BoxError, Stalled, Unauthorized
from box_client.types import ErrorBody


class Sender:
    """A request's `send`. Once an answer has begun, a failure can only break it off."""

    def __init__(self, send: Any) -> None:
        self.has_begun = False
        self._send = send

    async def __call__(self, message: Any) -> None:
        self.has_begun = True
        await self._send(message)


async def respond(
    scope: Any, send: Any, status: int, headers: list[tuple[bytes, bytes]], body: bytes
) -> None:
    """A WebSocket gets the same HTTP answer, before any upgrade."""
    prefix = "http.response" if scope["type"] == "http" else "websocket.http.response"
    length = (b"content-length", str(len(body)).encode())
    await send({"type": f"{prefix}.start", "status": status, "headers": [*headers, length]})
    await send({"type": f"{prefix}.body", "body": body})


async def refuse(scope: Any, send: Any, error: BoxError) -> None:
    named = {"content-type": "application/json", **headers_of(error)}
    headers = [(name.encode(), value.encode()) for name, value in named.items()]
    await respond(scope, send, error.status, headers, msgspec.json.encode(reported(error)))


def reported(error: BoxError) -> ErrorBody:
    """What the client is told. Counts it too."""
    metrics.count_error(error)
    return ErrorBody(error.code, str(error))


def headers_of(error: BoxError) -> dict[str, str]:
    if isinstance(error, Unauthorized):
        return {"www-authenticate": "Bearer"}
    if isinstance(error, Stalled):
        return {"connection": "close"}
    return {"retry-after": str(error.retry_after)} if error.retry_after else {}
