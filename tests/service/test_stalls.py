"""A client that stops in the middle of a request."""

import socket
from urllib.parse import urlsplit

import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.heavy(seconds=35)


def test_a_stalled_client_holds_up_nobody_and_is_dropped(new_host):
    strict = new_host(BOX_STALL_LIMIT="8s").start()
    strict.create("one")
    strict.sh("one", "truncate -s 1G sparse")
    headers = f"HTTP/1.1\r\nHost: box\r\nAuthorization: Bearer {strict.token}\r\n"
    stalls = {
        "before its request": "",
        "in the head": f"GET /v1/boxes {headers}",
        "in its second head": f"GET /healthz {headers}\r\nGET /v1/boxes {headers}",
        "in the body": f"PUT /v1/boxes/one/files?path=half {headers}Content-Length: 100\r\n\r\nhalf",
        "in the answer": f"GET /v1/boxes/one/files?path=sparse {headers}\r\n",
    }
    clients = {}
    for where, sent in stalls.items():
        clients[where] = socket.create_connection(("127.0.0.1", urlsplit(strict.url).port), timeout=60)
        clients[where].sendall(sent.encode())
    until(lambda: "copied" in str(strict.api.info("one").awake_because), "the transfers have begun")
    assert strict.sh("one", "echo served") == "served"
    until(lambda: not strict.api.info("one").awake_because, "the transfers have been dropped")
    for where, client in clients.items():
        with client, client.makefile("rb") as answer:
            received = answer.read()
        assert (b"408" in received[:20]) == (where == "in the body")
        assert len(received) < 1 << 30
    assert strict.run("one", "test -e half").exit_code == 1
