"""Defaults for new boxes, and the policy that a token's boxes cannot exceed."""

import pytest

from box_client import errors
from box_client.types import ChangeRules, CreateBox, EditToken, Fork, NetworkPolicy, SetDefaults
from tests.support import small_image
from tests.support.people import Person
from tests.support.waiting import until

MIB, GIB = 1 << 20, 1 << 30
OPEN, OFF = NetworkPolicy(mode="open"), NetworkPolicy(mode="off")


def only(*rules):
    return NetworkPolicy(mode="list", allow=list(rules))


def lifetime(box):
    return box.expires_at and round((box.expires_at - box.created_at).total_seconds() / 3600)


def test_a_request_comes_before_its_tokens_defaults_and_those_before_the_services(new_host):
    host = new_host(BOX_DEFAULT_MEMORY="512M", BOX_DEFAULT_CPUS=1, BOX_DEFAULT_NETWORK="A.test, b.test:443")
    host.home.mkdir()
    (host.home / "config.toml").write_text(
        'default_idle = "1h59m"\ndefault_disk = "8G"\ndefault_expires = "7d"\n'
    )
    host.start().api.import_image(small_image.NAME, small_image.archive())
    plain = host.api.create(CreateBox(name="plain"))
    assert (plain.memory, plain.cpus, plain.disk, plain.idle_seconds) == (512 * MIB, 1, 8 * GIB, 7140)
    assert (plain.image, lifetime(plain), plain.network) == ("debian", 168, only("a.test", "b.test:443"))

    options = ("--default-image", small_image.NAME, "--default-expires", "2h", "--default-network", "off")
    ci = Person(host, "ci", boxes=["ci-*"])
    host.cli("token", "edit", "ci", *options, "--default-idle", "never")
    child = Person(host, "child", ci, defaults=SetDefaults(memory="768M"))
    made, told = child.api.create(CreateBox(name="ci-1")), child.api.defaults()
    for each in (made, told):
        assert (each.image, each.memory, each.disk) == (small_image.NAME, 768 * MIB, 8 * GIB)
        assert (each.idle_seconds, each.network) == (None, OFF)
    assert (lifetime(made), told.expires_seconds) == (2, 7200)
    assert "768M" in child.cli("defaults").stdout

    chosen = child.api.create(CreateBox(name="ci-2", memory="256M", expires="never", idle="5m"))
    assert (chosen.memory, chosen.expires_at, chosen.idle_seconds) == (256 * MIB, None, 300)
    (fork,) = child.api.fork("ci-2", Fork(names=["ci-3"]))
    assert (fork.memory, fork.idle_seconds, lifetime(fork)) == (256 * MIB, 300, 2)

    host.cli("token", "edit", "ci", "--unset", "default-expires", "--unset", "default-network")
    told = child.api.defaults()
    assert (told.image, told.expires_seconds, told.network) == (small_image.NAME, 7 * 86400, plain.network)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("BOX_DEFAULT_MEMORY", "4", "not a size"),
        ("BOX_DEFAULT_IDLE", "soon", "not a duration"),
        ("BOX_DEFAULT_NETWORK", "off, a.test", "has no rules"),
        ("BOX_DEFAULT_NETWORK", "db.box.internal:5432", "names a box"),
    ],
)
def test_a_bad_default_stops_the_service_and_is_named(new_host, variable, value, cause):
    refusal = new_host(**{variable: value}).cli("serve", status=2, timeout=120).stderr
    assert variable in refusal
    assert cause in refusal


def test_only_an_admin_gets_round_a_default_policy(new_host):
    host = new_host(BOX_DEFAULT_NETWORK="off").start()
    agent = Person(host, "agent", boxes=["a-*"])
    ways_round = (
        lambda: agent.create("a-1", network=OPEN),
        lambda: agent.api.create_token("child", network=OPEN),
        lambda: agent.api.create_token("child", defaults=SetDefaults(network=OPEN)),
        lambda: agent.api.edit_token("agent", EditToken(defaults=SetDefaults(network=only("a.test")))),
    )
    for attempt in ways_round:
        with pytest.raises(errors.Forbidden, match="Loosening"):
            attempt()
    assert (agent.create("a-1").network, host.create("free", network=OPEN).network) == (OFF, OPEN)


def test_a_token_cannot_drop_a_default_policy_that_it_was_given(host):
    agent = Person(host, "given-off", boxes=["given-*"], defaults=SetDefaults(network=OFF))
    for edit in (EditToken(defaults=None), EditToken(defaults=SetDefaults(network=None))):
        with pytest.raises(errors.Forbidden, match="Loosening"):
            agent.api.edit_token(agent.name, edit)
    assert agent.api.edit_token(agent.name, EditToken(defaults=SetDefaults(cpus=1))).defaults.network == OFF


def test_a_tokens_boxes_cannot_exceed_its_policy_whatever_its_role(new_host):
    host = new_host().start()
    bound = only("*.a.test", "b.test")
    alice = Person(host, "alice", role="admin", boxes=["a-*"], network=bound)
    child = Person(host, "child", alice)
    assert child.create("a-1").network == bound
    assert child.create("a-2", network=only("x.a.test")).network == only("x.a.test")
    child.api.change_rules("a-2", ChangeRules(allow=["b.test"]))
    host.create("a-open")
    beyond = (
        lambda: child.create("a-3", network=OPEN),
        lambda: child.api.change_rules("a-1", ChangeRules(allow=["c.test"])),
        lambda: child.api.fork("a-open", Fork(names=["a-3"])),
        lambda: child.api.wake("a-open"),
        lambda: child.api.delete("a-open"),
    )
    for attempt in beyond:
        with pytest.raises(errors.Forbidden, match="looser than that of your token"):
            attempt()

    alice.api.add_keys(alice.new_key().read_text())
    with alice.logged_in("a-1") as first_is_open, alice.logged_in("a-2") as second_is_open:
        host.api.set_network("a-1", OPEN)
        host.clock.advance_until(lambda: not first_is_open(), "the looser box is out of reach")
        assert second_is_open()
        said = host.cli("token", "edit", "alice", "--network", "off").stderr
        assert said.endswith("tightened: a-1, a-2, a-open.\n")
        until(lambda: not second_is_open(), "the tighter token has lost its box")


def test_a_childs_policy_keeps_only_what_its_parents_new_one_allows(host):
    parent = Person(host, "bound-parent", boxes=["bound-*"], network=OPEN)
    child = Person(host, "bound-child", parent, network=only("*.a.test", "b.test", "c.test"))
    host.api.edit_token(parent.name, EditToken(network=only("x.a.test", "b.test", "d.test")))
    assert child.info().network == child.api.defaults().network == only("b.test", "x.a.test")
    host.api.edit_token(parent.name, EditToken(network=None))
    assert child.info().network == only("*.a.test", "b.test", "c.test")


def test_a_policy_of_its_own_lets_no_token_loosen_a_copy(host):
    host.create("copy-locked", network=OFF)
    child = Person(host, "copier", Person(host, "copier-parent", boxes=["copy-*"]), network=OPEN)
    with pytest.raises(errors.Forbidden, match="Loosening"):
        child.api.create(CreateBox(name="copy-open", source="copy-locked", network=OPEN))


def test_a_child_gets_no_looser_a_box_than_its_parent_now_can(host):
    parent = Person(host, "late-parent", boxes=["late-*"])
    by_default = Person(host, "late-default", parent, defaults=SetDefaults(network=OPEN))
    by_bound = Person(host, "late-bound", parent, network=OPEN)
    host.api.edit_token(parent.name, EditToken(defaults=SetDefaults(network=only("a.test"))))
    for child in (by_default, by_bound):
        assert child.api.defaults().network == only("a.test")
        with pytest.raises(errors.Forbidden, match="Loosening"):
            child.create("late-1", network=OPEN)
