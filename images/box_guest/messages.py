"""Requests and replies: one JSON object a line."""

import errno
import json
from typing import Any

from box_guest.wire.streams import Stream

Message = dict[str, Any]


def send(stream: Stream, **fields: object) -> None:
    stream.send_message(json.dumps(fields).encode())


async def receive(stream: Stream) -> Message:
    message: Message = json.loads(await stream.receive_message())
    return message


def error_text(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno:
        text = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
    else:
        text = str(error) or type(error).__name__
    return text.encode(errors="replace").decode()[:2000]


def send_error(stream: Stream, error: Exception) -> None:
    if isinstance(error, OSError) and error.errno:
        code = errno.errorcode.get(error.errno, "EIO")
    else:
        code = "EINVAL" if isinstance(error, ValueError) else "EIO"
    send(stream, error=code, message=error_text(error))
