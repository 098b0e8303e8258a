"""The NBD server, against QEMU's own client."""

import asyncio

import pytest

from box_storage.volumes import nbd

MIB = 1 << 20


class Stalling:
    """Its second MiB never arrives, and the first only once that has been asked for."""

    size = 2 * MIB

    def __init__(self):
        self._is_stalled = asyncio.Event()

    async def read(self, offset, length):
        if offset >= MIB:
            self._is_stalled.set()
            await asyncio.Future()
        await self._is_stalled.wait()
        return bytes(length)


@pytest.mark.parametrize("offsets", [(0, MIB), (MIB, 0), (0, MIB, 4096)])
async def test_a_read_that_waits_for_ever_holds_up_no_other(tmp_path, monkeypatch, offsets):
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    export, serving = Stalling(), []

    def accept(reader, writer):
        serving.append(asyncio.create_task(nbd.serve(reader, writer, lambda _: export)))

    async with await asyncio.start_unix_server(accept, "socket"):
        client = await asyncio.create_subprocess_exec(
            *("stdbuf", "-oL", "qemu-io", "-r", "-f", "raw", "nbd+unix:///disk?socket=socket"),
            *(f"--cmd=aio_read {offset} 4k" for offset in offsets),
            "--cmd=aio_flush",
            stdout=asyncio.subprocess.PIPE,
        )
        try:
            async with asyncio.timeout(30):
                done = set()
                while len(done) < len(offsets) - 1:
                    await client.stdout.readuntil(b"read 4096/4096 bytes at offset ")
                    done.add(int(await client.stdout.readline()))
        finally:
            client.kill()
            await client.wait()
            await asyncio.gather(*serving)
    assert done == set(offsets) - {MIB}
