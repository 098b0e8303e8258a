"""The host's end of the link, against an agent that misbehaves."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from box_guest.wire.frames import HEADER, MAX_PAYLOAD, PADDING, SYNC_MARK, Decoder, Frame, Kind, encode
from box_guest.wire.streams import WINDOW
from box_hypervisor.errors import GuestUnreachable
from box_hypervisor.guest import Guest
from tests.support.fake_agent import FakeAgent

SESSION = b"s" * 16
HELLO = b'{"version": 1, "machine_id": "a"}\n'


@given(payload=st.binary(max_size=200), cut=st.integers(0, 209), piece=st.integers(1000, 70_000))
def test_a_sync_recovers_from_a_frame_cut_off_anywhere(payload, cut, piece):
    abandoned = encode(Kind.DATA, 1, payload)[:-1][:cut]
    wire = (
        SYNC_MARK
        + bytes(range(16))
        + abandoned
        + PADDING
        + SYNC_MARK
        + SESSION
        + encode(Kind.DATA, 2, b"whole")
    )
    decoder = Decoder()
    frames = [
        frame for start in range(0, len(wire), piece) for frame in decoder.feed(wire[start : start + piece])
    ]
    assert frames[1:] == [Frame(Kind.SYNC, 0, SESSION), Frame(Kind.DATA, 2, b"whole")]


class ScriptedAgent(FakeAgent):
    """Answers the hello, then sends `script` to the next request."""

    def __init__(self, script, hello=HELLO):
        self._answers = iter([encode(Kind.MESSAGE, 1, hello), script])

    async def serve(self, requests, writer):
        async for _ in requests:
            writer.write(next(self._answers))


@pytest.mark.parametrize(
    "script",
    [
        HEADER.pack(Kind.DATA, 2, MAX_PAYLOAD + 1),
        encode(Kind.DATA, 2, bytes(MAX_PAYLOAD)) * (WINDOW // MAX_PAYLOAD + 1),
        encode(Kind.DATA, 2) * 5000,
        encode(Kind.MESSAGE, 2, bytes(MAX_PAYLOAD)) * 33,
        encode(Kind.CREDIT, 2, b"\1"),
        encode(Kind.OPEN, 2),
        encode(Kind.MESSAGE, 2, b'{"size": -1, "mode": 0, "is_folder": false}\n'),
        encode(Kind.MESSAGE, 2, b'{"other": ' + b"[" * 50_000 + b"\n"),
        encode(Kind.MESSAGE, 2, b'{"error": "\xff"}\n'),
    ],
    ids=["long", "window", "tiny", "message", "credit", "open", "range", "deep", "encoding"],
)
async def test_an_agent_that_breaks_the_rules_gets_an_error_and_no_more(script):
    guest = Guest()
    await guest.connect(ScriptedAgent(script))
    with pytest.raises(GuestUnreachable, match=r"stopped|malformed"):
        async with asyncio.timeout(30):
            await guest.stat("path", None)
    guest.disconnect()


async def test_a_newer_agent_is_refused():
    guest = Guest()
    with pytest.raises(GuestUnreachable, match="newer version"):
        await guest.connect(ScriptedAgent(b"", hello=HELLO.replace(b"1", b"99")))
    guest.disconnect()
