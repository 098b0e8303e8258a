"""Calls the service's HTTP API, which the agent offers on a socket. Lighter to load than http.client."""

import json
import socket
import time
from collections.abc import Iterator
from typing import Any, BinaryIO

from box_guest.wire import API_SOCKET

# Stands for this box, whatever its name.
SELF = "/v1/boxes/_self"
# The socket is away while the service restarts.
CONNECT_DEADLINE = 15


class Failure(Exception):
    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def call(method: str, route: str, body: object = None) -> Any:
    answer = b"".join(stream(method, route, body))
    return json.loads(answer) if answer else None


def stream(method: str, route: str, body: object = None) -> Iterator[bytes]:
    content = b"" if body is None else json.dumps(body).encode()
    # HTTP/1.0, so that the answer comes whole and ends with the connection.
    head = f"{method} {route} HTTP/1.0\r\nHost: box\r\nContent-Length: {len(content)}\r\n\r\n"
    with _connect() as connection, connection.makefile("rb") as answer:
        try:
            connection.sendall(head.encode() + content)
            if _status(answer) >= 400:
                refusal = json.load(answer)
                raise Failure(refusal["message"], 2 if refusal["error"] == "invalid" else 1)
            while data := answer.read1():
                yield data
        except (ConnectionError, IndexError, ValueError):
            raise Failure(
                "The service broke off, as it does for another user than agent or root, when it restarts, "
                "and in a box that was restored or forked during the call."
            ) from None


def segment(text: str) -> str:
    if text.strip(".") == "" or "/" in text:
        raise Failure(f"{text!r} is not a name.", 2)
    return "".join(f"%{byte:02x}" for byte in text.encode(errors="replace"))


def _connect() -> socket.socket:
    deadline = time.monotonic() + CONNECT_DEADLINE
    while (connection := socket.socket(socket.AF_UNIX)).connect_ex(API_SOCKET):
        connection.close()
        if time.monotonic() > deadline:
            raise Failure("The Box service is not running on this box's host. Try again later.")
        time.sleep(0.2)
    return connection


def _status(answer: BinaryIO) -> int:
    status = int(answer.readline().split()[1])
    while answer.readline().strip():
        pass
    return status
