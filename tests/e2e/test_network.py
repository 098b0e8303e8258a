"""Apart from the package mirrors, every address here belongs to a network namespace that the tests made."""

import base64

import pytest
from sprites import SpritesClient
from sprites.types import NetworkPolicy as SpritesPolicy
from sprites.types import PolicyRule

from box_client.types import Fork, NetworkPolicy, SetSecret
from tests.support.clerk import Clerk
from tests.support.host import SMALL
from tests.support.manual import follow
from tests.support.office import HOSTS_OWN
from tests.support.sites import ELSEWHERE, GREETING_PORT, MIRROR, PRIVATE, PROXY, PROXY_PORT, PUBLIC
from tests.support.waiting import until

GATEWAY = "10.0.2.2"
DENIED = "alert access denied"


def get(host, path="/", more=""):
    return f"GET {path} HTTP/1.1\r\nHost: {host}\r\n{more}\r\n"


@pytest.mark.heavy(seconds=70)
def test_pip_and_npm_install_from_the_hosts_mirrors(host, box):
    host.sh(box, "pip install --quiet six && python -c 'import six'")
    host.cli("network", "set", box, "--allow", "mirrors")
    assert (
        host.sh(box, """npm install --silent --no-audit is-number && node -p 'require("is-number")(7)'""")
        == "true"
    )


def test_by_default_public_addresses_and_mirrors_are_open_and_all_else_is_closed(clerk):
    assert clerk.resolves("site.test") == PUBLIC
    assert clerk.is_greeted("site.test") and clerk.is_greeted(ELSEWHERE)
    assert clerk.curl("https://site.test http://mirror.test") == "welcome to site.testwelcome to mirror.test"
    assert "http://mirror.test/simple" in clerk.sh("cat /etc/pip.conf")
    for address in (MIRROR, PRIVATE, HOSTS_OWN, GATEWAY):
        assert not clerk.is_greeted(address), address
    assert f"{PRIVATE} is not a public address" in clerk.curl("http://intranet.test")
    clerk.sh(
        "head -c 5M /dev/urandom > /tmp/sent; "
        f"/.box/bin/busybox nc site.test {GREETING_PORT} < /tmp/sent | tail -c +7 | cmp - /tmp/sent"
    )
    moved = {"sent": 5 << 20, "received": (5 << 20) + 6}
    clerk.wait_for_event("connection", name="site.test", address=PUBLIC, port=GREETING_PORT, **moved)


@pytest.mark.heavy(seconds=10)
def test_a_port_that_is_closed_or_forbidden_refuses_the_connection(clerk):
    def probe(address, port):
        return clerk.sh(
            f"(true < /dev/tcp/{address}/{port}) 2>&1 | grep -om1 'Connection refused' || echo open"
        )

    assert probe(PUBLIC, GREETING_PORT) == "open"
    assert [probe(PUBLIC, 9), probe(PRIVATE, GREETING_PORT)] == ["Connection refused"] * 2
    clerk.wait_for_event("connection", address=PUBLIC, port=9, error="Connection refused")
    clerk.wait_for_event("refused", address=PRIVATE, port=GREETING_PORT)
    at_once = f"for n in $(seq 40); do head -1 < /dev/tcp/{PUBLIC}/{GREETING_PORT} & done; wait"
    assert clerk.sh(at_once).split() == ["hello"] * 40
    clerk.allow("site.test")
    assert [probe("site.test", port) for port in (GREETING_PORT, 9)] == ["open", "Connection refused"]


def test_off_closes_everything_and_asks_no_name_server(clerk, office):
    clerk.host.cli("network", "set", clerk.name, "off")
    assert not clerk.resolves("site.test") and not clerk.is_greeted(PUBLIC)
    for address in (PUBLIC, MIRROR):
        answer = clerk.curl(f"-i http://{address} -H 'Host: mirror.test'")
        assert answer.startswith("HTTP/1.1 403") and "network is off" in answer
    assert office.sites.lookups == office.sites.requests == []
    clerk.wait_for_event("refused", name="site.test", lookup=True, reason="the box's network is off")
    clerk.wait_for_event("policy", mode="off")


@pytest.mark.heavy(seconds=10)
def test_each_kind_of_rule_allows_and_refuses(clerk):
    clerk.allow("site.test:443", "*.wild.test", f"{ELSEWHERE}/32:2000-2300", deny=["b.wild.test"])
    assert clerk.curl("https://site.test") == "welcome to site.test"
    assert "no rule allows site.test:80" in clerk.curl("http://site.test")
    assert clerk.curl("http://a.wild.test:8080") == "welcome to a.wild.test:8080"
    assert [clerk.resolves(name) for name in ("wild.test", "b.wild.test", "mirror.test")] == [""] * 3
    clerk.wait_for_event("refused", reason="the rule b.wild.test denies b.wild.test")
    assert clerk.is_greeted(ELSEWHERE)
    assert "Box refused" in clerk.curl(f"http://{ELSEWHERE}")
    assert "Box refused" in clerk.curl(f"http://mirror.test --resolve mirror.test:80:{MIRROR}")
    clerk.host.cli("network", "add", clerk.name, "mirrors")
    assert clerk.curl("http://mirror.test") == "welcome to mirror.test"
    assert "Box refused" in clerk.curl("http://mirror.test -H 'Host: intranet.test'")
    assert not clerk.is_greeted("mirror.test")


def test_a_private_address_opens_only_by_a_rule_that_names_it(clerk):
    clerk.allow("*.wild.test", "intranet.test", "0.0.0.0/0", HOSTS_OWN)
    assert clerk.resolves("inner.wild.test") == PRIVATE
    for address in ("inner.wild.test", "intranet.test", HOSTS_OWN, GATEWAY):
        assert not clerk.is_greeted(address), address
    clerk.allow(f"{PRIVATE}:{GREETING_PORT}", f"127.0.0.1:{GREETING_PORT}", mode="open")
    assert clerk.is_greeted("intranet.test") and clerk.is_greeted(GATEWAY) and clerk.is_greeted(PUBLIC)
    assert "Box refused" in clerk.curl("http://intranet.test")


def test_under_a_list_no_other_name_reaches_a_name_server(clerk, office):
    clerk.allow("site.test", "*.wild.test")
    ask = f"/.box/bin/busybox nslookup -type=%s '%s' {GATEWAY} 2>&1; true"
    assert "noted" in clerk.sh(ask % ("TXT", "SiTe.TeSt"))
    for kind, name in (("A", "data.site.test"), ("TXT", "data.elsewhere.test"), ("PTR", PUBLIC)):
        assert "REFUSED" in clerk.sh(ask % (kind, name))
    assert not clerk.resolves(r"'data\.wild.test'")  # One label with a dot in it, under `test`.
    assert "Box refused" in clerk.curl(f"http://{ELSEWHERE} -H 'Host: data.elsewhere.test'")
    assert not clerk.is_greeted(ELSEWHERE, 53)
    assert set(office.sites.lookups) == {"site.test"}


@pytest.mark.heavy(seconds=10)
def test_the_name_asked_for_must_be_an_allowed_one_that_gave_the_address(clerk, office):
    clerk.allow("site.test")
    assert clerk.resolves("site.test") == PUBLIC
    for port in (443, 8443):
        assert DENIED in clerk.curl(f"https://neighbour.test:{port} --resolve neighbour.test:{port}:{PUBLIC}")
    assert DENIED in clerk.curl(f"--insecure https://{PUBLIC} -H 'Host: site.test'")  # It sends no name.
    assert DENIED in clerk.curl(f"https://site.test --resolve site.test:443:{ELSEWHERE}")
    assert "it asks for neighbour.test" in clerk.curl("http://site.test -H 'Host: neighbour.test'")
    clerk.wait_for_event("refused", name="neighbour.test", address=PUBLIC, port=443)
    assert office.sites.requests == []
    assert "welcome" in clerk.talk("site.test", 8080, get("site.test", more="Connection: close\r\n"))
    office.sites.requests.clear()
    for text in (
        get("site.test", "http://neighbour.test/"),
        get("site.test", more="Host: neighbour.test\r\n"),
        get("site.test", more="Content-Length: 5\r\nTransfer-Encoding: chunked\r\n"),
        "\r\n" + get("neighbour.test"),
        get("neighbour.test").replace(" /", "\t/"),
        "GET / HTTP/1.0\r\n\r\n",
        "CONNECT neighbour.test:443 HTTP/1.1\r\nHost: site.test\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ):
        assert "welcome" not in clerk.talk("site.test", 8080, text)
    assert clerk.talk("site.test", 80, "GET /\r\n\r\n").endswith("reset by peer\n")
    assert office.sites.requests == []


def test_every_request_on_a_kept_connection_is_checked(clerk, office):
    clerk.allow("site.test")
    answer = clerk.talk("site.test", 80, get("site.test") + get("SITE.test:80") + get("neighbour.test"))
    assert answer.count("welcome") == 2 and "403 Forbidden" in answer
    assert len(office.sites.requests) == 2
    assert "Could not resolve" in clerk.curl("-L http://site.test/redirect?to=http://neighbour.test/")
    assert clerk.curl("--http2 http://site.test") == "welcome to site.test"
    assert office.sites.requests[-1].headers["Upgrade"] is None
    upgrade = get("site.test", "/socket", "Connection: Upgrade\r\nUpgrade: websocket\r\n")
    assert clerk.talk("site.test", 80, upgrade + "either way\n").endswith("EITHER WAY\n")


def test_other_protocols_work_on_an_allowed_name_whoever_speaks_first(clerk):
    clerk.allow(f"site.test:{GREETING_PORT}")
    assert clerk.is_greeted("site.test") and not clerk.is_greeted(ELSEWHERE)
    banner = "SSH-2.0-Test\r\nmore"
    assert clerk.sh(f"/.box/bin/busybox nc site.test {GREETING_PORT}", stdin=banner) == f"hello\n{banner}"


@pytest.mark.heavy(seconds=10)
def test_a_tighter_policy_ends_the_open_connections_that_it_does_not_allow(clerk):
    unchecked, by_address = clerk.hold_open("site.test"), clerk.hold_open(ELSEWHERE)
    clerk.allow("site.test", "a.wild.test", ELSEWHERE)
    until(unchecked, "the connection that was never checked has ended")
    by_name = clerk.hold_open("site.test")
    clerk.host.cli("network", "remove", clerk.name, "a.wild.test")
    assert not by_name() and not by_address()
    clerk.host.cli("network", "remove", clerk.name, "site.test")
    until(by_name, "the connection to the name has ended")
    assert not by_address()
    clerk.allow(mode="off")
    until(by_address, "the last connection has ended")
    clerk.wait_for_event("refused", address=ELSEWHERE, reason="the policy changed: the box's network is off")


@pytest.mark.heavy(seconds=12)
@pytest.mark.parametrize("interruption", ["sleep", "restart of the service"])
def test_a_connection_is_reset_when_its_relay_ends_and_remembered_addresses_still_work(
    clerk, office, interruption
):
    host = clerk.host
    clerk.allow("elsewhere.test", "*.wild.test")
    has_ended = clerk.hold_open("elsewhere.test")
    assert clerk.resolves("a.wild.test") == PUBLIC
    assert f"it has a connection to {ELSEWHERE}:{GREETING_PORT}" in host.api.info(clerk.name).awake_because
    if interruption == "sleep":
        host.api.sleep(clerk.name)
        office.sites.names["a.wild.test"] = ELSEWHERE
    else:
        host.kill()
        host.start()
    until(has_ended, "the connection has been reset")
    assert clerk.is_greeted(ELSEWHERE)
    assert clerk.curl(f"https://a.wild.test --resolve a.wild.test:443:{PUBLIC}") == "welcome to a.wild.test"
    assert not clerk.resolves("site.test")


@pytest.mark.heavy(seconds=20)
def test_a_box_is_born_with_its_policy_and_keeps_it_through_restore_and_fork(clerk):
    host = clerk.host
    sizes = (f"--{name}={value}" for name, value in SMALL.items())
    host.cli("create", "born", *sizes, "--allow", "Site.Test.", "--allow", "elsewhere.test")
    born = Clerk(host, "born")
    assert born.is_greeted("elsewhere.test") and not born.resolves("neighbour.test")
    earlier = host.api.checkpoint("born")
    host.cli("network", "remove", "born", "elsewhere.test")
    host.cli("restore", f"born@{earlier.id}")
    host.api.fork("born", Fork(names=["twin"], checkpoint=earlier.id))
    for each in (born, Clerk(host, "twin")):
        assert host.api.info(each.name).network == NetworkPolicy(mode="list", allow=["site.test"])
        assert each.is_greeted("site.test") and not each.is_greeted(ELSEWHERE)
        host.api.delete(each.name, purge=True)


@pytest.mark.heavy(seconds=25)
def test_the_hosts_proxy_is_used_and_the_policy_still_holds(clerk, office):
    host, proxy = clerk.host, f"http://me:p%40ss@{PROXY}:{PROXY_PORT}"
    login = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    usual = host.env
    host.stop()
    host.env = usual | {"HTTPS_PROXY": proxy, "http_proxy": proxy, "NO_PROXY": "neighbour.test"}
    try:
        host.start()
        for url in ("https://site.test", "https://far.test", "http://far.test", "https://neighbour.test"):
            assert clerk.curl(url) == f"welcome to {url.partition('//')[2]}"
        assert clerk.is_greeted("far.test") and clerk.curl("http://mirror.test") == "welcome to mirror.test"
        # The proxy could reach this name, so it must not be asked for it.
        clerk.curl(f"https://intranet.test --resolve intranet.test:443:{ELSEWHERE}")
        assert "TRACE would send" in clerk.curl("http://far.test -X TRACE")
        assert office.sites.proxied == [
            ("CONNECT", "site.test:443", login),
            ("CONNECT", "far.test:443", login),
            ("GET", "http://far.test/", login),
            ("CONNECT", f"far.test:{GREETING_PORT}", login),
            ("CONNECT", f"{ELSEWHERE}:443", login),
        ]
        assert not clerk.is_greeted(PROXY, PROXY_PORT) and not clerk.is_greeted("intranet.test")
        assert "welcome" not in clerk.curl("https://unknown.test")
        clerk.wait_for_event("connection", name="unknown.test", error="the host's proxy answered 403")
        clerk.allow("far.test")
        host.api.set_secret(clerk.name, "KEY", SetSecret(value="through the proxy", hosts=["far.test"]))
        assert clerk.curl('https://far.test -H "Authorization: $KEY"') == "welcome to far.test"
        assert office.sites.requests[-1].headers["Authorization"] == "through the proxy"
        assert DENIED in clerk.curl("https://site.test --connect-to ::far.test:")
    finally:
        host.stop()
        host.env = usual
        host.start()


@pytest.mark.heavy(seconds=8)
def test_the_sdk_of_sprites_sets_and_reads_the_policy(clerk, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    rules = [
        PolicyRule(include="defaults"),
        PolicyRule(domain="*", action="allow"),
        PolicyRule(domain="a.wild.test", action="allow"),
        PolicyRule(domain="*.wild.test", action="deny"),
    ]
    with SpritesClient(clerk.host.token, base_url=clerk.host.url) as client:
        sprite = client.sprite(clerk.name)
        sprite.update_network_policy(SpritesPolicy(rules=rules))
        assert sprite.get_network_policy().rules == rules
        assert clerk.is_greeted("a.wild.test") and clerk.is_greeted("site.test")
        assert clerk.curl("http://mirror.test") == "welcome to mirror.test"
        assert DENIED in clerk.curl("https://b.wild.test --connect-to ::a.wild.test:")
        for body in (
            {},
            {"rules": [{"domain": "a.test"}]},
            {"rules": [{"domain": "a b", "action": "allow"}]},
        ):
            assert (
                clerk.host.http.post(f"/v1/sprites/{clerk.name}/policy/network", json=body).status_code == 400
            )
        assert not clerk.resolves("b.wild.test")
        sprite.update_network_policy(SpritesPolicy(rules=[]))
        assert clerk.is_greeted("b.wild.test") and sprite.get_network_policy().rules == []
        clerk.allow(mode="off")
        assert sprite.get_network_policy().rules == [PolicyRule(domain="*", action="deny")]


@pytest.mark.heavy(seconds=20)
def test_the_manuals_box_reaches_another_and_wakes_it(new_host):
    host = new_host().start()
    assert "Directory listing" in follow(host, "network", "Other boxes")
    host.api.sleep("api")
    fetch = "curl -sS http://api.box.internal:8000/"
    assert (host.run("front", fetch).exit_code, host.state("api")) == (7, "asleep")
    host.cli("network", "add", "front", "api.box.internal:8000")
    assert "Directory listing" in host.sh("front", fetch)
    assert "Directory listing" in host.api.request("api", "GET", "/", 8000).text
