"""Tokens can be edited and rotated, and what stems from them lives on."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from box_client import errors
from box_client.types import EditToken, NetworkPolicy
from tests.support.people import Person
from tests.support.waiting import until


@pytest.fixture
def host(new_host):
    return new_host().start()


def test_what_a_child_left_out_follows_an_edit_and_what_it_chose_never_grows(host):
    alice = Person(host, "alice", role="use", boxes=["a-*"], expires="1h", max_boxes=2)
    follows, chose = (
        Person(host, "follows", alice),
        Person(host, "chose", alice, role="use", boxes=["a-1", "a-x*"]),
    )
    alice.api.add_keys(alice.new_key().read_text())

    host.cli(
        "token",
        "edit",
        "alice",
        "--role",
        "manage",
        "--boxes",
        "a-*,b-*",
        "--expires",
        "30d",
        "--unset",
        "max-boxes",
    )
    (key,), wider = host.api.keys(), alice.info()
    assert (wider.role, wider.boxes, wider.max_boxes) == ("manage", ["a-*", "b-*"], None)
    for child in (follows.info(), key):
        assert (child.role, child.boxes, child.expires_at) == ("manage", ["a-*", "b-*"], wider.expires_at)
    assert (chose.info().role, chose.info().boxes) == ("use", ["a-1", "a-x*"])
    host.clock.advance(7200)
    assert follows.create("b-1").created_by == "token follows"
    assert alice.ssh("b-1", "exit 7") == 7

    host.api.edit_token("alice", EditToken(role="read", boxes=["a-xy*"]))
    assert (chose.info().role, chose.info().boxes) == ("read", ["a-xy*"])
    host.api.edit_token("alice", EditToken(boxes=["b-1"]))
    assert chose.info().boxes == chose.api.boxes() == []
    with pytest.raises(errors.Forbidden, match="outside your scope"):
        chose.api.info("b-1")


def test_an_edit_ends_only_the_connections_that_it_no_longer_allows(host):
    alice = Person(host, "alice", boxes=["a-*"], expires="1h")
    alice.api.add_keys(alice.new_key().read_text())
    for name in ("a-1", "a-2"):
        alice.create(name, idle="never")
    with alice.logged_in("a-1") as first_is_open, alice.logged_in("a-2") as second_is_open:
        host.api.edit_token("alice", EditToken(boxes=["a-1"], expires="3h"))
        until(lambda: not second_is_open(), "the connection that is out of scope ends")
        host.clock.advance(7200)
        assert first_is_open()
        host.clock.advance_until(lambda: not first_is_open(), "the token expires", 1800)


def test_rotating_ends_all_that_the_old_text_opened_and_nothing_else(host):
    alice = Person(host, "alice", boxes=["a-*"])
    child, code = Person(host, "child", alice), alice.api.console_code().code
    alice.api.add_keys(alice.new_key().read_text())
    alice.create("a-1")
    with httpx.Client(base_url=host.url, headers={"Origin": host.url}, trust_env=False) as browser:
        key = browser.post("/v1/console/login", json={"code": code}).raise_for_status().json()["key"]
        browser.headers["x-box-console"] = key
        assert browser.get("/v1/boxes").status_code == 200
        with alice.logged_in("a-1") as is_open:
            text = host.cli("token", "rotate", "alice").stdout.strip()
            assert is_open()
        assert browser.get("/v1/boxes").status_code == 401
    with pytest.raises(errors.Unauthorized):
        alice.api.boxes()

    host.stop()
    host.start()
    alice.use(text)
    child.use(child.token)
    alice.use(alice.api.rotate_token("alice").e2b_key)
    assert [each.name for each in alice.api.tokens()] == ["alice", "child"]
    assert (child.api.info("a-1").name, alice.ssh("a-1", "true")) == ("a-1", 0)
    host.api.revoke_token("alice")
    assert (host.api.keys(), [each.name for each in host.api.tokens()]) == ([], ["admin"])


def test_rotating_the_token_that_you_are_logged_in_with_keeps_you_logged_in(host, tmp_path):
    elsewhere = {"BOX_HOME": str(tmp_path / "laptop")}
    host.cli("login", host.url, input=Person(host, "alice").token, env=elsewhere)
    assert "new text" in host.cli("token", "rotate", "alice", env=elsewhere).stderr
    assert host.json("list", env=elsewhere) == []


def test_nobody_gains_anything_by_editing_or_rotating(host):
    alice = Person(host, "alice", boxes=["a-*"], max_boxes=2, expires="1d", network=NetworkPolicy(mode="off"))
    child, visitor = Person(host, "child", alice, role="read"), Person(host, "visitor", expires="1h")
    operator, _ = Person(host, "operator"), Person(host, "lasting", role="read")
    wider = [
        EditToken(role="admin"),
        EditToken(boxes=["*"]),
        EditToken(max_boxes=3),
        EditToken(expires="2d"),
        EditToken(network=NetworkPolicy(mode="open")),
    ]
    before = host.api.tokens()
    for edit in wider:
        for api in (alice.api, host.api):
            with pytest.raises(errors.Forbidden, match="only narrower"):
                api.edit_token("child", edit)
    refused = {
        "not its own limits": lambda: alice.api.edit_token("alice", EditToken(max_boxes=None)),
        "no token named": lambda: child.api.rotate_token("alice"),
        "admin token cannot be changed": lambda: host.api.rotate_token("admin"),
        # An operator, but only for an hour.
        "your scope expires": lambda: visitor.api.rotate_token("alice"),
        "only narrower": lambda: visitor.api.edit_token("alice", EditToken(expires=None)),
        "scope expires at": lambda: visitor.api.edit_token("lasting", EditToken(role="admin")),
        "cannot be changed": lambda: operator.api.add_keys(operator.new_key().read_text(), token="admin"),
        "expires at": lambda: visitor.api.add_keys(visitor.new_key().read_text(), token="alice"),
    }
    for message, attempt in refused.items():
        with pytest.raises(errors.BoxError, match=message):
            attempt()
    assert [(each.role, each.boxes, each.expires_at) for each in host.api.tokens()] == [
        (each.role, each.boxes, each.expires_at) for each in before
    ]
    assert alice.api.edit_token("child", EditToken(role=None, max_boxes=None)).max_boxes == 2
    assert visitor.api.edit_token("lasting", EditToken(boxes=["a-*"])).boxes == ["a-*"]


def test_a_stolen_text_cannot_win_a_race_with_its_rotation(host):
    for number in range(10):
        thief = Person(host, f"stolen-{number}")
        thief.api.status()
        with ThreadPoolExecutor(2) as pool:
            ours, _ = (pool.submit(api.rotate_token, thief.name) for api in (host.api, thief.api))
        thief.use(ours.result().token)
        assert thief.api.status()


def test_a_grant_cannot_be_edited_into_an_admin_or_given_a_text(host):
    host.create("lead")
    host.api.create_token("team", grant="lead", boxes=["team-*"])
    for edit in (EditToken(role="admin"), EditToken(role=None), EditToken(boxes=None)):
        with pytest.raises(errors.Invalid):
            host.api.edit_token("team", edit)
    with pytest.raises(errors.Invalid, match="no text"):
        host.api.rotate_token("team")


def test_last_uses_are_shown_and_outlast_a_restart_and_an_offered_key_is_no_use(host):
    alice = Person(host, "alice", boxes=["a-*"])
    host.cli("key", "add", alice.new_key(), "--token", "alice")
    host.create("a-1")
    assert alice.ssh("other", "true") == 255
    assert (alice.info().last_used_at, host.api.keys()[0].last_used_at) == (None, None)
    alice.api.boxes()
    host.clock.advance(30)
    assert alice.ssh("a-1", "true") == 0
    token_used, key_used = alice.info().last_used_at, host.api.keys()[0].last_used_at
    assert (key_used - token_used).total_seconds() >= 30
    host.stop()
    host.start()
    assert (alice.info().last_used_at, host.api.keys()[0].last_used_at) == (token_used, key_used)


def test_limits_that_an_earlier_catalog_copied_from_a_parent_follow_it_too(host):
    alice = Person(host, "alice", role="use", boxes=["a-*"], expires="1h")
    child = Person(host, "child", alice)
    alice.api.add_keys(alice.new_key().read_text())
    host.stop()
    with sqlite3.connect(host.home / "catalog.db") as catalog:
        of_alice = "(SELECT scope FROM tokens WHERE name = 'alice')"
        copied = f"json_set({of_alice}, '$.parent', json_extract(scope, '$.parent'))"
        catalog.executescript(
            f"""
            UPDATE keys SET scope = {copied};
            UPDATE tokens SET scope = {copied} WHERE name = 'child';
            ALTER TABLE tokens DROP COLUMN first_digest;
            UPDATE alembic_version SET version_num = '8';
            """
        )
    catalog.close()
    host.start()
    wider = host.api.edit_token("alice", EditToken(role="manage", boxes=["b-*", "a-*"], expires="9d"))
    (key,) = host.api.keys()
    assert (key.role, key.boxes, key.expires_at) == (wider.role, wider.boxes, wider.expires_at)
    # Nothing says whether a token's role and boxes were chosen, so those stay.
    assert (child.info().role, child.info().boxes, child.info().expires_at) == (
        "use",
        ["a-*"],
        wider.expires_at,
    )
