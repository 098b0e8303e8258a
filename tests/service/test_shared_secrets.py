"""Who may have a shared secret. `tests/e2e/test_secrets.py` shows what reaches a site."""

import pytest

from box_client import errors
from box_client.types import Fork, Recover, SetSecret, ShareSecret
from tests.support.people import Person

VALUE = "sk-shared-value"


@pytest.fixture
def host(new_host):
    return new_host().start()


def missing(host):
    return {box.name: [each.missing for each in host.api.secrets(box.name)] for box in host.api.boxes()}


def test_one_rotation_reaches_every_box_and_wakes_none(host, tmp_path):
    host.cli("secret", "share", "KEY", "--host", "api.test", "--header", "X-Key", input=f"{VALUE}\r\n")
    for name in ("one", "two"):
        host.create(name, labels=["team"])
    host.cli("secret", "give", "KEY", "--label", "team", "--as", "API_KEY")
    host.api.fork("one", Fork(names=["copy"]))
    assert host.sh("copy", "echo $API_KEY") == host.api.secrets("two")[0].placeholder
    host.api.sleep("two")
    host.api.delete("one")

    host.clock.advance(60)
    rotated = host.json("secret", "share", "KEY", input=f"{VALUE}-2")
    assert (rotated["hosts"], rotated["header"], host.state("two")) == (["api.test"], "X-Key", "asleep")
    host.stop()
    host.start().api.recover(Recover(name="one"))
    for name in ("one", "two", "copy"):
        (secret,) = host.json("secret", "list", name)
        assert (secret["shared"], secret["set_at"], secret["missing"]) == ("KEY", rotated["set_at"], False)
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size < 1 << 24]
    assert [path for path in files if VALUE.encode() in path.read_bytes()] == []

    host.cli("secret", "unshare", "KEY")
    host.api.share_secret("KEY", ShareSecret(value="another", hosts=["api.test"]))
    assert missing(host) == {"copy": [True], "one": [True], "two": [True]}
    host.api.delete("one")
    assert "gives them again: API_KEY" in host.cli("recover", "one").stdout


def test_only_an_operator_gives_out_one_that_names_no_boxes(host):
    alice = Person(host, "alice", role="admin", boxes=["a-*", "b-*"])
    host.api.share_secret("PRIVATE", ShareSecret(value=VALUE, hosts=["api.test"]))
    host.api.share_secret("TEAM", ShareSecret(value=VALUE, hosts=["api.test"], boxes=["a-*", "merger"]))
    host.api.share_secret("OTHERS", ShareSecret(value=VALUE, hosts=["api.test"], boxes=["c-*"]))
    for name in ("a-1", "b-1"):
        alice.create(name)
    assert [(each.name, each.boxes) for each in alice.api.shared_secrets()] == [("TEAM", ["a-*"])]
    for box, secret in (("a-1", "PRIVATE"), ("b-1", "TEAM"), ("a-1", "ABSENT")):
        with pytest.raises(errors.NotFound, match="that you can give"):
            alice.api.set_secret(box, "KEY", SetSecret(shared=secret))
    with pytest.raises(errors.Invalid, match="its own value and hosts"):
        alice.api.set_secret("a-1", "KEY", SetSecret(shared="TEAM", hosts=["mine.test"]))
    alice.api.set_secret("a-1", "KEY", SetSecret(shared="TEAM"))
    alice.api.fork("a-1", Fork(names=["a-2", "b-2"]))
    assert missing(host) == {"a-1": [False], "a-2": [False], "b-1": [], "b-2": [True]}
    host.cli("secret", "share", "TEAM", "--keep-value", "--boxes", "a-2")
    assert (missing(host)["a-1"], missing(host)["a-2"]) == ([True], [False])


def test_a_value_goes_nowhere_new_unless_it_is_given_again(host):
    with pytest.raises(errors.Invalid, match="give a value and hosts"):
        host.api.share_secret("KEY", ShareSecret(value=VALUE))
    host.api.share_secret("KEY", ShareSecret(value=VALUE, hosts=["a.test", "b.test"]))
    for edit in (ShareSecret(hosts=["mine.test"]), ShareSecret(in_url=True), ShareSecret(header="Referer")):
        with pytest.raises(errors.Invalid, match="give its value again"):
            host.api.share_secret("KEY", edit)
    assert host.api.share_secret("KEY", ShareSecret(hosts=["A.test"])).hosts == ["a.test"]
