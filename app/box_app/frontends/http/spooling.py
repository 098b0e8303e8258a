"""Sends large replies a piece at a time, at the pace of their clients.

uvicorn takes a body of any size at once, and keeps it in memory for as long as its client likes.
"""

import base64
import codecs
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from box_app.base.error_mapping import explain
from box_app.base.spools import PIECE, Spool, Spools
from box_app.frontends.http.current import asking
from box_app.frontends.http.responses import refuse, respond
from box_app.runtime.buffered import Outcome
from box_client.errors import BoxError, Overloaded
from box_client.types import Encoding

JSON = [(b"content-type", b"application/json")]
MAX_SENT_WHOLE = 8 * PIECE


async def spooling(spools: Spools, app: Any, scope: Any, receive: Any, send: Any) -> None:
    """A large reply that `app` gives whole is sent once `app` has ended, and so let go of it."""
    if scope["type"] != "http":
        await app(scope, receive, send)
        return
    account = asking().account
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
            await _send_pieces(send, start, spool.pieces())


async def send_outcome(scope: Any, send: Any, outcome: Outcome, encoding: Encoding) -> None:
    """As an ExecResult. Only a piece of its JSON exists at a time, since escapes can make it far larger."""

    async def document() -> AsyncIterator[bytes]:
        fields = msgspec.to_builtins(outcome.result)
        yield msgspec.json.encode({key: fields[key] for key in fields if key not in outputs})[:-1]
        for key, spool in outputs.items():
            yield f',"{key}":"'.encode()
            async for piece in _in_base64(spool) if encoding == "base64" else _in_json(spool):
                yield piece
            yield b'"'
        yield b"}"

    outputs = {"stdout": outcome.stdout, "stderr": outcome.stderr}
    if outcome.stdout.size + outcome.stderr.size <= PIECE:
        await respond(scope, send, 200, JSON, b"".join([piece async for piece in document()]))
    else:
        await _send_pieces(send, {"type": "http.response.start", "status": 200, "headers": JSON}, document())


async def _in_json(spool: Spool) -> AsyncIterator[bytes]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    async for piece in spool.pieces():
        yield msgspec.json.encode(decoder.decode(piece))[1:-1]
    yield msgspec.json.encode(decoder.decode(b"", final=True))[1:-1]


async def _in_base64(spool: Spool) -> AsyncIterator[bytes]:
    rest = b""
    async for piece in spool.pieces():
        rest += piece
        whole = len(rest) - len(rest) % 3
        yield base64.b64encode(rest[:whole])
        rest = rest[whole:]
    yield base64.b64encode(rest)


async def _send_pieces(send: Any, start: Any, pieces: AsyncIterator[bytes]) -> None:
    await send(start)
    async for piece in pieces:
        await send({"type": "http.response.body", "body": piece, "more_body": True})
    await send({"type": "http.response.body", "body": b""})


def _length(start: Any) -> int:
    return int(dict(start.get("headers") or ()).get(b"content-length", 0))
