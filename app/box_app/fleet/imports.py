"""Places an import as a create is placed, and passes its file on to that host."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator

import msgspec
from msgspec.structs import replace

from box_app.base.tasks import Tasks, first_of
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.fleet.listing import Listing
from box_app.fleet.peers import messages
from box_app.fleet.peers.dialling import Dialler, Peer, passed
from box_app.fleet.peers.link import Link, LinkLost
from box_app.fleet.placement import Placement
from box_app.identity.callers import Caller
from box_app.operations import importing
from box_app.operations.deletion import Deleter
from box_app.operations.importing import BoxImporter
from box_client.errors import BoxError, Invalid
from box_client.types import BoxInfo, ImportBox

# What is read to choose a host. The file's description is at most 1 MiB.
MAX_HEAD = 4 << 20


class _Upload:
    """Keeps the start of the file, so that one host after another can be offered it."""

    def __init__(self, pieces: AsyncIterable[bytes]) -> None:
        self.head = bytearray()
        # Whether a host has had more than the head, so that no other can be tried.
        self.is_spent = False
        self._pieces = aiter(pieces)

    async def keeping(self) -> AsyncIterator[bytes]:
        async for piece in self._pieces:
            if len(self.head) > MAX_HEAD:
                raise Invalid("The file cannot be imported. Its disk does not begin within 4 MiB.")
            self.head += piece
            yield piece

    async def rest(self) -> AsyncIterator[bytes]:
        self.is_spent = True
        async for piece in self._pieces:
            yield piece

    async def whole(self) -> AsyncIterator[bytes]:
        yield bytes(self.head)
        async for piece in self.rest():
            yield piece


class Imports:
    def __init__(
        self,
        registry: Registry,
        importer: BoxImporter,
        deleter: Deleter,
        listing: Listing,
        placement: Placement,
        dialler: Dialler,
    ) -> None:
        self._registry = registry
        self._importer = importer
        self._deleter = deleter
        self._listing = listing
        self._placement = placement
        self._dialler = dialler

    async def place(
        self, caller: Caller, request: ImportBox, pieces: AsyncIterable[bytes], tasks: Tasks
    ) -> BoxInfo:
        async def require_listed(box: Box) -> None:
            try:
                await self._listing.require_listed(box)  # Or nobody would start it if this host died.
            except BoxError:
                await self._deleter.delete(box, purge=caller.has("admin"))
                raise

        async def import_on(peer: Peer) -> BoxInfo | BoxError:
            try:
                if peer.name != self._registry.host_name:
                    return await self._pass_on(peer, caller, replace(request, host=peer.name), upload)
                self._registry.lease.require()
                plan = await importing.plan(caller, request, upload.whole())
                return await self._importer.carry_out(caller, plan, tasks, require_listed)
            except BoxError as error:
                if upload.is_spent:
                    return error
                raise

        chosen = None if request.host is None else await self._placement.named(request.host)
        memory = (
            await importing.plan(caller, request, (upload := _Upload(pieces)).keeping())
        ).resources.memory
        outcome = await (
            import_on(chosen) if chosen else self._placement.on_first_with_room(import_on, memory)
        )
        if isinstance(outcome, BoxError):
            raise outcome
        return outcome

    async def _pass_on(self, peer: Peer, caller: Caller, request: ImportBox, upload: _Upload) -> BoxInfo:
        async def answer() -> messages.Message:
            return await link.receive()

        async def feed() -> messages.Message:
            with contextlib.suppress(LinkLost):  # The answer says so.
                async for piece in upload.rest():
                    await link.send(messages.Data(piece))
                await link.send(messages.Eof())
            return await asyncio.Future()

        async with self._dialler.exchange(peer, messages.Open(caller=passed(caller))) as link:
            await link.send(messages.Import(request, bytes(upload.head)))
            if isinstance(done := await answer(), messages.Started):
                done = await first_of(answer(), feed())
        assert isinstance(done, messages.Done)
        return msgspec.msgpack.decode(done.result, type=BoxInfo)


async def passed_on(link: Link, request: messages.Import) -> AsyncIterator[bytes]:
    """The file, on the host that was chosen. It asks for the rest only once it has taken the import on."""
    yield request.head
    link.post(messages.Started())
    while isinstance(message := await link.receive(), messages.Data):
        yield message.data
