"""The host's end of the link, against an agent that misbehaves."""

import asyncio
import contextlib
import itertools
import socket
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from box_guest.wire.frames import HEADER, MAX_PAYLOAD, PADDING, SYNC_MARK, Decoder, Frame, Kind, encode
from box_guest.wire.streams import FRAME_COST, WIDE_WINDOW, WINDOW
from box_hypervisor import link
from box_hypervisor.errors import GuestUnreachable
from box_hypervisor.guest import Guest
from box_hypervisor.link import COURTEOUS_WINDOW, MAX_WIDE_STREAMS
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


@given(
    payloads=st.lists(st.binary(max_size=30), max_size=8),
    pieces=st.lists(st.integers(1, 60), min_size=1, max_size=5),
)
def test_frames_are_whole_however_they_are_cut_and_the_buffer_is_used_again(payloads, pieces):
    sent = [Frame(Kind.DATA, number, payload) for number, payload in enumerate(payloads)]
    wire = SYNC_MARK + SESSION + b"".join(encode(*frame) for frame in sent)
    decoder, buffer, sizes, found = Decoder(), memoryview(bytearray(60)), itertools.cycle(pieces), []
    while piece := wire[: next(sizes)]:
        buffer[: len(piece)], wire = piece, wire[len(piece) :]
        found += decoder.feed(buffer[: len(piece)])
    assert found == [Frame(Kind.SYNC, 0, SESSION), *sent]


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
        encode(Kind.WIDEN, 2),
        encode(Kind.MESSAGE, 2, b'{"size": -1, "mode": 0, "is_folder": false}\n'),
        encode(Kind.MESSAGE, 2, b'{"other": ' + b"[" * 50_000 + b"\n"),
        encode(Kind.MESSAGE, 2, b'{"error": "\xff"}\n'),
    ],
    ids=["long", "window", "tiny", "message", "credit", "open", "widen", "range", "deep", "encoding"],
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


class StingyAgent:
    """Agrees to every request, and gives no credit. It notes what had come before the last one."""

    def __init__(self, version):
        self._hello = HELLO.replace(b"1", b"%d" % version)
        self.received, self.widened, self.before_request = Counter(), [], None

    async def connect_link(self):
        ours, theirs = socket.socketpair()
        self.serving = asyncio.create_task(self._serve(*await asyncio.open_connection(sock=theirs)))
        return await asyncio.open_connection(sock=ours)

    async def _serve(self, reader, writer):
        decoder = Decoder()
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 18):
                for kind, stream, payload in decoder.feed(data):
                    if kind == Kind.SYNC:
                        writer.write(SYNC_MARK + payload)
                    elif kind == Kind.DATA:
                        self.received[stream] += len(payload) + FRAME_COST
                    elif kind == Kind.WIDEN:
                        self.widened.append(stream)
                    elif kind == Kind.MESSAGE:
                        self.before_request = self.received.total()
                        writer.write(encode(Kind.MESSAGE, stream, self._hello))


@contextlib.asynccontextmanager
async def uploading(agent, count):
    guest = Guest()
    await guest.connect(agent)
    channels = [await guest.write_file("path", None, None) for _ in range(count)]
    async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
        for channel in channels:
            channel.expect_bulk()
            tasks.create_task(channel.write(bytes(2 * WIDE_WINDOW)))
        await asyncio.sleep(0)
        yield guest
        guest.disconnect()
    await agent.serving


@pytest.mark.parametrize(
    ("version", "courtesy", "windows"),
    [
        (1, 0, [WINDOW] * 2),
        (2, 0, [WIDE_WINDOW] * MAX_WIDE_STREAMS + [WINDOW] * 2),
        (2, 3600, [COURTEOUS_WINDOW, WIDE_WINDOW]),
    ],
    ids=["old agent", "only a few", "behind a newer request"],
)
async def test_which_uploads_get_a_wide_window(monkeypatch, version, courtesy, windows):
    monkeypatch.setattr(link, "COURTESY_SECONDS", courtesy)
    agent = StingyAgent(version)
    filled = [window - window % (MAX_PAYLOAD + FRAME_COST) for window in windows]
    async with uploading(agent, len(windows)) as guest:
        while agent.received.total() < sum(filled):
            await asyncio.sleep(0.01)
        await guest.thaw()
    assert list(agent.received.values()) == filled
    assert agent.widened == ([] if version == 1 else list(agent.received)[:MAX_WIDE_STREAMS])


async def test_a_request_does_not_queue_behind_the_windows_of_many_uploads(monkeypatch):
    monkeypatch.setattr(link, "COURTESY_SECONDS", 0)
    agent = StingyAgent(2)
    async with uploading(agent, 20) as guest:
        await guest.thaw()
    assert 0 < agent.before_request < 2 * WINDOW
