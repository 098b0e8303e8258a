"""One request into a sandbox, and the ways to answer it."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator, Coroutine
from functools import cached_property
from typing import Any, NoReturn, TypeVar
from urllib.parse import parse_qsl

import msgspec

from box_app.base.tasks import first_of
from box_app.facade import Facade
from box_app.facade.sandboxes import Entered
from box_app.facade.types import Caller
from box_app.frontends.e2b import frames
from box_app.frontends.e2b.errors import DeadlineExceeded, Gone
from box_app.frontends.http import headers
from box_app.frontends.http.responses import Sender, respond
from box_app.frontends.http.streaming import notice_disconnect
from box_client.errors import Invalid, TooLarge

T = TypeVar("T")

# Shorter than the patience of most proxies.
KEEPALIVE = 25
CHECK_INTERVAL = 0.5


class Wire(msgspec.Struct, rename="camel", omit_defaults=True, kw_only=True):
    """A message of E2B's."""


class Call:
    def __init__(
        self,
        facade: Facade,
        caller: Caller,
        name: str,
        entered: Entered,
        scope: Any,
        receive: Any,
        send: Sender,
    ) -> None:
        self.facade = facade
        self.caller = caller
        self.name = name
        self.entered = entered
        self.scope = scope
        self.send = send
        self._receive = receive

    def header(self, name: bytes) -> str:
        return header_of(self.scope, name)

    @cached_property
    def query(self) -> dict[str, str]:
        return query_of(self.scope)

    @cached_property
    def user(self) -> str | None:
        """It comes in the form of a login with no password."""
        scheme, _, login = self.header(b"authorization").partition(" ")
        if named := self.query.get("username"):
            return named
        try:
            return base64.b64decode(login).decode().partition(":")[0] or None if scheme == "Basic" else None
        except ValueError:
            raise Invalid("The Authorization header does not name a user.") from None

    @cached_property
    def timeout(self) -> float | None:
        if not (text := self.header(b"connect-timeout-ms")):
            return None
        if not (text.isascii() and text.isdigit() and len(text) <= 15):
            raise Invalid("Connect-Timeout-Ms must be a whole number.")
        return int(text) / 1000 or None

    async def body(self) -> AsyncIterator[bytes]:
        while (message := await self._receive())["type"] == "http.request":
            if message["body"]:
                yield message["body"]
            if not message.get("more_body"):
                return
        raise Invalid("The request broke off.")

    async def read(self, kind: type[T]) -> T:
        whole = bytearray()
        async for data in self.body():
            whole += data
            if len(whole) > frames.MAX_MESSAGE:
                raise TooLarge(frames.TOO_LARGE)
        return decoded(whole or b"{}", kind)

    async def read_each(self, kind: type[T]) -> AsyncIterator[T]:
        async for message in frames.messages_in(self.body()):
            yield decoded(message, kind)

    async def read_only_frame(self, kind: type[T]) -> T:
        found = None
        async for message in self.read_each(kind):
            if found is not None:
                raise Invalid("This call takes only one message.")
            found = message
        if found is None:
            raise Invalid("The request holds no message.")
        return found

    async def answer(self, message: object) -> None:
        await respond(
            self.scope, self.send, 200, [(b"content-type", b"application/json")], msgspec.json.encode(message)
        )

    async def begin(self, media_type: bytes, *more: tuple[bytes, bytes]) -> None:
        named = [(b"content-type", media_type), (b"x-accel-buffering", b"no"), *more]
        await self.send({"type": "http.response.start", "status": 200, "headers": named})

    async def write(self, data: bytes, *, is_last: bool = False) -> None:
        await self.send({"type": "http.response.body", "body": data, "more_body": not is_last})

    async def emit(self, message: object) -> None:
        """A frame of a stream."""
        if not self.send.has_begun:
            await self.begin(frames.STREAM_TYPE)
        await self.write(frames.frame(message))

    async def stream(
        self, emitting: Coroutine[Any, Any, None], keepalive: object, timeout: float | None = None
    ) -> None:
        try:
            async with asyncio.timeout(timeout):
                await self.attend(emitting, frames.frame(keepalive))
        except TimeoutError:
            raise DeadlineExceeded("The time is up") from None
        await self.write(frames.last_frame(), is_last=True)

    async def attend(self, work: Coroutine[Any, Any, T], keepalive: bytes = b"") -> T:
        """For after the body is read. It gives the work up if the client leaves."""

        async def keep_alive() -> NoReturn:
            while True:
                await asyncio.sleep(KEEPALIVE)
                if keepalive and self.send.has_begun:
                    await self.write(keepalive)

        return await first_of(work, notice_disconnect(self._receive), keep_alive())

    @contextlib.asynccontextmanager
    async def while_it_runs(self) -> AsyncIterator[None]:
        """Ends the block if the sandbox goes. What that causes must not pass for, say, a missing file."""

        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            if self.entered.is_over():
                lifetime.reschedule(0)
            else:
                timer = asyncio.get_running_loop().call_later(CHECK_INTERVAL, check)

        timer = asyncio.get_running_loop().call_later(CHECK_INTERVAL, check)
        try:
            async with asyncio.timeout(None) as lifetime:
                yield
        except Exception:
            if lifetime.expired() or self.entered.is_over():
                raise Gone(self.name) from None
            raise
        finally:
            timer.cancel()


def decoded(data: bytes | bytearray, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Invalid(f"The request is not valid: {error}") from None


def query_of(scope: Any) -> dict[str, str]:
    with contextlib.suppress(ValueError):
        return dict(parse_qsl(scope["query_string"].decode(), errors="strict"))
    raise Invalid("The query is not UTF-8.")


def header_of(scope: Any, name: bytes) -> str:
    return next(iter(headers.values(scope["headers"], name)), "")
