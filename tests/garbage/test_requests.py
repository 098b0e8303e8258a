"""What strangers and boxes send to a box's URL, and what people type."""

import contextlib
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from hypothesis import example, given
from hypothesis import strategies as st

from box_app.auth.url_logins import UrlLogins
from box_app.base.clock import Clock
from box_app.boxes.validation import MAX_DURATION
from box_app.config.domain import Domain
from box_app.frontends.http import headers
from box_app.frontends.urls import filtering
from box_app.power import schedules
from box_client import units
from box_client.errors import Invalid
from tests.support.garbage import MIB, mutated, seeded, within

NOW = datetime(2030, 3, 30, 12, tzinfo=UTC)
VALID_HEADERS = [
    (b"cookie", b"a=1; box_login=admin.2000000000.abc; b=2"),
    (b"authorization", b"Bearer abc"),
    (b"connection", b"keep-alive, x-private, host"),
    (b"set-cookie", b"a=1; Domain=localhost; Path=/"),
    (b"set-cookie", b" box_login=x"),
    (b"transfer-encoding", b"chunked"),
    (b"content-length", b"5"),
    (b"x-forwarded-for", b"10.0.0.1"),
]
header_lists = st.lists(
    st.one_of(st.tuples(st.just(name), st.just(value) | mutated(value)) for name, value in VALID_HEADERS),
    max_size=5,
)


def text_like(*valid):
    as_bytes = st.one_of(mutated(each.encode()) for each in valid)
    return as_bytes.map(lambda data: data.decode(errors="surrogateescape")) | st.text(max_size=20)


@seeded(200)
@given(given_headers=header_lists)
@example(given_headers=[(b"cookie", b"a=1;\xa0box_login=x")])
def test_no_credential_or_framing_of_ours_passes_inwards(given_headers):
    with within(2 * MIB):
        list(headers.bearer_tokens(given_headers))
        passed = filtering.inwards([(b"host", b"dev.localhost"), *given_headers], "http", "127.0.0.1")
    names = [name for name, _ in passed]
    assert filtering.login_cookies(passed) == []
    assert headers.values(passed, b"x-forwarded-for") == ["127.0.0.1"]
    assert b"host" in names and not filtering.HOP_BY_HOP & set(names)
    assert not (b"content-length" in names and headers.values(given_headers, b"transfer-encoding"))


@seeded(200)
@given(given_headers=header_lists)
def test_no_cookie_for_another_origin_passes_outwards(given_headers):
    with within(2 * MIB):
        passed = filtering.outwards(given_headers)
    for cookie in (value for name, value in passed if name == b"set-cookie"):
        (name, _, _), *attributes = (part.partition(b"=") for part in cookie.split(b";"))
        assert name.strip() != filtering.COOKIE
        assert not any(key.strip().lower() == b"domain" and equals for key, equals, _ in attributes)


def test_only_the_very_cookie_lets_a_browser_in():
    token, box = SimpleNamespace(name="admin", digest="d"), SimpleNamespace(id="b")
    logins = UrlLogins(None, SimpleNamespace(named={"admin": token}.get), Clock())
    valid = logins._cookie(box.id, token, 4_000_000_000)
    assert logins.token_behind(box, None, valid) is token

    @seeded(200)
    @given(cookie=mutated(valid.encode()).map(lambda data: data.decode("latin-1")))
    def check(cookie):
        with within(MIB):
            assert (logins.token_behind(box, None, cookie) is token) == (cookie == valid)

    check()


@seeded(100)
@given(host=mutated(b"dev.localhost.:7070").map(lambda data: data.decode("latin-1")))
def test_a_host_header_names_a_box_only_under_the_domain(host):
    with within(MIB):
        name = Domain().label_in(host)
    assert name is None or host.lower().startswith(f"{name}.localhost")


cron_fields = st.sampled_from(
    [
        "*",
        "0",
        "2",
        "31",
        "*/0",
        "*/7",
        "5-1",
        "1-",
        "L",
        "LW",
        "5L",
        "1#5",
        "1#0",
        "FEB",
        "-1",
        "²",
        "٣",
        ",",
    ]
)


@seeded(400)
@given(
    when=text_like("*/5 9-17 * * 1-5", "2030-04-01T09:00+02:00", "in 1h30m", "09:00", "@daily")
    | st.lists(cron_fields, min_size=5, max_size=5).map(" ".join)
    | st.sampled_from(["9999-12-31T23:59-23:59", "0001-01-01", "0 0 30 2 *", "0 0 29 2 1#5", "24:00"]),
    zone=st.sampled_from(["UTC", "Europe/Paris"]) | text_like("Europe/Paris", "../zone.tab"),
)
def test_a_schedule_is_due_later_or_refused(when, zone):
    with within(2 * MIB), contextlib.suppress(Invalid):
        due, cron = schedules.parse(when, zone, NOW)
        assert due >= NOW
        if cron:
            assert schedules.next_due(cron, zone, due) > due
        else:
            assert due <= NOW + timedelta(seconds=MAX_DURATION)


@seeded(150)
@given(text=text_like("1h 30m", "1.5 GiB"))
def test_sizes_and_durations(text):
    for parse in (units.parse_size, units.parse_duration):
        with within(2 * MIB), contextlib.suppress(Invalid):
            assert 0 <= parse(text) < float("inf")
