"""What every front end gets from the facade alike."""

import contextlib
import socket
from urllib.parse import urlsplit

import asyncssh
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from box_client.types import NetworkPolicy

OFF, OPEN = NetworkPolicy(mode="off"), NetworkPolicy(mode="open")


@pytest.fixture
def new_token(host):
    names = []

    def make(name, **limits):
        names.append(name)
        return host.api.create_token(name, **limits).token

    yield make
    for name in names:
        host.api.revoke_token(name)


@pytest.fixture
def granted(host, new_box, new_token):
    """A box with its network off, and a token and a key for it that stem from a grant to another such box."""
    holder, driven, key = (
        new_box(network=OFF),
        new_box(network=OFF),
        asyncssh.generate_private_key("ssh-ed25519"),
    )
    new_token("grant", grant=holder, boxes=[driven])
    token = host.sh(holder, "box token create derived")
    added = host.http.post("/v1/keys", json={"keys": key.export_public_key().decode()}, headers=bearer(token))
    assert added.status_code == 201
    return driven, token, key


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def log_in(host, name, key):
    options = {"known_hosts": None, "config": None, "agent_path": None, "client_keys": [key]}
    return asyncssh.connect("127.0.0.1", host.api.status().ssh_port, username=name, **options)


def test_a_url_suggests_no_name_outside_the_callers_scope(host, shared, new_token):
    def complaint(token):
        answer = host.http.get("/", headers={"Host": f"{shared}x.localhost", **bearer(token)})
        assert answer.status_code == 404
        return answer.json()["message"]

    assert "Did you mean" not in complaint(new_token("near", boxes=[f"{shared}x"]))
    assert f"Did you mean {shared}?" in complaint(host.token)


def test_a_refused_caller_is_not_asked_for_its_body(host, shared, new_token):
    def first_line(token):
        with socket.create_connection(("127.0.0.1", urlsplit(host.url).port)) as connection:
            head = {"Host": "localhost", "Expect": "100-continue", "Content-Length": 100, **bearer(token)}
            lines = [
                f"POST /v1/boxes/{shared}/exec HTTP/1.1",
                *(f"{k}: {v}" for k, v in head.items()),
                "",
                "",
            ]
            connection.sendall("\r\n".join(lines).encode())
            return connection.recv(12)

    assert first_line(new_token("reader", role="read")) == b"HTTP/1.1 403"
    assert first_line(host.token) == b"HTTP/1.1 100"


def test_from_inside_only_boxs_own_routes_are_open(host, shared):
    call = "curl -s -o /dev/null -w '%{http_code}' --abstract-unix-socket box http://box"
    assert host.sh(shared, f"{call}/v1/boxes/{shared}/checkpoints") == "200"
    assert host.sh(shared, f"{call}/v1/sprites/{shared}/checkpoints") == "403"
    assert host.sh(shared, f"{call}/mcp -X POST") == "404"


async def test_idle_connections_of_a_grant_end_when_the_box_goes_beyond_its_reach(host, granted):
    name, token, key = granted
    url = f"{host.url.replace('http', 'ws')}/v1/sprites/{name}/control"
    with connect(url, additional_headers=bearer(token), proxy=None) as control:
        ssh = await log_in(host, name, key)
        host.api.set_network(name, OPEN)
        await ssh.wait_closed()
        with pytest.raises(ConnectionClosed):
            while True:
                control.recv()


async def test_a_grant_cannot_write_over_sftp_to_a_box_beyond_its_reach(host, granted):
    async def write(path):
        async with log_in(host, name, key) as ssh, ssh.start_sftp_client() as sftp:
            await (await sftp.open(path, "w")).close()

    name, _, key = granted
    await write("within")
    host.api.set_network(name, OPEN)
    for _ in range(3):  # The connection is ended after a second, so a write has to be quick.
        with contextlib.suppress(asyncssh.Error, OSError):
            await write("beyond")
    assert host.sh(name, "ls within beyond 2>/dev/null || true") == "within"
