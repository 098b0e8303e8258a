"""The frames of the Connect protocol's streams: a byte of flags, a length, and then JSON."""

import struct
from collections.abc import AsyncIterable, AsyncIterator

import msgspec

from box_client.errors import Invalid, TooLarge

STREAM_TYPE = b"application/connect+json"
HEAD = struct.Struct("!BI")
COMPRESSED, LAST = 1, 2
# Input travels whole, as base64, unless a client streams it.
MAX_MESSAGE = 16 << 20
TOO_LARGE = "A request may be at most 16 MiB. Send larger data in pieces, or as a file."


def frame(message: object, flags: int = 0) -> bytes:
    data = msgspec.json.encode(message)
    return HEAD.pack(flags, len(data)) + data


def last_frame(error: dict[str, str] | None = None) -> bytes:
    return frame({"error": error} if error else {}, LAST)


async def messages_in(body: AsyncIterable[bytes]) -> AsyncIterator[bytearray]:
    unread = bytearray()
    async for data in body:
        unread += data
        while len(unread) >= HEAD.size:
            flags, length = HEAD.unpack_from(unread)
            if flags & COMPRESSED:
                raise Invalid("Box takes no compressed messages.")
            if length > MAX_MESSAGE:
                raise TooLarge(TOO_LARGE)
            if len(unread) < (end := HEAD.size + length):
                break
            message = unread[HEAD.size : end]
            del unread[:end]
            if not flags & LAST:
                yield message
    if unread:
        raise Invalid("The request ends in the middle of a message.")
