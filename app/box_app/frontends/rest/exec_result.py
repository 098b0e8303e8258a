"""Sends how a command ended, with its output, without ever holding all of that as JSON."""

import base64
import codecs
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from box_app.base.spools import PIECE, Spool
from box_app.facade.types import Outcome
from box_app.frontends.http.responses import respond
from box_app.frontends.http.spooling import send_pieces
from box_client.types import Encoding

JSON = [(b"content-type", b"application/json")]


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
        await send_pieces(send, {"type": "http.response.start", "status": 200, "headers": JSON}, document())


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
