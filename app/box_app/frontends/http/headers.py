"""Reads the headers of an ASGI scope."""

from collections.abc import Iterator

Headers = list[tuple[bytes, bytes]]
# What E2B's clients send to a sandbox's private ports.
TRAFFIC_PASS = b"e2b-traffic-access-token"


def values(headers: Headers, name: bytes) -> list[str]:
    return [value.decode("latin-1") for key, value in headers if key == name]


def bearer_tokens(headers: Headers) -> Iterator[str]:
    for value in values(headers, b"authorization"):
        scheme, _, token = value.partition(" ")
        if scheme.lower() == "bearer":
            yield token.strip()


def cookies(headers: Headers, wanted: str) -> list[str]:
    pairs = (
        cookie.strip(" \t").partition("=")
        for value in values(headers, b"cookie")
        for cookie in value.split(";")
    )
    return [value for name, _, value in pairs if name == wanted]
