"""The policy function alone. No address here is dialled."""

import contextlib
import itertools
from ipaddress import IPv4Address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from box_app.boxes import policies
from box_client.errors import Invalid
from box_hypervisor.network.policy import Destination, Refused
from box_storage.archive.documents import Network

NOT_PUBLIC = """
0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.9.9.9 168.63.129.16 169.254.169.254
172.16.0.1 172.31.255.255 192.0.0.192 192.168.1.1 198.18.0.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
"""
MIRRORS = ["https://a.test/simple", "http://localhost:80"]


def allows(policy, address, port=443, *names, **facts):
    try:
        policies.compiled(policy, MIRRORS).permit(Destination(IPv4Address(address), port, names, **facts))
    except Refused:
        return False
    return True


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_an_address_that_is_not_public_opens_only_by_a_rule_of_its_own(address):
    wide = Network("list", ["*", "site.test", "0.0.0.0/0", "128.0.0.0/1", "mirrors"])
    for policy in (Network("open"), wide):
        assert not allows(policy, address, 443, "site.test")
        assert not policies.compiled(policy).opens_private_addresses
    explicit = Network("open", [f"{address}:443"])
    assert allows(explicit, address) and not allows(explicit, address, 444)
    assert policies.compiled(explicit).opens_private_addresses


@pytest.mark.parametrize(
    "address", ["9.255.255.255", "11.0.0.0", "100.128.0.0", "172.32.0.0", "223.255.255.255"]
)
def test_the_neighbours_of_private_blocks_are_public_unless_they_are_the_hosts(address):
    assert allows(Network("open"), address)
    assert not allows(Network("open", [address]), address, is_the_host=True)


def test_the_most_precise_name_decides():
    policy = Network("list", ["*", "ok.bad.test", "*.fine.bad.test"], ["*.bad.test", "worse.test"])
    names = (
        "any.test",
        "bad.test",
        "notbad.test",
        "ok.bad.test",
        "x.fine.bad.test",
        "x.bad.test",
        "worse.test",
    )
    assert [allows(policy, "11.0.0.2", 443, name) for name in names] == [True] * 5 + [False] * 2


def test_rules_are_stored_in_one_spelling():
    typed = [
        " Site.Test. ",
        "site.test",
        "*.A.test:443",
        "10.0.0.1/32:80-80",
        "10.1.0.0/16:1-65535",
        "MIRRORS",
    ]
    stored = ["site.test", "*.a.test:443", "10.0.0.1:80", "10.1.0.0/16", "mirrors"]
    assert policies.valid(Network("list", typed)).allow == stored


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        *(
            (rule, "not a rule")
            for rule in ("", "a..b", "a*.test", "*.*.test", "a.test/x", "a b", "0x7f.0x1")
        ),
        *((rule, "no valid port") for rule in ("a.test:", "a.test:0", "a.test:65536", "a.test:9-1")),
        *((rule, "not an address") for rule in ("1.2.3", "010.0.0.1", "10.0.0.0/33", "2130706433")),
        ("10.0.0.1/8", "host bits"),
        ("https://a.test", "URL"),
        ("fe80::1", "IPv6"),
        ("bücher.test", "xn--"),
    ],
)
def test_a_bad_rule_is_explained(rule, complaint):
    with pytest.raises(Invalid, match=complaint):
        policies.valid(Network("list", [rule]))


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (Network("off"), Network("list", ["a.test"])),
        (Network("list", ["*", "mirrors", "0.0.0.0/0"]), Network("open")),
        (Network("open"), Network("open", ["10.0.0.0/8"])),
        (Network("list", ["x.a.test:443", "*.y.a.test"]), Network("list", ["*.a.test"])),
        (Network("list", ["*"], ["*.a.test"]), Network("list", ["*"], ["x.a.test"])),
        (Network("list", ["a.test:80-90"]), Network("list", ["a.test:80-85", "*:86-99"])),
        (Network("list", ["10.1.0.0/16:22"]), Network("list", ["10.0.0.0/8"])),
    ],
)
def test_a_narrower_policy_is_within_a_wider_one(narrow, wide):
    assert policies.is_within(narrow, wide) and policies.is_within(wide, wide)
    assert not policies.is_within(wide, narrow)


PATTERNS = ["*", "*.test", "*.a.test", "a.test", "x.a.test", "b.test"]
NETWORKS = ["0.0.0.0/0", "11.0.0.0/8", "11.0.0.2", "10.0.0.0/8", "10.0.0.1", "127.0.0.1"]
RULES = st.sampled_from(
    ["mirrors"] * 5 + [a + b for a in PATTERNS + NETWORKS for b in ("", ":443", ":80-443")]
)
POLICIES = st.builds(
    Network,
    st.sampled_from(["open", "off", "list", "list", "list"]),
    st.lists(RULES, max_size=3),
    st.lists(st.sampled_from(PATTERNS), max_size=2),
)


def everything_allowed(policy):
    names = ("a.test", "x.a.test", "y.a.test", "b.test", "c.test", "d.example")
    addresses = ("11.0.0.2", "11.0.0.3", "12.0.0.1", "10.0.0.1", "10.0.0.2", "127.0.0.1")
    compiled, found = policies.compiled(policy, MIRRORS), set()
    for address, port, name in itertools.product(addresses, (22, 80, 443), names):
        with contextlib.suppress(Refused):
            compiled.permit(Destination(IPv4Address(address), port, (name,)))
            found.add((address, port, name))
        with contextlib.suppress(Refused):
            compiled.check_lookup(name)
            found.add(name)
    return found


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(POLICIES, POLICIES)
def test_a_policy_that_is_within_another_allows_nothing_more(policy, bound):
    if policies.is_within(policy, bound):
        assert everything_allowed(policy) <= everything_allowed(bound)
        assert (
            policies.compiled(policy).opens_private_addresses
            <= policies.compiled(bound).opens_private_addresses
        )
