"""A distant link to an HTTP server on loopback: a relay in its own process, which delays and paces bytes.

Its connections share each direction's rate by turns. It loses nothing, and has no slow start.
"""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from urllib.parse import urlsplit

# One connection's turn. Smaller costs more CPU, and larger keeps a short request waiting behind long ones.
PIECE = 32 << 10
# Seconds of bytes that a connection may queue, so that the line stays busy when the relay is run late.
AHEAD = 0.01
MOST_IN_FLIGHT = 256


@dataclass
class Traffic:
    """The bytes that have arrived at each end, and the requests by method."""

    up: int
    down: int
    requests: Counter

    def __sub__(self, earlier):
        return Traffic(self.up - earlier.up, self.down - earlier.down, self.requests - earlier.requests)


class SlowLink:
    def __init__(self, url, round_trip, rate):
        """In seconds, and bytes a second."""
        argv = [sys.executable, "-I", __file__, *map(str, (urlsplit(url).port, round_trip, rate))]
        self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.url = f"http://127.0.0.1:{int(self.process.stdout.readline())}"

    def traffic(self):
        self.process.stdin.write(b"\n")
        up, down, requests = json.loads(self.process.stdout.readline())
        return Traffic(up, down, Counter(requests))

    def close(self):
        with self.process:
            self.process.kill()


class _Requests:
    """Finds the requests in one connection's bytes."""

    def __init__(self, counts):
        self._counts, self._head, self._body_left = counts, b"", 0

    def feed(self, data):
        while len(data) > self._body_left:
            head, end, data = (self._head + data[self._body_left :]).partition(b"\r\n\r\n")
            self._head, self._body_left = b"" if end else head, 0
            if end:
                assert not re.search(rb"(?im)^transfer-encoding:", head), "a body must state its length"
                self._counts[head.partition(b" ")[0].decode()] += 1
                length = re.search(rb"(?im)^content-length: *(\d+)", head)
                self._body_left = int(length[1]) if length else 0
        self._body_left -= len(data)


class _Direction:
    def __init__(self, delay, rate):
        self.arrived = 0
        self._delay, self._rate, self._free_at = delay, rate, 0

    async def carry(self, reader, writer, watch=lambda data: None):
        in_flight = asyncio.Queue(MOST_IN_FLIGHT)

        async def send():
            while data := await reader.read(PIECE):
                watch(data)
                self._free_at = max(self._free_at, time.monotonic()) + len(data) / self._rate
                sent_at = self._free_at
                await in_flight.put((sent_at + self._delay, data))
                await _sleep_until(sent_at - AHEAD)
            await in_flight.put(None)

        async def deliver():
            while piece := await in_flight.get():
                await _sleep_until(piece[0])
                self.arrived += len(piece[1])
                writer.write(piece[1])
                await writer.drain()
            writer.write_eof()

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(send())
            tasks.create_task(deliver())


async def _sleep_until(moment):
    # The loop rounds each wait up to a whole millisecond.
    if (seconds := moment - time.monotonic() - 0.0005) > 0:
        await asyncio.sleep(seconds)


async def _relay(port, round_trip, rate):
    up, down, counts = _Direction(round_trip / 2, rate), _Direction(round_trip / 2, rate), Counter()

    async def connect(from_client, to_client):
        try:
            with contextlib.closing(to_client):
                await asyncio.sleep(round_trip)  # TCP's handshake.
                from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
                with contextlib.closing(to_server):
                    async with asyncio.TaskGroup() as tasks:
                        tasks.create_task(up.carry(from_client, to_server, _Requests(counts).feed))
                        tasks.create_task(down.carry(from_server, to_client))
        except* OSError:
            pass  # One end has gone, and closing tells the other.

    server = await asyncio.start_server(connect, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    while await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps([up.arrived, down.arrived, counts]), flush=True)


if __name__ == "__main__":
    asyncio.run(_relay(int(sys.argv[1]), *map(float, sys.argv[2:])))
