import contextlib
import json
import re
import subprocess
from types import SimpleNamespace
from urllib.parse import urlsplit

import asyncssh
import httpx
import pytest

from box_app.frontends.app import create_router
from box_app.frontends.http.gate import Gate
from box_app.frontends.ssh import gateway, session
from box_client import errors, local
from box_client.client import Client
from box_client.types import BoxSettings, ChangeRules, CreateBox, ExecStart, Fork, NetworkPolicy
from tests.support.certificates import self_signed
from tests.support.host import SMALL
from tests.support.routes import ANSWERS, ARGUMENTS, NEEDS
from tests.support.waiting import until

ROLES = ("read", "use", "manage", "admin")
OPEN = NetworkPolicy(mode="open")
OUTSIDE, PUBLIC, LOOSER = (
    "outside your scope",
    "Making a URL public needs",
    "Loosening a network policy needs",
)
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


@pytest.fixture(scope="module")
def host(own_host):
    return own_host


@pytest.fixture(scope="module")
def shared(host):
    return host.create("shared").name


@pytest.fixture
def mint(host):
    """Makes tokens, and gives a client for each."""
    names = []

    def make(name, **limits):
        names.append(name)
        return client(host, host.api.create_token(name, **limits).token)

    yield make
    for name in names:
        with contextlib.suppress(errors.NotFound):  # Revoking one also sweeps those that have expired.
            host.api.revoke_token(name)


def client(host, token):
    return Client(local.Endpoint(host.url, token or "granted"))


def expired(api):
    try:
        return not api.status()
    except errors.Unauthorized:
        return True


def status_of(host, route, name, api):
    method, path = route.split()
    path = re.sub(r"\{\w+\}", "x", path.replace("{name}", name).replace("{port}", "1"))
    given = ARGUMENTS.get(route)
    carried = {"params" if isinstance(given, str) else "json": given}
    headers = {"Authorization": f"Bearer {api.endpoint.token}"} if api else {}
    headers |= {"Accept": "application/json, text/event-stream"} if path == "/mcp" else {}
    headers |= UPGRADE if method == "WS" else {}
    headers |= {"Host": f"{name}.localhost"} if method == "URL" else {}
    method = "GET" if method in ("WS", "URL") else method
    with httpx.stream(
        method, host.url + path, headers=headers, trust_env=False, verify=False, timeout=60, **carried
    ) as answer:
        return answer.status_code


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_every_route_is_in_the_table():
    app = create_router(
        SimpleNamespace(routing=SimpleNamespace(is_in_a_fleet=False)), Gate(SimpleNamespace(access=None), 0)
    )
    found = {
        f"{method} {re.sub(r':[a-z]+}', '}', route.path)}"
        for route in app.routes
        for method in (route.methods - {"OPTIONS"} if route.scope_type == "http" else ["WS"])
    }
    found = {route for route in found if " /schema" not in route}
    assert found == NEEDS.keys() - {"URL /", "POST /mcp"}


def test_no_route_takes_a_missing_expired_or_revoked_token_another_boxs_or_too_low_a_role(host, shared, mint):
    old, revoked = mint("old", expires="1m"), mint("revoked")
    host.api.revoke_token("revoked")
    others = mint("others", boxes=["another", f"{shared}x*"], role="admin")
    by_role = {role: mint(role + "er", boxes=[shared, "absent*"], role=role) for role in ROLES}
    host.clock.advance(60)
    host.api.sleep(shared)
    for route, role in NEEDS.items():
        if role is None:
            assert status_of(host, route, shared, None) == ANSWERS[route], route
            continue
        for api in (None, old, revoked):
            assert status_of(host, route, shared, api) == 401, route
        names_a_box = "{name}" in route or route == "URL /"
        if names_a_box or role == "operator":
            assert status_of(host, route, shared, others) == 403, route
        for lower in ROLES[: ROLES.index(role)] if role in ROLES else ROLES:
            assert status_of(host, route, shared, by_role[lower]) == 403, (route, lower)
        if role in ROLES:  # About a box that is not there, so that nothing happens.
            assert status_of(host, route, "absent", by_role[role]) == ANSWERS[route], route
    assert host.state(shared) == "asleep"
    assert others.boxes() == []
    assert others.status().boxes == {}
    with pytest.raises(errors.NotFound, match="`box list` shows"):  # No "Did you mean".
        others.info(f"{shared}x")


SSH_CHANNELS = {
    "exec_requested": lambda ssh: ssh.run("touch /dev/shm/intruded", check=True),
    "shell_requested": lambda ssh: ssh.run(input="touch /dev/shm/intruded\n", check=True),
    "pty_requested": lambda ssh: ssh.run("touch /dev/shm/intruded", term_type="xterm", check=True),
    "subsystem_requested": lambda ssh: write_over_sftp(ssh),
    "connection_requested": lambda ssh: ssh.open_connection("localhost", 7001),
    "unix_connection_requested": lambda ssh: ssh.open_unix_connection("/dev/shm/walk.sock"),
    "server_requested": lambda ssh: ssh.start_server(lambda *_: hang_up, "localhost", 7001),
    "unix_server_requested": lambda ssh: ssh.start_unix_server(lambda: hang_up, "/dev/shm/walk.sock"),
}


def hang_up(reader, writer):
    writer.close()


async def write_over_sftp(ssh):
    async with ssh.start_sftp_client() as sftp:
        assert await sftp.isfile("/etc/hostname")
        await (await sftp.open("/dev/shm/intruded", "w")).close()


def new_key(api, **limits):
    key = asyncssh.generate_private_key("ssh-ed25519")
    api.add_keys(key.export_public_key().decode(), **limits)
    return key


def log_in(host, name, key):
    options = {"known_hosts": None, "config": None, "agent_path": None, "client_keys": [key] if key else None}
    return asyncssh.connect("127.0.0.1", host.api.status().ssh_port, username=name, **options)


async def test_no_ssh_channel_opens_for_a_missing_expired_or_revoked_key_another_boxs_or_a_readers(
    host, shared, mint
):
    offered = {
        name
        for kind in (gateway._Connection, session.Session)
        for name in vars(kind)
        if name.endswith("_requested")
    }
    assert offered == {*SSH_CHANNELS, "session_requested"}
    maker, old = mint("key-maker"), mint("old", expires="1m")
    keys = [None, new_key(old), new_key(maker, boxes=["another"]), new_key(mint("revoked"))]
    host.api.revoke_token("revoked")
    host.clock.advance(60)
    for key in keys:  # So no channel of any type can be asked for.
        with pytest.raises(asyncssh.PermissionDenied):
            await log_in(host, shared, key)

    async with (
        log_in(host, shared, new_key(maker, boxes=[shared], role="use")) as user,
        log_in(host, shared, new_key(maker, boxes=[shared], role="read")) as reader,
    ):
        # Listeners come before connections, which then have somewhere to go.
        for name in reversed(SSH_CHANNELS):
            with pytest.raises((asyncssh.Error, asyncssh.ChannelListenError, BrokenPipeError)):
                await SSH_CHANNELS[name](reader)
            assert host.run(shared, "rm /dev/shm/intruded").exit_code == 1, name
            await SSH_CHANNELS[name](user)  # So it was the role that made it fail.
            if not name.endswith(("server_requested", "connection_requested")):
                host.sh(shared, "rm /dev/shm/intruded")


async def test_revoking_a_token_revokes_what_it_made_and_ends_their_connections(host, shared, mint):
    parent = mint("parent", boxes=[shared])
    child = client(host, parent.create_token("child", role="use").token)
    assert [(each.name, each.made_by) for each in parent.tokens()] == [("parent", None), ("child", "parent")]
    assert [each.name for each in child.tokens()] == ["child"]
    with pytest.raises(errors.NotFound):
        child.revoke_token("parent")
    assert host.cli("ssh", shared, "echo in", env={"BOX_TOKEN": child.endpoint.token}).stdout == "in\n"
    ssh = await log_in(host, shared, new_key(child))
    command = child.start(shared, ExecStart(command=["sleep", "611"]))

    host.cli("token", "revoke", "parent")
    await ssh.wait_closed()
    with pytest.raises(errors.Unreachable):
        list(command.output())
    until(
        lambda: host.run(shared, ["pgrep", "-fx", "sleep 611"]).exit_code == 1, "its command has been hung up"
    )
    assert expired(child)
    assert not any(each.made_by for each in (*host.api.tokens(), *host.api.keys()))

    command = mint("brief", expires="1m").start(shared, ExecStart(command=["sleep", "612"]))
    host.clock.advance(60)
    with pytest.raises(errors.Unreachable):
        list(command.output())


def test_a_token_makes_only_narrower_ones(host, mint):
    made = host.json(
        "token", "create", "agent", "--boxes", "Team-*,solo", "--expires", "1h", "--max-memory", "1G"
    )
    agent = client(host, made["token"])
    assert (made["role"], made["boxes"], made["max_memory"]) == ("manage", ["team-*", "solo"], 1 << 30)
    for wider in (
        {"role": "admin"},
        {"boxes": ["team*"]},
        {"boxes": ["solo*"]},
        {"boxes": ["*"]},
        {"expires": "2h"},
        {"max_memory": "2G"},
    ):
        with pytest.raises(errors.Forbidden, match="only narrower"):
            agent.create_token("wider", **wider)
    sub = agent.create_token("sub", boxes=["team-a*"])
    assert (sub.role, sub.max_memory, sub.expires_at) == ("manage", 1 << 30, agent.tokens()[0].expires_at)
    key = new_key(agent)
    with pytest.raises(errors.Busy, match="another scope"):
        client(host, sub.token).add_keys(key.export_public_key().decode())
    assert "no prefix" in host.cli("token", "create", "odd", "--boxes", "*-a", status=2).stderr
    agent.revoke_token("agent")
    assert {"agent", "sub"}.isdisjoint(token.name for token in host.api.tokens())


def test_an_agent_works_within_its_quota_and_cannot_destroy_history_or_publish(host, shared, mint):
    agent = mint("agent", boxes=["crew-*"], max_boxes=2, max_memory="1G")
    sub = client(host, agent.create_token("sub", boxes=["crew-b*"]).token)
    agent.create(CreateBox(name="crew-a", **SMALL))
    try:
        made = agent.checkpoint("crew-a").id
        agent.set_network("crew-a", NetworkPolicy(mode="list", allow=["example.com"]))
        owner = mint("owner", boxes=["crew-*"], role="admin")
        for attempt, cause in (
            (lambda: agent.create(CreateBox(name="stray", **SMALL)), OUTSIDE),
            (lambda: agent.fork("crew-a", Fork(names=["stray"])), OUTSIDE),
            (lambda: agent.create(CreateBox(name="crew-b", source=shared)), OUTSIDE),
            (lambda: agent.create(CreateBox(name="crew-b", public=True, **SMALL)), PUBLIC),
            (lambda: agent.change("crew-a", BoxSettings(public=True)), PUBLIC),
            (lambda: agent.change_rules("crew-a", ChangeRules(allow=["example.org"])), LOOSER),
            (lambda: agent.create(CreateBox(name="crew-b", source="crew-a", network=OPEN)), LOOSER),
            (
                lambda: owner.change_rules("crew-a", ChangeRules(allow=["10.0.0.0/8"])),
                "Opening private addresses",
            ),
            (lambda: agent.forget("crew-a", made), "needs the role admin"),
            (lambda: agent.delete("crew-a", purge=True), "Purging needs"),
            (
                lambda: mint("user", role="use").change("crew-a", BoxSettings(idle="never")),
                "Changing that needs",
            ),
            (lambda: agent.fork("crew-a", Fork(names=["crew-b", "crew-c"])), "your boxes"),
            (lambda: agent.change("crew-a", BoxSettings(memory="2G")), "your memory"),
            (lambda: sub.create(CreateBox(name="crew-b", memory="768M")), "your memory"),
        ):
            with pytest.raises(
                errors.OverQuota if cause.startswith("your") else errors.Forbidden, match=cause
            ):
                attempt()
        assert [(box.name, box.public, box.memory) for box in agent.boxes()] == [("crew-a", False, 512 << 20)]
        assert any(
            "Loosening" in each.details["reason"] for each in host.api.events("crew-a", kinds=["denied"])
        )
        host.api.change_rules("crew-a", ChangeRules(allow=["10.1.2.3:5432"]))
        agent.change("crew-a", BoxSettings(after_wake="#" * (512 * 1024 - 200)))  # It leaves room for rules.
        assert (
            len(
                owner.change_rules("crew-a", ChangeRules(allow=[f"{n}.example.org" for n in range(50)])).allow
            )
            == 52
        )
        assert owner.set_network("crew-a", OPEN) == OPEN
        assert agent.restore("crew-a", made).checkpoint == made
    finally:
        host.api.delete("crew-a", purge=True)


def test_a_box_that_is_granted_a_token_drives_others_within_its_scope(host, shared, box, mint):
    assert "grant it more" in host.run(box, "box list").stderr
    closed = host.api.set_network(box, NetworkPolicy(mode="off"))
    mint("lead", grant=box, boxes=["helper-*"], max_boxes=1)
    try:
        host.sh(box, "box create helper-1 --memory 512M --cpus 1 --disk 2G")
        done = host.run(box, "echo hi | box exec helper-1 -i -- sh -c 'cat; hostname; exit 4'")
        assert (done.exit_code, done.stdout) == (4, "hi\nhelper-1\n")
        assert host.sh(box, r"printf '\377' | box exec helper-1 -i -- cat | od -An -tx1") == "ff"
        assert "outside your scope" in host.run(box, f"box exec {shared} -- true").stderr
        assert "quota" in host.run(box, "box create helper-2 --from helper-1").stderr
        host.sh(box, "box token create part --grant helper-1 --boxes helper-1 --role read")
        assert [each["name"] for each in json.loads(host.sh("helper-1", "box list --json"))] == ["helper-1"]
        assert host.api.network("helper-1") == closed
        derived = client(host, host.sh(box, "box token create derived"))
        command = derived.start("helper-1", ExecStart(command=["sleep", "613"]))
        host.api.set_network("helper-1", OPEN)
        with pytest.raises(errors.Unreachable):
            list(command.output())
        assert "is looser than" in host.run(box, "box exec helper-1 -- true").stderr
        with pytest.raises(errors.Forbidden, match="is looser than"):
            derived.create(CreateBox(name="helper-2", source="helper-1", network=closed))
        assert [each.details["token"] for each in host.api.events(box, kinds=["granted"])] == ["lead"]
        host.api.revoke_token("lead")
        assert "grant it more" in host.run("helper-1", "box list").stderr
    finally:
        host.api.delete("helper-1", purge=True)


def test_the_api_speaks_tls_and_bounds_failed_log_ins(new_host, tmp_path):
    (tmp_path / "junk").write_text("junk")
    assert "not a PEM certificate" in new_host(BOX_TLS_CERT=tmp_path / "junk").cli("serve", status=2).stderr
    host = new_host(BOX_TLS_CERT=(certificate := self_signed(tmp_path / "both.pem"))).start()
    url = host.json("status")["url"]
    known, unused = (host.api.create_token(name).token for name in ("known", "unused"))
    remote = {"BOX_URL": url, "BOX_TOKEN": known}
    assert url.startswith("https://")
    assert "CERTIFICATE_VERIFY_FAILED" in host.cli("list", env=remote, status=1).stderr
    remote["SSL_CERT_FILE"] = str(certificate)
    assert "no box named" in host.cli("exec", "absent", "--", "true", env=remote, status=255).stderr
    plain = subprocess.run(["curl", "-s", "--noproxy", "*", f"http://127.0.0.1:{urlsplit(url).port}/healthz"])
    assert plain.returncode in (52, 56)  # It connected, and got an empty answer or a reset.

    def attempt(token):
        return host.http.get("/v1/boxes", headers={"Authorization": f"Bearer {token}"})

    assert {attempt("stale").status_code for _ in range(40)} == {401}
    assert [attempt(f"guess-{number}").status_code for number in range(31)] == [401] * 29 + [429] * 2
    assert attempt(unused).headers["retry-after"] == "60"
    assert attempt(known).status_code == attempt(host.token).status_code == 200
