"""URLs of files that a client has signed with its pass, for someone who has none."""

import base64
import hashlib
import hmac
import time
from typing import Any

from box_app.frontends.e2b.calls import query_of
from box_client.errors import Unauthorized

WRONG = "The signature is wrong, or its sandbox or token has gone."


class Signed:
    def __init__(self, scope: Any) -> None:
        query = query_of(scope)
        expiry = query.get("signature_expiration")
        if expiry is not None and not (expiry.isascii() and expiry.isdigit() and len(expiry) < 20):
            raise Unauthorized(WRONG)
        if expiry is not None and int(expiry) < time.time():
            raise Unauthorized("signature is already expired")  # Clients look for these words.
        operation = "read" if scope["method"] in ("GET", "HEAD") else "write"
        self._before = f"{query.get('path', '')}:{operation}:{query.get('username', '')}:"
        self._after = "" if expiry is None else f":{expiry}"
        # A plus sign that was not escaped has been read as a space.
        self._signature = query.get("signature", "").replace(" ", "+").encode()
        if ":" in query.get("username", ""):  # It could stand for the end of another path.
            raise Unauthorized(WRONG)

    def is_by(self, access_pass: str) -> bool:
        digest = hashlib.sha256(f"{self._before}{access_pass}{self._after}".encode()).digest()
        return hmac.compare_digest(b"v1_" + base64.b64encode(digest).rstrip(b"="), self._signature)


def is_signed(scope: Any) -> bool:
    return scope["path"] == "/files" and b"&signature=" in b"&" + scope["query_string"]
