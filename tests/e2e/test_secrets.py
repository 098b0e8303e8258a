"""Every address here belongs to a network namespace that the tests made."""

import base64
import contextlib
import mmap
import secrets
import time

import pytest
import zstandard

from box_client.errors import Invalid
from box_client.types import BoxSettings, ExecStart, Fork, Recover, SetSecret, ShareSecret
from tests.support.clerk import Clerk
from tests.support.waiting import until

pytestmark = pytest.mark.heavy(seconds=190)

BEARER = '-H "Authorization: Bearer $TOKEN"'
PYTHON = """
import os, urllib.request as web
headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
print(web.urlopen(web.Request("https://api.test", headers=headers)).read().decode())
"""
NODE = """
const headers = {Authorization: `Bearer ${process.env.TOKEN}`};
fetch("https://api.test", {headers}).then(answer => answer.text()).then(console.log);
"""
# Asks on one connection whenever it is told to.
STAYS_CONNECTED = """
import http.client, os, sys
connection = http.client.HTTPSConnection("api.test")
for _ in sys.stdin:
    connection.request("GET", "/", headers={"Authorization": os.environ["TOKEN"]})
    connection.getresponse().read()
"""


def bind(clerk, name="TOKEN", value=None, hosts=("api.test",), **place):
    """Returns the value and the placeholder."""
    value = value or f"sk-{secrets.token_hex(20)}"
    request = SetSecret(value=value, hosts=list(hosts), **place)
    return value, clerk.host.api.set_secret(clerk.name, name, request).placeholder


def sent_by(clerk, office):
    """What the bound host sees of the secret."""
    assert clerk.curl(f"https://api.test {BEARER}") == "welcome to api.test"
    return office.sites.requests[-1].headers["Authorization"].removeprefix("Bearer ")


def those_that(condition, paths):
    """Running services remove files meanwhile, such as leases."""
    found = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if condition(path):
                found.append(path)
    return found


def files_holding(text, paths):
    def holds(path):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            if "chunks" in path.parts:
                return text.encode() in zstandard.ZstdDecompressor().stream_reader(content).read()
            return content.find(text.encode()) >= 0

    return those_that(lambda path: path.is_file() and path.stat().st_size and holds(path), paths)


def test_stock_clients_use_a_secret_that_is_nowhere_in_the_box_or_its_history(clerk, office, common_bucket):
    host, value, began = clerk.host, f"sk-{secrets.token_hex(20)}", time.time()
    told = host.cli("secret", "set", clerk.name, "TOKEN", "--host", "api.test", input=f"{value}\r\n")
    assert "already running" in told.stderr
    assert sent_by(clerk, office) == value
    for argv in (["python", "-c", PYTHON], ["node", "-e", NODE]):
        office.sites.forget()
        assert clerk.sh(argv) == "welcome to api.test"
        assert office.sites.requests[-1].headers["Authorization"] == f"Bearer {value}"
    clerk.sh('git clone -q "https://me:$TOKEN@api.test/repository" cloned; git -C cloned log | grep First')
    login = base64.b64encode(f"me:{value}".encode()).decode()
    assert office.sites.requests[-1].headers["Authorization"] == f"Basic {login}"
    clerk.wait_for_event("secret_used", secret="TOKEN", name="api.test")

    placeholder = clerk.sh("env > environment; echo $TOKEN")
    host.api.checkpoint(clerk.name, memory=True, wait=True)
    # The image's own chunks, which are most of the bucket, are older than the value.
    stored = those_that(lambda path: path.stat().st_mtime >= began, common_bucket.rglob("*"))
    box_id = host.api.info(clerk.name).id
    places = {
        "RAM": list((host.home / "machines" / box_id).glob("ram*")),
        "volume": list((host.home / "volumes" / box_id).iterdir()),
        "bucket": stored,
    }
    for place, paths in places.items():
        assert files_holding(placeholder, paths), f"the search finds nothing at all in the {place}"
        assert files_holding(value, paths) == files_holding(login, paths) == []
    large = {"machines", "volumes", "memories", "objects"}
    records = [path for path in host.home.rglob("*") if large.isdisjoint(path.parts)]
    assert files_holding(value, [*records, host.log]) == []
    for route in ("", "/secrets", "/events"):
        assert value not in host.http.get(f"/v1/boxes/{clerk.name}{route}").raise_for_status().text


def test_anywhere_else_the_placeholder_stays(clerk, office):
    value, placeholder = bind(clerk)
    for url in ("https://neighbour.test", "https://api.test:8443", "http://api.test"):
        assert "welcome" in clerk.curl(f"{url} {BEARER}")
        assert office.sites.requests[-1].headers["Authorization"] == f"Bearer {placeholder}"
    clerk.curl(f"--location-trusted https://api.test/redirect?to=https://elsewhere.test/ {BEARER}")
    seen = [request.headers["Authorization"] for request in office.sites.requests[-2:]]
    assert seen == [f"Bearer {value}", f"Bearer {placeholder}"]
    clerk.curl('"https://api.test/$TOKEN?key=$TOKEN" -H "X-Note: $TOKEN" -d "$TOKEN"')
    request = office.sites.requests[-1]
    assert request.path == f"/{placeholder}?key={placeholder}"
    assert (request.headers["X-Note"], request.body.decode()) == (placeholder, placeholder)
    assert "issuer: CN=authority" in clerk.curl("-v https://neighbour.test")
    assert clerk.is_greeted("api.test")


def test_a_secret_is_not_sent_where_it_could_go_astray(clerk, office):
    bind(clerk, hosts=["api.test", "impostor.test"])
    assert "it asks for neighbour.test" in clerk.curl(f"https://api.test -H 'Host: neighbour.test' {BEARER}")
    assert "Box refused" in clerk.curl(f"https://api.test --request-target https://neighbour.test/ {BEARER}")
    assert "TRACE would send" in clerk.curl(f"-X TRACE https://api.test {BEARER}")
    assert "cannot be trusted" in clerk.curl(f"--insecure https://impostor.test {BEARER}")
    clerk.allow("site.test")
    assert "Could not resolve" in clerk.curl(f"https://api.test {BEARER}")
    assert office.sites.requests == []


def test_a_secret_can_go_in_another_header_or_in_the_url(clerk, office):
    clerk.allow("*.wild.test")
    key, placeholder = bind(clerk, "KEY", hosts=["*.wild.test:8443"], header="x-api-key")
    clerk.curl('https://a.wild.test:8443 -H "X-Api-Key: $KEY" -H "Authorization: $KEY"')
    headers = office.sites.requests[-1].headers
    assert (headers["X-Api-Key"], headers["Authorization"]) == (key, placeholder)
    _, placeholder = bind(clerk, "BOT", "12:a/b&c d", ["a.wild.test"], in_url=True)
    clerk.curl('"https://a.wild.test/bot$BOT/send?key=$BOT" -H "Authorization: $BOT"')
    request = office.sites.requests[-1]
    assert request.path == "/bot12:a%2Fb%26c%20d/send?key=12:a%2Fb%26c%20d"
    assert request.headers["Authorization"] == placeholder
    assert f"Location: /folder/?key={placeholder}" in clerk.curl('-i "https://a.wild.test/folder?key=$BOT"')


def test_streams_uploads_and_websockets_arrive_whole(clerk, office):
    bind(clerk)
    clerk.sh(f"curl -sN https://api.test/stream {BEARER} > /tmp/stream 2>&1 &")
    until(lambda: clerk.sh("cat /tmp/stream") == "first", "the first part has come before the rest is sent")
    office.sites.rest_may_follow.set()
    until(lambda: clerk.sh("cat /tmp/stream") == "first\nsecond", "the rest has come")
    clerk.sh("head -c 3M /dev/urandom > /tmp/sent")
    for upload in ("--data-binary @/tmp/sent", "-T - < /tmp/sent"):
        clerk.sh(f"curl -sS https://api.test/echo {BEARER} {upload} | cmp - /tmp/sent")
    assert clerk.curl("https://api.test/until-closed https://api.test") == "all of itwelcome to api.test"
    assert "curl: (" in clerk.curl("https://api.test/cut-short")
    upgrade = "GET /socket HTTP/1.1\nHost: api.test\nConnection: Upgrade\nUpgrade: websocket\n\nboth ways\n"
    assert clerk.sh("openssl s_client -quiet -connect api.test:443; true", stdin=upgrade).endswith(
        "BOTH WAYS"
    )


def test_a_change_reaches_a_connection_that_is_already_open(clerk, office):
    first, placeholder = bind(clerk)
    with clerk.host.api.start(clerk.name, ExecStart(command=["python", "-c", STAYS_CONNECTED])) as program:

        def next_sent():
            office.sites.forget()
            program.write(b"\n")
            return until(lambda: office.sites.requests, "it has asked")[0].headers["Authorization"]

        assert next_sent() == first
        second, _ = bind(clerk)
        assert next_sent() == second
        clerk.host.cli("secret", "remove", clerk.name, "TOKEN")
        assert next_sent() == placeholder
    assert clerk.sh("echo ${TOKEN-unset}") == "unset"
    clerk.wait_for_event("secret", action="removed", name="TOKEN")


def test_secrets_follow_a_box_through_restores_forks_and_restarts_but_not_into_a_plain_bucket(clerk, office):
    host = clerk.host
    host.create("keeper")
    keeper, heir = Clerk(host, "keeper"), Clerk(host, "heir")
    before = host.api.checkpoint("keeper", memory=True)
    host.api.sleep("keeper")
    value, _ = bind(keeper)
    assert host.state("keeper") == "asleep"
    assert sent_by(keeper, office) == value
    host.api.restore("keeper", before.id)
    assert sent_by(keeper, office) == value
    host.api.fork("keeper", Fork(names=["heir"], checkpoint=before.id))
    host.api.delete("keeper", purge=True)
    host.kill()
    host.start()
    assert sent_by(heir, office) == value

    heir.allow("api.test")
    host.api.checkpoint("heir", wait=True)
    host.api.delete("heir")
    assert "set them again with `box secret set`: TOKEN" in host.cli("recover", "heir").stdout
    assert "missing" in host.cli("secret", "list", "heir").stdout
    office.sites.forget()
    assert "must set it again" in heir.curl(f"https://api.test {BEARER}")
    assert office.sites.requests == [] and not heir.resolves("site.test")
    value, _ = bind(heir)
    assert sent_by(heir, office) == value
    host.api.delete("heir", purge=True)


def test_an_encrypted_bucket_carries_secrets_to_another_host(office, tmp_path):
    old, new = (office.new_host(BOX_BUCKET=tmp_path, BOX_PASSPHRASE="open sesame") for _ in range(2))
    owner = tmp_path / "boxes" / old.start().create("mover").id / "owner.json"
    until(owner.exists, "the box is in the bucket")
    size = owner.stat().st_size
    value, _ = bind(Clerk(old, "mover"))
    until(lambda: owner.stat().st_size > size, "its secret is in the bucket")
    old.lose()
    assert files_holding(value, tmp_path.rglob("*")) == []
    new.start().api.recover(Recover(name="mover", take_over=True))
    assert sent_by(Clerk(new, "mover"), office) == value
    new.lose()


def test_a_value_comes_from_a_file_or_a_variable_and_never_from_the_arguments(clerk, office, tmp_path):
    host, set_token = clerk.host, ("secret", "set", clerk.name, "TOKEN", "--host", "api.test")
    (tmp_path / "key").write_text("from a file\r\n", encoding="utf-16")
    host.cli(*set_token, "--from-file", tmp_path / "key")
    assert sent_by(clerk, office) == "from a file"
    host.cli(*set_token, "--from-env", "MINE", env={"MINE": "from a variable"})
    assert "hush" not in host.cli(*set_token, "hush", status=2).stderr
    assert sent_by(clerk, office) == "from a variable"
    with pytest.raises(Invalid, match="is a secret"):
        host.api.change(clerk.name, BoxSettings(env={"TOKEN": "plain"}))


def test_plain_variables_come_from_a_file(clerk, tmp_path):
    (tmp_path / ".env").write_text("export PLAIN='$HOME `id`'\nOTHER=from the file\n")
    clerk.host.cli("set", clerk.name, "--env-file", tmp_path / ".env", "--env", "OTHER=from the flag")
    assert clerk.sh('echo "$PLAIN, $OTHER"') == "$HOME `id`, from the flag"


def test_a_shared_secret_is_rotated_for_running_and_sleeping_boxes_at_once(clerk, office):
    api = clerk.host.api
    api.share_secret("SHARED", ShareSecret(value="sk-first", hosts=["api.test"]))
    api.set_secret(clerk.name, "TOKEN", SetSecret(shared="SHARED"))
    sleeper = Clerk(clerk.host, api.fork(clerk.name, Fork(names=["sharer"]))[0].name)
    assert sent_by(clerk, office) == sent_by(sleeper, office) == "sk-first"
    api.sleep(sleeper.name)
    api.share_secret("SHARED", ShareSecret(value="sk-second"))
    assert sent_by(clerk, office) == sent_by(sleeper, office) == "sk-second"
    api.delete(sleeper.name)
    api.recover(Recover(name=sleeper.name))
    assert sent_by(sleeper, office) == "sk-second"

    api.share_secret("SHARED", ShareSecret(boxes=[clerk.name, sleeper.name]))
    api.rename(sleeper.name, "outsider")
    office.sites.forget()
    status = f"-o /dev/null -w '%{{http_code}}' https://api.test {BEARER}"
    assert Clerk(clerk.host, "outsider").curl(status) == "403"
    api.remove_shared_secret("SHARED")
    assert (clerk.curl(status), office.sites.requests) == ("403", [])
    api.delete("outsider", purge=True)
