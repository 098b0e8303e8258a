"""Tells from a connection's first bytes what it speaks and, for TLS and HTTP, which site it asks for."""

import re
from dataclasses import dataclass
from typing import Literal

import h11

from box_hypervisor.network import rules

MAX_OPENING = 64 * 1024
HANDSHAKE, CLIENT_HELLO, SERVER_NAME, HOST_NAME = 22, 1, 0, 0
RECORD_HEADER, MAX_RECORD = 5, 1 << 14
# The bytes are read again whenever more arrive, so tiny records must not make that slow.
MAX_RECORDS = 64
_OTHER_RECORD = re.compile(rb"[\x14\x15\x17\x18](\x03|\Z)")
# Wider than the standard, since servers are: whatever one might take for a request must be checked as one.
_REQUEST_LINE = re.compile(rb"\s*+[!-~]++[ \t\v\f\r][^\n]*?HTTP/", re.IGNORECASE)
_UNFINISHED_LINE = re.compile(rb"\s*+([!-~]++([ \t\v\f\r][^\n]*+)?)?")


class Malformed(ValueError):
    pass


@dataclass(frozen=True)
class Opening:
    protocol: Literal["tls", "http", "ssh", "other"]
    name: str | None = None


def recognise(data: bytes) -> Opening | None:
    """None if that takes more bytes. Raises Malformed."""
    opening: Opening | None = Opening("other")
    if data.startswith(bytes([HANDSHAKE])):
        hello = _client_hello(data)
        opening = None if hello is None else Opening("tls", _server_name(hello))
    elif _OTHER_RECORD.match(data):  # Some servers skip these, and take the hello that follows.
        if len(data) > 1:
            raise Malformed("its TLS does not start with a hello")
        opening = None
    elif _REQUEST_LINE.match(data):
        opening = _request(data)
    elif _UNFINISHED_LINE.fullmatch(data):
        opening = None
    elif data.startswith(b"SSH-"):
        opening = Opening("ssh")
    if opening is None and len(data) > MAX_OPENING:
        raise Malformed("its first message is too long")
    return opening


def host_of(request: h11.Request) -> str | None:
    """The name in the Host header. None if it holds no name, or the request's target holds another."""
    host = next((value for name, value in request.headers if name == b"host"), b"")
    target = request.target.lower()
    if not (target.startswith((b"/", b"http://%s/" % host.lower())) or target == b"*"):
        return None
    return _name(re.sub(rb":[0-9]*\Z", b"", host))


def _name(raw: bytes) -> str | None:
    name = raw.lower().decode("latin-1").removesuffix(".")
    return name if rules.is_name(name) else None


def _request(data: bytes) -> Opening | None:
    parser = h11.Connection(h11.SERVER, MAX_OPENING)
    parser.receive_data(data)
    try:
        event = parser.next_event()
    except h11.ProtocolError:
        raise Malformed("its HTTP request is malformed") from None
    return Opening("http", host_of(event)) if isinstance(event, h11.Request) else None


def _client_hello(data: bytes) -> bytes | None:
    """The message's body, which may be spread over several records."""
    message, at = b"", 0
    for _ in range(MAX_RECORDS):
        if len(data) < at + RECORD_HEADER:
            return None
        size = int.from_bytes(data[at + 3 : at + RECORD_HEADER])
        if data[at] != HANDSHAKE or not 0 < size <= MAX_RECORD:
            break
        at += RECORD_HEADER + size
        if len(data) < at:
            return None
        message += data[at - size : at]
        if message[0] != CLIENT_HELLO:
            break
        if len(message) >= (end := 4 + int.from_bytes(message[1:4])):
            return message[4:end]
    raise Malformed("its TLS hello is malformed")


def _server_name(hello: bytes) -> str | None:
    body = _Fields(hello)
    body.take(2 + 32)  # The version and the random bytes.
    for length_size in (1, 2, 1):  # The session, the ciphers and the compression methods.
        body.part(length_size)
    extensions = body.part(2) if body else body
    names = []
    while extensions:
        kind, content = int.from_bytes(extensions.take(2)), extensions.part(2)
        entries = content.part(2) if kind == SERVER_NAME else None
        while entries:
            names.append((entries.take(1)[0], entries.part(2).rest()))
    if len(names) > 1:  # The server might not pick the one that was checked.
        raise Malformed("its TLS hello names several servers")
    return _name(names[0][1]) if names and names[0][0] == HOST_NAME else None


class _Fields:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, size: int) -> bytes:
        self._at += size
        if self._at > len(self._data):
            raise Malformed("its TLS hello is malformed")
        return self._data[self._at - size : self._at]

    def part(self, length_size: int) -> "_Fields":
        return _Fields(self.take(int.from_bytes(self.take(length_size))))

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._at)
