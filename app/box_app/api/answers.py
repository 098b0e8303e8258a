"""Whole answers, for what is served outside the router."""

from typing import Any

import msgspec

from box_app.guessing import WINDOW
from box_client.errors import BoxError, TooManyAttempts, Unauthorized
from box_client.types import ErrorBody


async def respond(
    scope: Any, send: Any, status: int, headers: list[tuple[bytes, bytes]], body: bytes
) -> None:
    """A WebSocket gets the same HTTP answer, before any upgrade."""
    prefix = "http.response" if scope["type"] == "http" else "websocket.http.response"
    length = (b"content-length", str(len(body)).encode())
    await send({"type": f"{prefix}.start", "status": status, "headers": [*headers, length]})
    await send({"type": f"{prefix}.body", "body": body})


async def refuse(scope: Any, send: Any, error: BoxError) -> None:
    headers = [(b"content-type", b"application/json")]
    if isinstance(error, Unauthorized):
        headers.append((b"www-authenticate", b"Bearer"))
    if isinstance(error, TooManyAttempts):
        headers.append((b"retry-after", str(WINDOW).encode()))
    await respond(scope, send, error.status, headers, msgspec.json.encode(ErrorBody(error.code, str(error))))
