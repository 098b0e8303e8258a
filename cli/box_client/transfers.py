"""`upload` and `download`, as work that can be done blocking or awaited."""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

from box_client import errors, local
from box_client.calls import Call
from box_client.transport import AsyncTransport, BlockingTransport, Request


@dataclass
class Transfer(Call[None]):
    box: str
    path: str
    local_path: str | os.PathLike[str]
    is_upload: bool
    exclude: Sequence[str]
    user: str | None
    checkpoint: str | None = None

    def run(self, transport: BlockingTransport) -> None:
        self._copy(transport)

    async def run_async(self, transport: AsyncTransport) -> None:
        """In a thread, since local files block. Once it is cancelled, nothing more is written."""
        import asyncio  # Slow to load, and the blocking client has no use for it.

        with contextlib.closing(own := _Stoppable(transport.endpoint)):
            copying = asyncio.ensure_future(asyncio.to_thread(self._copy, own))
            try:
                await asyncio.shield(copying)
            finally:
                own.must_stop.set()
                await asyncio.gather(copying, return_exceptions=True)

    def _copy(self, transport: BlockingTransport) -> None:
        from box_client import copying  # These are slow to load too.
        from box_client.client import Client

        if sys.platform == "win32":  # There, a name from a box could lead out of the folder.
            raise errors.BoxError("`upload` and `download` do not run on Windows. Use `write` and `read`.")
        client = Client(transport.endpoint)
        client._transport = transport
        here = copying.Here(self.local_path, warnings.warn)
        there = copying.InBox(client, self.box, self.path, self.user, self.checkpoint)
        exclude = [self.exclude] if isinstance(self.exclude, str) else self.exclude
        if self.is_upload:
            copying.copy_exactly(here, there, exclude)
        else:
            copying.copy_exactly(there, here, exclude)


class _Stoppable(BlockingTransport):
    """Stops at the next piece that it sends or receives."""

    def __init__(self, endpoint: local.Endpoint) -> None:
        super().__init__(endpoint)
        self.must_stop = threading.Event()

    def exchange(self, request: Request) -> Generator[bytes]:
        if isinstance(request.content, Iterator):
            request = request._replace(content=self._until_stopped(request.content))
        with contextlib.closing(super().exchange(request)) as answer:
            yield from self._until_stopped(answer)

    def _until_stopped(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            if self.must_stop.is_set():
                raise errors.BoxError("The copy was cancelled.")
            yield piece
