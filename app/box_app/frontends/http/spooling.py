"""Sends large replies a piece at a time, at the pace of their clients.

uvicorn takes a body of any size at once, and keeps it in memory for as long as its client likes.
"""

from collections.abc import AsyncIterator
from typing import Any

from box_app.base.error_mapping import explain
from box_app.base.spools import PIECE, Spools
from box_app.frontends.http.dependencies import caller_of
from box_app.frontends.http.responses import refuse
from box_client.errors import BoxError, Overloaded

MAX_SENT_WHOLE = 8 * PIECE


async def spooling(spools: Spools, app: Any, scope: Any, receive: Any, send: Any) -> None:
    """A large reply that `app` gives whole is sent once `app` has ended, and so let go of it."""
    if scope["type"] != "http":
        await app(scope, receive, send)
        return
    account = caller_of(scope).account
    start: Any = None
    failure: BoxError | None = None

    async def intercept(message: Any) -> None:
        nonlocal start, failure
        body = message.get("body", b"")
        if message["type"] == "http.response.start" and _length(message) > MAX_SENT_WHOLE:
            start = message
        elif start and not message.get("more_body"):
            try:
                spools.require_room(account, len(body))
                await spool.write(body)
            except (Overloaded, OSError) as error:
                failure = explain(error)
        else:
            if start:  # It is a stream whose length is known.
                await send(start)
            start = None
            await send(message)

    with spools.opened(account) as spool:
        await app(scope, receive, intercept)
        if failure:
            await refuse(scope, send, failure)
        elif start:
            await send_pieces(send, start, spool.pieces())


async def send_pieces(send: Any, start: Any, pieces: AsyncIterator[bytes]) -> None:
    await send(start)
    async for piece in pieces:
        await send({"type": "http.response.body", "body": piece, "more_body": True})
    await send({"type": "http.response.body", "body": b""})


def _length(start: Any) -> int:
    return int(dict(start.get("headers") or ()).get(b"content-length", 0))
