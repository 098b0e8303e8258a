"""One connection between two hosts. It carries one exchange at a time, as frames of MessagePack."""

import asyncio
import contextlib
import functools
import operator
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from box_app.fleet.peers.messages import Beat, Done, Failed, Message
from box_client import errors

T = TypeVar("T")

BEAT_INTERVAL = 1
MAX_FRAME = 64 << 20
_DECODER = msgspec.msgpack.Decoder(functools.reduce(operator.or_, Message.__subclasses__()))


class LinkLost(errors.Unreachable):
    pass


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, peer: str) -> None:
        self.peer = peer
        # Seconds that the other host may be silent for.
        self.patience: float | None = None
        # Whether the last exchange was seen to its end, so that another can follow.
        self.is_idle = True
        self.lost = asyncio.Event()
        self._reader = reader
        self._writer = writer
        self._length: int | None = None

    @property
    def is_open(self) -> bool:
        return not (self._writer.is_closing() or self._reader.at_eof())

    def post(self, message: Message) -> None:
        """For a small one. It is dropped if the link has gone."""
        if not self._writer.is_closing():
            frame = msgspec.msgpack.encode(message)
            self._writer.write(len(frame).to_bytes(4) + frame)

    async def send(self, message: Message) -> None:
        if self._writer.is_closing():
            raise self._broken()
        self.post(message)
        try:
            await self._writer.drain()
        except (OSError, RuntimeError):
            raise self._broken() from None

    async def receive(self) -> Message:
        """Raises the other host's failure. Cancelling it loses nothing."""
        while isinstance(message := await self._next(), Beat):
            pass
        self.is_idle = isinstance(message, Done | Failed)
        if isinstance(message, Failed):
            raise errors.from_code(message.code, message.message)
        return message

    async def ask(self, request: Message, kind: type[T]) -> T:
        await self.send(request)
        while not isinstance(answer := await self.receive(), Done):
            pass
        return msgspec.msgpack.decode(answer.result, type=kind)

    async def answer(self, result: object) -> None:
        await self.send(Done(msgspec.Raw(msgspec.msgpack.encode(result))))

    @contextlib.contextmanager
    def beating(self) -> Iterator[None]:
        """Also sets `lost` once the other host has hung up, even while nothing is being read."""

        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def beat() -> None:
            nonlocal timer
            if not self.is_open:
                return self.lost.set()
            if not self._writer.transport.get_write_buffer_size():
                self.post(Beat())
            timer = loop.call_later(BEAT_INTERVAL, beat)

        timer = loop.call_later(BEAT_INTERVAL, beat)
        try:
            yield
        finally:
            timer.cancel()

    async def until_lost(self) -> None:
        await self.lost.wait()
        raise LinkLost("The host that asked has hung up.")

    def close(self) -> None:
        self._writer.transport.abort()
        self.lost.set()

    async def _next(self) -> Message:
        try:
            async with asyncio.timeout(self.patience):
                if self._length is None:
                    self._length = int.from_bytes(await self._reader.readexactly(4))
                if self._length > MAX_FRAME:
                    raise self._broken()
                frame, self._length = await self._reader.readexactly(self._length), None
        except (OSError, EOFError):
            raise self._broken() from None
        try:
            message: Message = _DECODER.decode(frame)
        except msgspec.DecodeError as error:
            raise errors.Invalid(
                f"A host of the fleet does not understand {self.peer}: {error}. `box host list` shows which "
                "needs an upgrade."
            ) from None
        return message

    def _broken(self) -> LinkLost:
        self.close()
        return LinkLost(f"The host {self.peer} broke off. What was asked for may still have been done.")
