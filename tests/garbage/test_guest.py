"""Whatever a guest sends, the host gets a valid answer or a clean error."""

import asyncio
import contextlib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from box_guest.wire.frames import HEADER, MAX_PAYLOAD, SYNC_MARK, Decoder, Kind, encode
from box_guest.wire.starts import RECORD, RING_HEADER
from box_guest.wire.streams import Streams
from box_hypervisor import guest_messages as messages
from box_hypervisor import started_programs
from box_hypervisor.errors import GuestRefused, GuestUnreachable
from box_hypervisor.guest import Channel, Guest
from box_hypervisor.link import Link
from tests.support.fake_agent import FakeAgent
from tests.support.garbage import MIB, mutated, mutated_json, seeded, within

SESSION = messages.SessionStatus("a1", "bash", "/", True, 7, 1e9, 1e9, 1, messages.Exit(137, 9))
ANSWERS = [
    messages.Hello(1, "a", "b"),
    messages.Activity(1.5, 10, ["vim"], ["make"], True),
    messages.Agenda(messages.Job("at", 60), None, [messages.CronSchedule("0 9 * * *", "cron")], "UTC"),
    messages.ProcessReport(64, 10**9, 2, [messages.Kill("tail", 4096)]),
    messages.SessionList([SESSION]),
    messages.ServiceList([messages.ServiceStatus("web", "running", 1, 7, 1e9, 1e9, "failed")]),
    messages.FileStatus(10, 0o644, False),
    messages.Listening(80),
    messages.Shutdown(True, False),
]
START = RECORD.pack(10**9, 1000, 7, b"echo", 5) + b"echo\0hi\0"
RECORDS = (RING_HEADER.pack(len(START)) + START) * 3
REPORT = b"".join(
    [
        encode(
            Kind.MESSAGE, 2, msgspec.json.encode(messages.ProcessReport(len(RECORDS), 10**9, 0, [])) + b"\n"
        ),
        encode(Kind.DATA, 2, RECORDS[:50]),
        encode(Kind.DATA, 2, RECORDS[50:]),
        encode(Kind.CLOSE, 2),
    ]
)
frames = st.builds(encode, st.sampled_from(list(Kind)), st.integers(0, 3), st.binary(max_size=40))


@seeded(150)
@given(wire=mutated(SYNC_MARK + bytes(16) + REPORT), piece=st.sampled_from([7, 100, 100_000]))
def test_frames_do_not_depend_on_how_the_bytes_arrive(wire, piece):
    decoder = Decoder()
    with within(MIB):
        found = [each for at in range(0, len(wire), piece) for each in decoder.feed(wire[at : at + piece])]
    assert all(len(each.payload) <= MAX_PAYLOAD for each in found)
    assert found[: len(whole := list(Decoder().feed(wire)))] == whole


@pytest.mark.parametrize(
    "noise", [b"\0", b"\xff", SYNC_MARK[:-1] + b"?", HEADER.pack(Kind.DATA, 1, MAX_PAYLOAD)]
)
def test_endless_noise_is_not_kept(noise):
    decoder, piece = Decoder(), noise * (MAX_PAYLOAD // len(noise))
    list(decoder.feed(SYNC_MARK + bytes(16)))
    with within(MIB):
        for _ in range(32):
            list(decoder.feed(piece))


class Agent(FakeAgent):
    """Says hello properly, answers the next request with `script`, and hangs up."""

    def __init__(self, script):
        self._answers = [encode(Kind.MESSAGE, 1, b'{"version": 1, "machine_id": "a"}\n'), script]

    async def serve(self, requests, writer):
        async with contextlib.aclosing(requests):
            for answer in self._answers:
                await anext(requests)
                writer.write(answer)
        writer.close()


async def ask(script):
    guest = Guest()
    await guest.connect(Agent(script))
    reading = guest._link._reading
    try:
        return await guest.process_report(deadline=None)
    finally:
        await asyncio.wait([reading])  # It ends by itself.
        assert guest.is_lost and (reading.cancelled() or reading.exception() is None)


def test_the_valid_script_is_understood():
    assert asyncio.run(ask(REPORT))[1] == [started_programs.Start(0, 1000, 7, "echo", ["echo", "hi"])] * 3


@seeded(150)
@given(script=mutated(REPORT) | st.lists(frames, max_size=6).map(b"".join))
def test_the_link_ends_cleanly(script):
    with within(2 * MIB), contextlib.suppress(GuestUnreachable, GuestRefused):
        asyncio.run(ask(script))


@pytest.mark.parametrize("answer", ANSWERS, ids=lambda answer: type(answer).__name__)
@seeded(40)
@given(data=st.data())
def test_a_message_is_small_and_usable_or_refused(answer, data):
    line = data.draw(mutated_json(msgspec.json.encode(answer)))

    async def receive():
        stream = Streams(lambda _: None).add(1)
        stream.deliver(Kind.MESSAGE, line + b"\n")
        return await Channel(Link(), stream).receive(type(answer))

    with within(2 * MIB), contextlib.suppress(GuestUnreachable, GuestRefused):
        assert len(msgspec.json.encode(asyncio.run(receive()))) < 2000


@seeded(200)
@given(records=mutated(RECORDS))
def test_records_of_processes(records):
    with within(MIB), contextlib.suppress(GuestUnreachable):
        starts, taken = started_programs.parse(records, 0)
        assert taken <= len(records) and taken % 8 == 0 and len(starts) * RECORD.size <= taken
        msgspec.json.encode(starts)
