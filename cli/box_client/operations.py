"""The kinds of work that a method of the SDK can describe. Each can be done blocking or awaited."""

import contextlib
import time
from collections.abc import AsyncGenerator, Generator, Iterator
from types import NoneType
from typing import Any, TypeVar, cast

from box_client import errors, types
from box_client.calls import Call, Stream
from box_client.transport import (
    AsyncTransport,
    BlockingTransport,
    Content,
    Request,
    Transport,
    encode_request,
)

T = TypeVar("T")

# Shorter than the patience of most proxies.
EVENTS_WAIT = 25
# A name is taken a little before its box can be seen: for a fork, until its checkpoint is ready.
RIVAL_TIMEOUT = 60
RIVAL_INTERVAL = 0.2


def ask(method: str, route: str, kind: type[T], body: object = None, /, **query: Any) -> Call[T]:
    """A request whose body, if it has one, and answer are JSON. A parameter that is None is left out."""
    return Answer(Request(method, route, query, None if body is None else encode_request(body)), kind)


def send(method: str, route: str, body: object = None, /, **query: Any) -> Call[None]:
    """As `ask`, when the answer is of no interest."""
    return ask(method, route, NoneType, body, **query)


def upload(route: str, kind: type[T], content: Content, /, **query: Any) -> Call[T]:
    return Answer(Request("PUT", route, query, content), kind)


class Answer(Call[T]):
    """The JSON that a request is answered with, decoded as `kind`."""

    def __init__(self, request: Request, kind: type[T]) -> None:
        self._request = request
        self._kind = kind

    def run(self, transport: BlockingTransport) -> T:
        return self._decode(transport, b"".join(transport.exchange(self._request)))

    async def run_async(self, transport: AsyncTransport) -> T:
        return self._decode(transport, b"".join([data async for data in transport.exchange(self._request)]))

    def _decode(self, transport: Transport, body: bytes) -> T:
        return cast(T, None) if self._kind is NoneType else transport.decode(body, self._kind)


class Download(Stream[bytes]):
    """An answer's bytes, as they arrive."""

    def __init__(self, route: str, /, **query: Any) -> None:
        self._request = Request("GET", route, query)

    def run(self, transport: BlockingTransport) -> Generator[bytes]:
        return transport.exchange(self._request)

    def run_async(self, transport: AsyncTransport) -> AsyncGenerator[bytes]:
        return transport.exchange(self._request)


class Joined(Call[bytes]):
    def __init__(self, pieces: Stream[bytes]) -> None:
        self._pieces = pieces

    def run(self, transport: BlockingTransport) -> bytes:
        return b"".join(self._pieces.run(transport))

    async def run_async(self, transport: AsyncTransport) -> bytes:
        return b"".join([data async for data in self._pieces.run_async(transport)])


class MayBreakOff(Stream[bytes]):
    """A download that the service can refuse halfway only by breaking off. That raises `refusal`."""

    def __init__(self, download: Download, refusal: errors.BoxError) -> None:
        self._download = download
        self._refusal = refusal

    def run(self, transport: BlockingTransport) -> Generator[bytes]:
        with contextlib.closing(self._download.run(transport)) as pieces:
            if first := next(pieces, None):
                yield first
            with self._having_begun():
                yield from pieces

    async def run_async(self, transport: AsyncTransport) -> AsyncGenerator[bytes]:
        async with contextlib.aclosing(self._download.run_async(transport)) as pieces:
            if first := await anext(pieces, None):
                yield first
            with self._having_begun():
                async for data in pieces:
                    yield data

    @contextlib.contextmanager
    def _having_begun(self) -> Iterator[None]:
        try:
            yield
        except errors.Unreachable:
            raise self._refusal from None


class EventPages(Stream[types.Event]):
    """An audit trail, asked for a page at a time. It can be run once."""

    def __init__(
        self, route: str, since: str | None, last: int | None, follow: bool, **filters: object
    ) -> None:
        self._route = route
        self._filters = filters
        self._last = last
        self._wait = EVENTS_WAIT if follow else 0
        self._is_endless = follow
        start = {"after": 0} if last is None else {"limit": max(last, 1)}
        self._next: Call[types.EventPage] | None = self._page(since=since, **start)

    def run(self, transport: BlockingTransport) -> Generator[types.Event]:
        while self._next:
            yield from self._take(self._next.run(transport))

    async def run_async(self, transport: AsyncTransport) -> AsyncGenerator[types.Event]:
        while self._next:
            for event in self._take(await self._next.run_async(transport)):
                yield event

    def _take(self, page: types.EventPage) -> list[types.Event]:
        last, self._last = self._last, None
        goes_on = self._is_endless or (page.more and last is None)
        self._next = self._page(after=page.next, wait=self._wait) if goes_on else None
        return [] if last == 0 else page.events

    def _page(self, *, limit: int = types.MAX_EVENTS, **position: object) -> Call[types.EventPage]:
        return ask("GET", self._route, types.EventPage, limit=limit, **position, **self._filters)


class FindOrCreate(Call[T]):
    """Callers that race all get what the first one made."""

    def __init__(self, find: Call[T], create: Call[T]) -> None:
        self._find = find
        self._create = create
        self._deadline = time.monotonic() + RIVAL_TIMEOUT

    def run(self, transport: BlockingTransport) -> T:
        while True:
            with contextlib.suppress(errors.NotFound):
                return self._find.run(transport)
            with self._yielding_to_a_rival():
                return self._create.run(transport)
            time.sleep(RIVAL_INTERVAL)

    async def run_async(self, transport: AsyncTransport) -> T:
        import asyncio  # Slow to load, and the blocking client has no use for it.

        while True:
            with contextlib.suppress(errors.NotFound):
                return await self._find.run_async(transport)
            with self._yielding_to_a_rival():
                return await self._create.run_async(transport)
            await asyncio.sleep(RIVAL_INTERVAL)

    @contextlib.contextmanager
    def _yielding_to_a_rival(self) -> Iterator[None]:
        try:
            yield
        except errors.NameTaken:
            if time.monotonic() > self._deadline:
                raise
