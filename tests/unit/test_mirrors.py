"""pip's default index, and the other host that its files come from."""

import os
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import IPv4Address
from types import SimpleNamespace

import dns.message
import dns.rcode
import pytest

from box_app.host.mirrors import RETRY_INTERVAL, HostMirrors
from box_hypervisor.network.policy import Destination, Policy, Refused
from box_hypervisor.network.proxies import Proxies
from box_hypervisor.network.resolver import Resolver
from box_hypervisor.network.terms import Terms
from box_images import mirrors

PRIVATE, PUBLIC = IPv4Address("10.9.8.7"), IPv4Address("8.7.6.5")  # Neither is dialled.
TO_FILES = Destination(PRIVATE, 443, ("files.test",))


class Index(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(404 if "private" in self.path else self.server.status)
        self.end_headers()
        self.wfile.write(b'<a href="https://files.test/a/pip-1.whl#sha256=0">1</a><a href="../2.whl">2</a>')


@pytest.fixture
def index():
    with HTTPServer(("127.0.0.1", 0), Index) as index:
        index.asked, index.status, index.now = [], 200, 0
        url = f"http://localhost:{index.server_port}/simple"
        found = mirrors.Mirrors(pip_indexes=(f"{url}-private", f"{url}/"))
        index.mirrors = HostMirrors(lambda: found, SimpleNamespace(monotonic=lambda: index.now))
        threading.Thread(target=index.serve_forever, args=[0.01]).start()
        yield index
        index.shutdown()


def terms_of(index, mode, *allow):
    policy = Policy(mode, allow, mirror_urls=index.mirrors.urls())
    return Terms(policy, Proxies({}), indexes=index.mirrors)


async def resolves(terms, name, address=PRIVATE):
    async def look_up(*_):
        return [address]

    resolver = Resolver(SimpleNamespace(look_up=look_up), lambda *_, **__: None)
    answer = await resolver.answer(dns.message.make_query(name, "A").to_wire(), terms, over_tcp=False)
    return dns.message.from_wire(answer).rcode() == dns.rcode.NOERROR


async def test_an_open_box_can_reach_an_indexs_files_at_a_private_address(index):
    terms = terms_of(index, "open")
    assert await resolves(terms, "elsewhere.test", PUBLIC)
    assert await resolves(terms, "localhost", IPv4Address("127.0.0.1"))
    assert index.asked == []
    with pytest.raises(Refused, match="not a public address"):
        terms.policy.permit(TO_FILES)

    assert await resolves(terms, "files.test") and await resolves(terms, "intranet.test")

    assert terms.policy.permit(TO_FILES) == terms_of(index, "open").policy.permit(TO_FILES) == ()
    with pytest.raises(Refused, match="not a public address"):
        terms.policy.permit(Destination(PRIVATE, 443, ("intranet.test",)))
    assert index.asked == ["/simple-private/pip/", "/simple/pip/"]


async def test_a_name_that_the_hosts_proxy_resolves_waits_for_no_index(index):
    proxies = Proxies({"https": "http://proxy.test"})
    terms = replace(terms_of(index, "open"), proxies=proxies)
    assert await resolves(terms, "far.test", proxies.stand_in("far.test"))
    assert index.asked == []


async def test_under_a_list_a_lock_file_may_lead_straight_to_the_files(index):
    terms = terms_of(index, "list", "mirrors")
    assert await resolves(terms, "files.test")
    assert terms.policy.permit(TO_FILES) == ("files.test",)
    assert not await resolves(terms, "elsewhere.test")


@pytest.mark.parametrize("policy", [["off"], ["list", "a.test"]])
async def test_a_box_without_the_mirrors_sets_off_no_request(index, policy):
    terms = terms_of(index, *policy)
    assert not await resolves(terms, "localhost") and not await resolves(terms, "files.test")
    assert index.asked == []


async def test_an_index_that_failed_is_asked_again_only_after_a_while(index):
    terms, index.status = terms_of(index, "list", "mirrors"), 503
    assert not await resolves(terms, "files.test")
    index.status = 200
    assert not await resolves(terms, "files.test")
    index.now += RETRY_INTERVAL
    assert await resolves(terms, "files.test")
    assert index.asked == ["/simple-private/pip/", "/simple/pip/", "/simple/pip/"]


def test_pip_tells_its_default_index_which_counts_only_if_the_host_has_none_of_its_own(monkeypatch):
    for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    found = mirrors.discover()
    (default,) = found.pip_indexes
    assert default.startswith("https://") and default.endswith("/simple")

    monkeypatch.setenv("PIP_INDEX_URL", "http://me:secret@127.0.0.1:1/simple")
    found = mirrors.discover()
    assert found.pip_indexes == ("http://127.0.0.1:1/simple",)
