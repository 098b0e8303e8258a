"""Names, credentials, quotas and images are the fleet's, whichever host is asked."""

import contextlib
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import msgspec
import pytest

from box_app.fleet.peers import messages, trust
from box_client import errors
from box_client.types import BoxSettings, CreateBox, ExecStart, Fork, NetworkPolicy
from tests.support import small_image
from tests.support.background import background
from tests.support.fleet import client
from tests.support.host import SMALL
from tests.support.waiting import until


def outcomes(*attempts):
    """Of calls that race. Each is a result or an error."""

    def attempt(call):
        try:
            return call()
        except errors.BoxError as error:
            return error

    with ThreadPoolExecutor(len(attempts)) as threads:
        return list(threads.map(attempt, attempts))


def test_every_host_lists_every_box_and_shows_a_change_at_once(trio):
    a, b, c = trio
    for host, name in ((a, "b"), (b, "c"), (c, "c")):
        assert host.create(f"listed-by-{host.name}", host=name).host == name
    a.api.sleep("listed-by-b")
    for host in trio:
        listed = [(box.name, box.host, box.state) for box in host.api.boxes(prefix="listed-")]
        assert listed == [
            ("listed-by-a", "b", "running"),
            ("listed-by-b", "c", "asleep"),
            ("listed-by-c", "c", "running"),
        ]
        assert [box.name for box in host.api.boxes(after="listed-by-a", limit=1)] == ["listed-by-b"]
        assert [each.memory > 0 for each in host.api.usage(prefix="listed-")] == [True, False, True]
        assert host.api.status().boxes == {"running": 2, "asleep": 1}
    hosts = [(each["name"], each["state"], each["boxes"]) for each in a.json("host", "list")]
    assert hosts == [("a", "up", 0), ("b", "up", 1), ("c", "up", 2)]
    assert a.metric('box_fleet_hosts{state="up"}') == 3
    assert "3 up" in a.cli("status").stdout
    for name in "abc":
        b.api.delete(f"listed-by-{name}")
        assert f"listed-by-{name}" not in [box.name for box in a.api.boxes()]
    assert "deleted" in [event["kind"] for event in a.json("events", "listed-by-b", "--deleted")]


def test_one_of_three_racing_creates_gets_the_name(trio):
    made = outcomes(*(lambda host=host: host.create("contested", host=host.name) for host in trio))
    assert sorted(type(each).__name__ for each in made) == ["BoxInfo", "NameTaken", "NameTaken"]
    trio[0].api.delete("contested")
    assert trio[1].create("contested", host="b").host == "b"
    trio[2].api.delete("contested", purge=True)


def test_a_quota_holds_against_creates_and_resizes_that_race_on_different_hosts(trio):
    token = trio[0].api.create_token("two", boxes=["quota-*"], max_boxes=2, max_memory="1536M").token

    def create(host, number):
        return client(host, token).create(
            CreateBox(name=f"quota-{host.name}{number}", host=host.name, **SMALL)
        )

    made = outcomes(*(lambda host=host, n=n: create(host, n) for host in trio for n in range(3)))
    assert sorted(type(each).__name__ for each in made) == ["BoxInfo"] * 2 + ["OverQuota"] * 7
    names = [box.name for box in trio[0].api.boxes(prefix="quota-")]
    trio[0].api.move(names[0], next(iter({"a", "b", "c"} - {trio[0].api.info(names[1]).host})))
    grown = outcomes(*(lambda n=n: client(trio[1], token).change(n, BoxSettings(memory="1G")) for n in names))
    assert sorted(type(each).__name__ for each in grown) == ["BoxInfo", "OverQuota"]
    for name in names:
        trio[0].api.delete(name, purge=True)


def test_a_new_token_works_everywhere_at_once_and_its_revocation_ends_connections_everywhere(trio):
    a, b, c = trio
    a.create("revoking", host="b")
    token = a.api.create_token("brief").token
    with pytest.raises(errors.NameTaken):
        b.api.create_token("brief")
    sleepers = [
        client(host, token).start("revoking", ExecStart(command="mktemp -p .; sleep 999")) for host in trio
    ]
    until(lambda: a.sh("revoking", "ls | grep -c tmp || true") == "3", "all three have started")
    c.api.revoke_token("brief")
    for sleeper in sleepers:
        with pytest.raises(errors.BoxError):
            sleeper.wait()
    for host in trio:
        with pytest.raises(errors.Unauthorized):
            client(host, token).info("revoking")
    a.api.delete("revoking", purge=True)


def test_all_hosts_show_one_ssh_key_and_a_removed_key_is_cut_off_on_all(trio):
    a, b, c = trio
    a.create("by-ssh", host="b")
    assert len({host.api.status().ssh_host_key for host in trio}) == 1
    options = [each for each in a.ssh_options() if "Port=" not in each]
    with contextlib.ExitStack() as stack:
        sessions = [
            stack.enter_context(
                background(
                    [
                        "ssh",
                        *options,
                        f"-p{host.api.status().ssh_port}",
                        "by-ssh@127.0.0.1",
                        "echo up; sleep 999",
                    ],
                    stdout=subprocess.PIPE,
                )
            )
            for host in trio
        ]
        assert [session.stdout.readline() for session in sessions] == [b"up\n"] * 3
        c.api.remove_key(b.api.keys()[0].fingerprint)
        assert [session.wait(60) for session in sessions] == [255] * 3
    a.api.delete("by-ssh", purge=True)


def test_a_console_login_and_its_code_are_the_fleets(trio):
    a, b, c = trio
    code, front = a.api.console_code().code, {"Host": "box.example"}

    def post(host, path, **more):
        return httpx.post(host.url + path, trust_env=False, **more)

    answer = post(b, "/v1/console/login", json={"code": code}, headers=front)
    assert post(c, "/v1/console/login", json={"code": code}, headers=front).status_code == 401
    login = front | {
        "Cookie": answer.headers["set-cookie"].partition(";")[0],
        "X-Box-Console": answer.json()["key"],
    }

    def status(host):
        return httpx.get(f"{host.url}/v1/console/identity", headers=login, trust_env=False).status_code

    assert [status(host) for host in trio] == [200] * 3
    fresh = {"token": a.api.create_token("just-made").token}
    assert post(b, "/v1/console/login", json=fresh, headers=front).status_code == 200
    assert post(c, "/v1/console/logout", headers=login).status_code == 204
    until(lambda: [status(host) for host in trio] == [401] * 3, "the login has ended everywhere")


def test_a_box_drives_boxes_on_other_hosts_no_further_than_its_own_policy(trio):
    a, b, c = trio
    a.create("boss", host="b")
    c.api.create_token("crew", boxes=["crew-*"], grant="boss")
    a.create("crew-1", host="c")
    assert a.sh("boss", "box exec crew-1 -- hostname") == "crew-1"
    assert "crew-1" in a.sh("boss", "box list")
    assert [each.granted_to for each in a.api.tokens() if each.name == "crew"] == ["boss"]
    a.api.set_network("boss", NetworkPolicy(mode="off"))
    until(lambda: "is looser" in a.run("boss", "box exec crew-1 -- hostname").stderr, "its policy binds")
    revision = a.fleet.sql("SELECT revision FROM fleet")
    a.api.move("boss", "a")
    until(
        lambda: not b.catalog("SELECT 1 FROM boxes WHERE name = 'boss'"), "its old host has cleared it away"
    )
    assert a.fleet.sql("SELECT revision FROM fleet") == revision, "its grant was disturbed"
    assert "is looser" in b.run("boss", "box exec crew-1 -- hostname").stderr
    a.api.set_network("crew-1", NetworkPolicy(mode="off"))
    assert b.sh("boss", "box exec crew-1 -- hostname") == "crew-1"
    for name in ("boss", "crew-1"):
        a.api.delete(name, purge=True)


def test_a_refusal_is_noted_in_the_trail_of_a_box_on_another_host(trio):
    a, *_ = trio
    a.create("guarded", host="b")
    with pytest.raises(errors.Forbidden):
        client(a, a.api.create_token("reader", role="read").token).sleep("guarded")
    [denial] = [each for each in a.json("events", "guarded") if each["kind"] == "denied"]
    assert denial["by"] == "token reader from 127.0.0.1"
    with pytest.raises(errors.Forbidden, match="outside your scope"):
        client(a, a.api.create_token("stranger", boxes=["other"]).token).info("guarded")
    until(
        lambda: "token stranger" in a.cli("events", "guarded", "--kind", "denied").stdout, "that is noted too"
    )
    a.api.delete("guarded", purge=True)


def test_an_image_is_the_fleets_and_draws_its_boxes_to_where_it_is(trio):
    a, b, c = trio
    b.api.import_image("tools", small_image.archive())
    with pytest.raises(errors.NameTaken):
        c.api.import_image("tools", small_image.archive())
    assert "tools" in [image.name for image in a.api.images()]
    until(lambda: "tools" in a.fleet.sql("SELECT images FROM hosts"), "b has reported that it has it")
    assert {a.create(f"tooled-{n}", image="tools").host for n in range(3)} == {"b"}
    assert a.create("tooled-3", image="tools", host="c").host == "c"
    assert a.sh("tooled-3", "echo fetched") == "fetched"
    a.api.remove_image("tools")
    with pytest.raises(errors.Invalid, match="no image 'tools'"):
        c.create("tooled-4", image="tools", host="c")
    until(
        lambda: not [*b.home.glob("images/*"), *c.home.glob("images/*")],
        "the hosts have dropped their copies",
    )
    for number in range(4):
        a.api.delete(f"tooled-{number}", purge=True)


def test_a_copy_is_made_beside_its_original_unless_another_host_is_named(trio):
    a, b, c = trio
    a.create("parent", host="b")
    a.sh("parent", "echo inherited > file")
    assert [box.host for box in c.api.fork("parent", Fork(names=["child-1", "child-2"]))] == ["b", "b"]
    assert a.api.create(CreateBox(name="child-3", source="parent")).host == "b"
    far = a.api.create(CreateBox(name="child-4", source="parent", host="c"))
    assert (far.host, far.state, b.sh("child-4", "cat file; hostname")) == (
        "c",
        "running",
        "inherited\nchild-4",
    )
    for name in ("parent", "child-1", "child-2", "child-3", "child-4"):
        a.api.delete(name, purge=True)


def test_a_deleted_box_is_recovered_through_any_host_and_a_live_one_is_not_taken(trio):
    a, b, c = trio
    a.create("phoenix", host="b")
    a.sh("phoenix", "echo ashes > file")
    a.api.checkpoint("phoenix", wait=True)
    assert a.json("recover", "--take-over")["boxes"] == []
    assert "already a box named" in c.cli("recover", "phoenix", "--take-over", status=1).stderr
    a.api.delete("phoenix")
    until(lambda: not b.catalog("SELECT 1 FROM boxes WHERE name = 'phoenix'"), "the bucket knows")
    c.cli("recover", "phoenix")
    assert (a.api.info("phoenix").host, b.sh("phoenix", "cat file")) == ("b", "ashes")
    a.api.delete("phoenix", purge=True)


def test_the_database_holds_nothing_secret_in_the_clear(trio):
    a, *_ = trio
    a.create("private", env={"KEY": "a-very-private-value"})
    dump = a.fleet.sql("SELECT encode(summary || secrets, 'escape') FROM boxes")
    dump += a.fleet.sql("SELECT encode(value, 'escape') FROM replicated")
    assert len(dump) > 1000 and not any(each in dump for each in ("very-private", "PRIVATE KEY", "digest"))
    assert "hush" not in a.cli("status").stdout + a.log.read_text()
    a.api.delete("private", purge=True)


@pytest.mark.parametrize("has_certificate", [False, True])
def test_a_hosts_port_for_other_hosts_answers_nobody_else(trio, tmp_path, has_certificate):
    address, _, port = trio[0].api.hosts()[0].address.rpartition(":")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if has_certificate:
        (tmp_path / "key").write_bytes(trust._new_key_and_certificate())
        context.load_cert_chain(tmp_path / "key")
    frame = msgspec.msgpack.encode(messages.Open())
    with context.wrap_socket(socket.create_connection((address, int(port)))) as connection:
        answer = b""
        with contextlib.suppress(OSError):
            connection.sendall(len(frame).to_bytes(4) + frame)
            answer = connection.recv(100)
    assert answer == b""


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (["create", "nowhere", "--host", "z"], "no host named 'z'. The hosts are: a, b, c"),
        (["move", "absent", "--to", "b"], "no box named 'absent'"),
        (["host", "drain", "z"], "no host named 'z'"),
        (["host", "remove", "z"], "no host named 'z'"),
        (["host", "rebuild"], "holds this fleet, so nothing was rebuilt"),
    ],
)
def test_bad_input_is_named(trio, arguments, saying):
    assert saying in trio[0].cli(*arguments, status=1).stderr


def test_odd_text_in_a_name_or_a_prefix_is_no_outage(trio):
    for path in (
        "/v1/boxes?prefix=%00%ff'",
        "/v1/boxes?after=%00",
        "/v1/boxes/a%00b",
        "/v1/boxes/%F0%9F%98%80",
    ):
        assert trio[0].http.get(path).status_code in (200, 400, 404), path
    assert trio[0].http.post("/v1/hosts/a%00/drain").status_code == 404
    assert "database down" not in trio[0].log.read_text()
