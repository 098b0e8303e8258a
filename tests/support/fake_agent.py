import asyncio
import socket

from box_guest.wire.frames import SYNC_MARK, Decoder, Kind


class FakeAgent:
    """Stands where a VM would, and echoes the sync. A subclass's `serve(requests, writer)` does the rest."""

    async def connect_link(self):
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=theirs)
        self.serving = asyncio.create_task(self.serve(_requests(reader, writer), writer))
        return await asyncio.open_connection(sock=ours)


async def _requests(reader, writer):
    decoder = Decoder()
    while data := await reader.read(1 << 18):
        for frame in decoder.feed(data):
            if frame.kind == Kind.SYNC:
                writer.write(SYNC_MARK + frame.payload)
            elif frame.kind == Kind.MESSAGE:
                yield frame
