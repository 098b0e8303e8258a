"""Answers that are streamed."""

from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import AbstractAsyncContextManager, aclosing
from typing import Any, NoReturn

from litestar.response import Stream

from box_client.errors import Invalid

BYTES = "application/octet-stream"


async def stream_from(opening: AbstractAsyncContextManager[AsyncIterable[bytes]], media_type: str) -> Stream:
    async def content() -> AsyncGenerator[bytes]:
        async with opening as source:
            yield b""
            async for data in source:
                yield data

    return await streamed(content(), media_type)


async def streamed(content: AsyncGenerator[bytes], media_type: str) -> Stream:
    """`content` first yields nothing, once it has opened: until then an error can have its own status."""
    await anext(content)
    return _ClosingStream(content, media_type)


async def notice_disconnect(receive: Any) -> NoReturn:
    """For a request whose body has been read."""
    while (await receive())["type"] != "http.disconnect":
        pass
    raise Invalid("The request broke off.")


class _ClosingStream(Stream):
    """Litestar leaves a stream open, and runs no background task, if the request is cancelled or fails."""

    def __init__(self, content: AsyncGenerator[bytes], media_type: str) -> None:
        super().__init__(content, media_type=media_type, headers={"x-content-type-options": "nosniff"})
        self._source = content

    def to_asgi_response(self, *given: Any, **options: Any) -> Any:
        response = super().to_asgi_response(*given, **options)

        async def respond(scope: Any, receive: Any, send: Any) -> None:
            async with aclosing(self._source):
                await response(scope, receive, send)

        return respond
