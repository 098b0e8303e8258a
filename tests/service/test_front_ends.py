"""What every front end gets from the facade alike."""

import asyncio
import contextlib
import socket
from urllib.parse import urlsplit

import asyncssh
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from box_client import errors, local
from box_client.client import Client
from box_client.types import ExecStart, NetworkPolicy
from tests.support.waiting import until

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


async def test_the_trail_names_the_caller_whichever_way_it_came_in(host, box, new_token):
    token, key = new_token("named"), asyncssh.generate_private_key("ssh-ed25519")
    api = Client(local.Endpoint(host.url, token))
    api.add_keys(key.export_public_key().decode())
    by_token, by_key = (
        "token named from 127.0.0.1",
        f"key {key.get_fingerprint()} from 127.0.0.1 (token named)",
    )

    def last(kind):
        return [each.by for each in host.api.events(box, kinds=[kind])][-1:]

    host.http.post(f"/v1/boxes/{box}/exec", json={"command": "true"}, headers=bearer(token))
    assert last("command") == [by_token]
    api.box(box).read("/etc/hostname")
    assert last("transfer") == [by_token]
    host.http.get("/", headers={"Host": f"{box}.localhost", **bearer(token)})
    assert last("visit") == [by_token]
    host.sh(box, "box checkpoint")
    assert last("checkpoint") == ["inside the box"]

    async with log_in(host, box, key) as ssh:
        await ssh.start_server(lambda *_: None, "localhost", 7001)
        assert last("forward") == [by_key]
        shell = await ssh.create_process("echo ready; cat", term_type="xterm")
        await shell.stdout.readuntil("ready")
        assert last("command") == [by_key]
        await asyncio.to_thread(host.api.sleep, box)
        shell.stdin.write("typed\n")  # Input comes through the command's handle, long after the call.
        await shell.stdout.readuntil("typed")
        assert last("woke") == [by_key]


def test_logins_and_connections_expire_by_the_services_clock(own_host):
    def console_status():
        return host.http.get("/v1/console/identity", headers=console).status_code

    def url_status(path="/", **headers):
        answer = host.http.get(path, headers={"Host": "web.localhost", "Authorization": "", **headers})
        return answer.status_code, answer.headers.get("set-cookie", "").partition(";")[0]

    def new_ticket():
        return f"/.box/login?{urlsplit(host.api.login_link('web').url).query}"

    (host := own_host).create("web", idle="never")
    late_code, late_ticket = host.api.console_code().code, new_ticket()
    login = host.http.post("/v1/console/login", json={"code": host.api.console_code().code})
    console = {"X-Box-Console": login.json()["key"], "Cookie": login.headers["set-cookie"].partition(";")[0]}
    _, cookie = url_status(new_ticket())
    brief = Client(local.Endpoint(host.url, host.api.create_token("brief", expires="1h").token))
    command = brief.start("web", ExecStart(command=["sleep", "614"]))
    until(lambda: host.run("web", ["pgrep", "-fx", "sleep 614"]).exit_code == 0, "the command runs")

    host.clock.advance(3601)
    with pytest.raises(errors.Unreachable):
        list(command.output())
    assert host.http.post("/v1/console/login", json={"code": late_code}).status_code == 401
    assert url_status(late_ticket)[0] == 401
    assert (console_status(), url_status(Cookie=cookie)[0]) == (200, errors.NotListening.status)

    host.clock.advance(7 * 86400)
    assert (console_status(), url_status(Cookie=cookie)[0]) == (401, 401)
