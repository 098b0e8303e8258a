"""Answers that are streamed."""

from collections.abc import AsyncGenerator

from litestar.background_tasks import BackgroundTask
from litestar.response import Stream

BYTES = "application/octet-stream"


async def streamed(content: AsyncGenerator[bytes], media_type: str) -> Stream:
    """`content` first yields nothing, once it has opened: until then an error can have its own status."""

    async def close() -> None:
        await content.aclose()

    await anext(content)
    headers = {"x-content-type-options": "nosniff"}
    return Stream(content, media_type=media_type, headers=headers, background=BackgroundTask(close))
