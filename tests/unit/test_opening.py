"""The peek at a connection's first bytes, which a hostile guest chooses."""

import contextlib
import ssl
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from box_hypervisor.network import rules
from box_hypervisor.network.opening import MAX_OPENING, Malformed, Opening, recognise

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def real_hello(name):
    """The handshake message of Python's own client, without its record."""
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()[5:]


def sized(length_size, content):
    return len(content).to_bytes(length_size) + content


def records(message, size=1 << 14):
    return b"".join(
        b"\x16\x03\x01" + sized(2, message[at : at + size]) for at in range(0, len(message), size)
    )


def hello_with(extensions):
    return b"\x01" + sized(
        3, bytes(34) + sized(1, b"") + sized(2, b"\x13\x01") + b"\x01\0" + sized(2, extensions)
    )


def naming(*names):
    return b"\0\0" + sized(2, sized(2, b"".join(b"\0" + sized(2, name) for name in names)))


def outcome(data):
    try:
        opening = recognise(data)
    except Malformed:
        return "malformed"
    assert (
        len(data) <= MAX_OPENING if opening is None else opening.name is None or rules.is_name(opening.name)
    )
    return opening


HELLO = real_hello("Site.Test")
FIXED_HELLO = records(hello_with(b"\0\x0a" + sized(2, b"\0\x02\0\x1d") + naming(b"site.test")))


@seeded
@given(st.integers(40, 2000), st.integers(0, 5000))
def test_a_real_hello_gives_its_name_however_it_is_cut_up(record_size, cut):
    data = records(HELLO, record_size)
    assert recognise(data) == recognise(data + b"early data") == Opening("tls", "site.test")
    assert recognise(data[: cut % len(data)]) is None


@seeded
@given(
    st.sampled_from([b"", b"\x16\x03\x01", b"\x16\x03\x01\0\x30\x01\0\0\x2c", b"GET / HTTP/1.1\r\n"]),
    st.binary(),
)
def test_garbage_gives_an_answer_or_a_clean_error(start, rest):
    for data in (start + rest, records(hello_with(rest)), records(hello_with(b"\0\0" + sized(2, rest)))):
        found = outcome(data)
        assert not isinstance(found, Opening) or found.name is None or found.name.encode() in data.lower()


@seeded
@given(st.dictionaries(st.integers(1, len(FIXED_HELLO) - 1), st.integers(0, 255), min_size=1, max_size=4))
def test_a_damaged_hello_is_never_taken_for_another_protocol(damage):
    found = outcome(bytes(damage.get(at, byte) for at, byte in enumerate(FIXED_HELLO)))
    assert found in (None, "malformed") or found.protocol == "tls"


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "data",
    [
        records(b"\x01\xff\xff\xff" + bytes(2 * MAX_OPENING)),
        records(b"\x01\xff\xff\xff" + bytes(MAX_OPENING), 1),
        b"\x16\x03\x01\0\0" * MAX_OPENING,
        records(hello_with(naming(*[b"a"] * 15000))),
        b" " * 2 * MAX_OPENING,
        b"A " * MAX_OPENING,
        b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 20000,
    ],
    ids=["huge", "tiny records", "empty records", "many names", "spaces", "one line", "many headers"],
)
def test_an_endless_opening_is_refused_in_bounded_memory(data):
    tracemalloc.start()
    try:
        assert outcome(data) == "malformed"
        assert tracemalloc.get_traced_memory()[1] < 32 * MAX_OPENING
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (records(real_hello(None)), Opening("tls")),
        (records(hello_with(naming(b"site.test\0.other.test"))), Opening("tls")),
        (records(hello_with(naming(b"site.test") + naming(b"other.test"))), "malformed"),
        (b"GET / HTTP/1.1\r\nhOsT: Site.Test.:80\r\n\r\n", Opening("http", "site.test")),
        (b"GET http://site.test/ HTTP/1.1\r\nHost: site.test\r\n\r\n", Opening("http", "site.test")),
        (b"GET http://site.test@other.test/ HTTP/1.1\r\nHost: site.test\r\n\r\n", Opening("http")),
        (b"get / http/1.1\r\nHost: other.test\r\n\r\n", "malformed"),
        (b"\x15\x03\x01\0\x02\x01\x5a" + FIXED_HELLO, "malformed"),
        (b"\x15", None),
        (b"GE", None),
        (b"SSH-2.0-OpenSSH_9.2 Debian\r\n", Opening("ssh")),
        (b"EHLO box\r\n", Opening("other")),
        (b"\0\0\0\x08\x04\xd2\x16\x2f", Opening("other")),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_what_an_opening_asks_for(data, expected):
    assert outcome(data) == expected
