"""Answers that are streamed."""

from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import AbstractAsyncContextManager

from litestar.background_tasks import BackgroundTask
from litestar.response import Stream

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

    async def close() -> None:
        await content.aclose()

    await anext(content)
    headers = {"x-content-type-options": "nosniff"}
    return Stream(content, media_type=media_type, headers=headers, background=BackgroundTask(close))
