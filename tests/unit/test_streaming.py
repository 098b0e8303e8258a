"""However a streamed answer ends, it lets go of its source, which keeps a box awake."""

import asyncio
import contextlib

import pytest
from litestar import Litestar, get
from litestar.response import Stream

from box_app.frontends.http.streaming import BYTES, streamed

REQUEST = {"type": "http", "method": "GET", "path": "/", "root_path": "", "query_string": b"", "headers": []}


@pytest.mark.parametrize("held_at", ["http.response.start", "http.response.body"])
@pytest.mark.parametrize("end", ["is cancelled", "cannot be sent"])
async def test_the_source_is_closed_when_an_answer(end, held_at):
    closed, is_held, may_fail = [], asyncio.Event(), asyncio.Event()

    async def endless():
        try:
            while True:
                yield b""
        finally:
            closed.append(True)

    source = endless()  # Kept here, so that no garbage collection closes it.

    @get("/")
    async def download() -> Stream:
        return await streamed(source, BYTES)

    async def send(message):
        if message["type"] == held_at:
            is_held.set()
            await may_fail.wait()
            raise ConnectionResetError

    app = Litestar([download], logging_config=None)
    serving = asyncio.create_task(app(dict(REQUEST), asyncio.Event().wait, send))
    await is_held.wait()
    assert not closed
    if end == "is cancelled":
        serving.cancel()
    else:
        may_fail.set()
    with contextlib.suppress(asyncio.CancelledError, Exception):
        await serving
    assert closed
