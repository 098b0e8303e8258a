import socket

import httpx
import pytest

from box_client.errors import Invalid
from box_client.types import NetworkPolicy, SetSecret
from tests.support.ports import free_port
from tests.support.s3 import MINIO


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["create", "no_good"], 2, "letters, digits and hyphens"),
        (["create", "../up"], 2, "not a valid name"),
        (["create", "x" * 64], 2, "1 to 63"),
        (["create", "SHARED"], 1, "already a box named shared"),
        (["create", "new", "--memory", "2048"], 2, "such as 512M or 2G"),
        (["create", "new", "--memory", "1K"], 2, "between 256M and"),
        (["create", "new", "--memory", "900T"], 2, "on this host"),
        (["create", "new", "--cpus", "0"], 2, "between 1 and"),
        (["create", "new", "--disk", "1G"], 2, "between 2G and"),
        (["create", "new", "--idle", "soon"], 2, "such as 90s"),
        (["create", "new", "--image", "arch"], 2, "The images are: debian"),
        (["create", "new", "--from", "nobody"], 1, "no box named 'nobody'"),
        (["create", "new", "--from", "shared@v99"], 1, "no checkpoint 'v99'"),
        (["info", "a/b"], 2, "not a name"),
        (["info", "\x1b[31m?#"], 1, r"no box named '\x1b[31m?#'"),
        (["set", "shared"], 2, "at least one"),
        (["exec", "nobody", "--", "true"], 255, "no box named"),
        (["exec", "shared"], 2, "Give a command"),
        (["ssh", "nobody"], 255, "no box named"),
        (["cp", "a", "b"], 2, "NAME:PATH"),
        (["key", "add", "/missing"], 2, "/missing cannot be read"),
        (["key", "add", __file__], 2, "Line 1 is not a public key"),
        (["recover", "--as", "copy"], 2, "give a name"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(host, shared, arguments, status, cause):
    before = [box.name for box in host.api.boxes()]
    assert cause in host.cli(*arguments, status=status).stderr
    assert [box.name for box in host.api.boxes()] == before


@pytest.mark.parametrize(
    ("method", "route", "body", "status", "code"),
    [
        ("POST", "/v1/boxes", b"{", 400, "invalid"),
        ("POST", "/v1/boxes", b"", 400, "invalid"),
        ("POST", "/v1/boxes", b"[]", 400, "invalid"),
        ("POST", "/v1/boxes", b'{"name": "\xff"}', 400, "invalid"),
        ("POST", "/v1/boxes", b'{"name": "new", "memroy": "2G"}', 400, "invalid"),
        ("POST", "/v1/boxes", b'{"name": "new", "idle": 1e400}', 400, "invalid"),
        ("POST", "/v1/boxes", b'{"name": "shared"}', 409, "name_taken"),
        pytest.param("POST", "/v1/boxes", b" " * (3 << 20), 413, "too_large", id="large"),
        pytest.param("POST", "/v1/boxes", b"[" * 100_000, 400, "invalid", id="deep"),
        ("POST", "/v1/boxes/shared/exec", b'{"command": 5}', 400, "invalid"),
        ("POST", "/v1/boxes/shared/exec", b'{"command": "\\ud800"}', 400, "invalid"),
        ("GET", "/v1/boxes/shared/files", b"", 400, "invalid"),
        ("GET", "/v1/boxes/nobody", b"", 404, "not_found"),
        ("GET", "/v1/nothing", b"", 404, "not_found"),
        ("PUT", "/v1/boxes", b"", 405, "method_not_allowed"),
    ],
)
def test_a_bad_request_gets_a_code_and_a_message(host, shared, method, route, body, status, code):
    answer = host.http.request(method, route, content=body)
    assert (answer.status_code, answer.json()["error"]) == (status, code)
    assert answer.json().keys() == {"error", "message"}


def test_every_route_but_health_needs_a_token(host):
    with httpx.Client(
        base_url=host.url, trust_env=False, headers={"Authorization": "Bearer wrong"}
    ) as stranger:
        paths = stranger.get("/schema/openapi.json").json()["paths"]
        answers = {
            (method, path): stranger.request(method, path).status_code
            for path in paths
            for method in paths[path]
        }
    assert answers.pop(("get", "/healthz")) == 200
    assert answers["post", "/v1/boxes/{name}/exec"] == 401
    assert set(answers.values()) == {401}


def test_a_token_logs_in_from_elsewhere_is_stored_hashed_and_can_be_revoked(host, new_host):
    token = host.json("token", "create", "laptop")["token"]
    assert not any(token.encode() in path.read_bytes() for path in host.home.glob("catalog.db*"))
    laptop = new_host()
    assert "token" in laptop.cli("login", host.url, input="wrong\n", status=1).stderr
    laptop.cli("login", host.url, input=f"{token}\r\n")
    assert laptop.json("status")["url"] == host.url
    host.cli("token", "revoke", "laptop")
    assert "token" in laptop.cli("list", status=1).stderr


def test_a_service_that_is_not_running_is_said_to_be_so(new_host):
    host = new_host()
    assert "box serve" in host.cli("status", status=1).stderr
    host.start().kill()
    assert "box serve" in host.cli("list", status=1).stderr
    assert "box serve" in host.cli("exec", "any", "--", "true", status=255).stderr


def test_a_second_service_in_one_home_is_refused(host):
    assert f"process {host.process.pid}" in host.cli("serve", status=1).stderr
    assert host.json("status")["url"] == host.url


def test_a_taken_port_names_its_setting(new_host):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        host = new_host(BOX_SSH_LISTEN=f"127.0.0.1:{taken.getsockname()[1]}")
        assert "the port is taken. Set BOX_SSH_LISTEN" in host.cli("serve", status=2).stderr


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"BOX_BUCKET": "s3://no-such-bucket"}, "does not exist"),
        ({"BOX_BUCKET": "/proc/nowhere"}, "cannot be made"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "AWS_ACCESS_KEY_ID"),
        pytest.param(
            {"AWS_SECRET_ACCESS_KEY": "wrong"},
            "refused the credentials",
            marks=pytest.mark.skipif(not MINIO, reason="moto checks no credentials"),
        ),
    ],
)
def test_a_wrong_bucket_is_refused_at_the_start(new_host, s3, variables, cause):
    host = new_host(**{**s3.new_bucket(), **variables})
    assert cause in host.cli("serve", status=1).stderr
    assert cause in host.cli("doctor", status=1).stdout


def test_a_bucket_that_is_only_unreachable_does_not_stop_the_service(new_host, s3):
    host = new_host(**{**s3.new_bucket(), "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}).start()
    assert "cannot be reached" in host.cli("recover", status=1).stderr


def test_a_newer_catalog_is_refused_and_left_alone(new_host):
    host = new_host().start()
    host.stop()
    host.catalog("update alembic_version set version_num = '99'")
    assert "Upgrade Box" in host.cli("serve", status=1).stderr
    assert host.catalog("select * from alembic_version") == [("99",)]


def events(host, name, *kinds, **options):
    return list(host.api.events(name, kinds=kinds, **options))


def test_a_bad_request_for_events_says_what_is_wrong(host, shared):
    assert "Did you mean process?" in host.cli("events", shared, "--kind", "proces", status=2).stderr
    assert "is not a time" in host.cli("events", shared, "--since", "lately", status=2).stderr
    assert "no events" in host.cli("events", shared, "--deleted", status=1).stderr
    for query in ("limit=0", "wait=nan", "after=x", "since=99999999999999d"):
        assert host.http.get(f"/v1/boxes/{shared}/events?{query}").status_code == 400


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"value": "hush\r\nX-More: yes"}, "one line"),
        ({"value": "hush" * 3000}, "8,192 bytes"),
        ({"hosts": []}, "between 1 and 32 hosts"),
        ({"hosts": ["*.test"]}, "cannot be bound"),
        ({"hosts": ["11.0.0.2"]}, "cannot be bound"),
        ({"hosts": ["https://api.test"]}, "is a URL"),
        ({"header": "Host"}, "cannot go in that header"),
        ({"header": "X-Key", "in_url": True}, "only one of them"),
        ({"name": "NOT-A-VARIABLE"}, "letters, digits and underscores"),
    ],
)
def test_a_bad_secret_is_refused_without_being_quoted(host, shared, fields, complaint):
    fields = {"name": "TOKEN", "value": "hush", "hosts": ["api.test"], **fields}
    with pytest.raises(Invalid, match=complaint) as refusal:
        host.api.set_secret(shared, fields.pop("name"), SetSecret(**fields))
    assert "hush" not in str(refusal.value) and host.api.secrets(shared) == []


def test_a_bad_rule_is_named_and_changes_nothing(host, box):
    host.api.set_network(box, NetworkPolicy(mode="list", allow=["site.test"]))
    assert "is a URL" in host.cli("network", "add", box, "a.test", "https://b.test/", status=2).stderr
    assert "no rule b.test" in host.cli("network", "remove", box, "site.test", "b.test", status=1).stderr
    with pytest.raises(Invalid, match="off has no rules"):
        host.create("unborn", network=NetworkPolicy(mode="off", allow=["site.test"]))
    assert host.json("network", "list", box) == {"mode": "list", "allow": ["site.test"], "deny": []}
    assert "unborn" not in [box.name for box in host.api.boxes()]
