"""Replies that wait for their readers."""

import asyncio
import contextlib
import os

import pytest
from litestar import Litestar, get

from box_app.base import spools
from box_app.frontends.http import spooling
from box_app.frontends.mcp.in_process import LARGE_ANSWER, LARGE_AT_ONCE, InProcessClient
from box_app.identity.callers import Caller
from box_client.errors import Overloaded

BODY = os.urandom(1 << 20)
CALLER = Caller("someone")
ORIGIN = {
    "user": CALLER,
    "scheme": "http",
    "server": None,
    "client": None,
    "headers": [(b"authorization", b"Bearer t")],
}


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.setattr(spools, "MAX_IN_MEMORY", 100)
    monkeypatch.setattr(spools, "MAX_PER_ACCOUNT", len(BODY))
    return spools.Spools(tmp_path)


def serving(held):
    @get("/v1/boxes/a/files", media_type="application/octet-stream")
    async def whole() -> bytes:
        return BODY

    app = Litestar([whole], logging_config=None)
    return InProcessClient(
        lambda scope, *io: spooling.spooling(held, app, scope | {"user": CALLER}, *io), ORIGIN
    )


async def test_what_passes_the_bound_on_memory_is_read_back_in_order(small):
    with small.opened("a") as first, small.opened("b") as second:
        for spool, data in ((first, b"1" * 60), (second, b"2" * 30), (first, b"3" * 60), (first, b"4")):
            assert await spool.write(data)
        assert small.in_memory == 90
        assert b"".join([piece async for piece in first.pieces()]) == b"1" * 60 + b"3" * 60 + b"4"
    assert (small.in_memory, small.held) == (0, {})


async def test_an_account_that_reads_nothing_uses_up_only_its_own_room(small):
    with small.opened("greedy") as full, small.opened("other") as other:
        assert await full.write(BODY) and not await full.write(b"x")
        assert await other.write(BODY)


async def test_any_large_reply_waits_in_a_spool(small):
    async with serving(small) as client:
        async with contextlib.aclosing(client.read_file("a", "path")) as pieces:
            first = await anext(pieces)
            assert len(first) == spools.PIECE and small.held.total() == len(BODY)
            with pytest.raises(Overloaded, match="not read yet"):
                await client.box("a").read("path")
            assert first + b"".join([piece async for piece in pieces]) == BODY
        assert small.held == {}


async def test_mcp_tools_take_turns_to_gather_large_answers(tmp_path):
    held, got = spools.Spools(tmp_path), bytearray()
    *first, last = [serving(held) for _ in range(LARGE_AT_ONCE + 1)]

    async def gather():
        async for piece in last.read_file("a", "path"):
            got.extend(piece)

    for client in first:
        assert await client.box("a").read("path") == BODY
    gathering = asyncio.create_task(gather())
    await asyncio.wait([gathering], timeout=0.5)
    assert len(got) <= LARGE_ANSWER
    await first[0].close()
    await gathering
    assert got == BODY
    await asyncio.gather(first[1].close(), last.close())
