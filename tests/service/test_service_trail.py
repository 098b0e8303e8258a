"""The whole service's audit trail, and how commands end in a box's."""

import contextlib

import pytest

from box_client import errors
from box_client.types import EditToken, Recover, ShareSecret, StartSession
from tests.support import small_image
from tests.support.people import Person
from tests.support.waiting import until

ADMIN = "token admin from 127.0.0.1"


def told(host, kind, *fields, **filters):
    events = host.api.service_events(kinds=[kind], **filters)
    return [tuple(each.details.get(field) for field in fields) for each in events]


def test_it_says_who_did_what_and_never_holds_a_secret(new_host):
    host = new_host().start()
    alice = Person(host, "alice", boxes=["a-*"])
    (key,) = host.api.add_keys(alice.new_key().read_text(), token="alice")
    alice.create("a-1")
    assert alice.ssh("a-1", "true") == 0
    alice.api.delete("a-1")
    alice.api.recover(Recover(name="a-1"))
    with pytest.raises(errors.Forbidden):
        alice.api.prune()
    host.api.edit_token("alice", EditToken(max_boxes=3))
    texts = [alice.token, host.api.rotate_token("alice").token, "hush-hush"]
    with pytest.raises(errors.Unauthorized):
        alice.api.boxes()
    host.api.share_secret("KEY", ShareSecret(value="hush-hush", hosts=["a.test"]))
    host.api.import_image(small_image.NAME, small_image.archive())
    host.api.remove_image(small_image.NAME)
    host.api.delete("a-1", purge=True)
    host.api.prune()
    host.api.revoke_token("alice")
    host.kill()
    host.start()
    assert alice.ssh("a-1", "true") == 255

    actions = ["created", "edited", "rotated", "revoked"]
    assert told(host, "token", "action", "name", by="admin") == [(action, "alice") for action in actions]
    assert told(host, "token", "changed", "max_boxes")[1] == (["max_boxes"], 3)
    assert told(host, "key", "action", "comment") == [("added", "alice@laptop"), ("removed", "alice@laptop")]
    assert told(host, "image", "action", "name") == [
        ("imported", small_image.NAME),
        ("removed", small_image.NAME),
    ]
    assert told(host, "secret", "action", "name") == [("shared", "KEY")]
    assert told(host, "deleted", "box", "purged") == [("a-1", None), ("a-1", True)]
    assert [each.by for each in host.api.service_events(kinds=["pruned"])] == [ADMIN]
    until(lambda: told(host, "login_failed", "at")[-1:] == [("SSH",)], "the refused key is noted")
    assert told(host, "login_failed", "at") == [("the API",), ("SSH",)]
    hers = [(each["kind"], each["by"]) for each in host.json("events", "--by", "Alice")]
    by_token, by_key = (
        "token alice from 127.0.0.1",
        f"key {key.fingerprint} from 127.0.0.1 (token alice: alice@laptop)",
    )
    assert hers == [
        *(("login", by_token), ("created", by_token), ("login", by_key)),
        *((kind, by_token) for kind in ("deleted", "recovered", "denied")),
    ]
    stored = "".join(path.read_text() for path in (host.home / "service-events").iterdir())
    assert [text for text in texts if text in stored] == []


def test_it_is_for_operators_and_can_be_followed(host):
    with pytest.raises(errors.Forbidden):
        list(Person(host, "onlooker", role="manage").api.service_events())
    assert "Did you mean token?" in host.cli("events", "--kind", "tokens", status=2).stderr
    with contextlib.closing(host.api.service_events(kinds=["token"], last=1, follow=True)) as followed:
        assert next(followed).details["name"] == "onlooker"
        host.api.revoke_token("onlooker")
        assert next(followed).details == {"action": "revoked", "name": "onlooker"}


def test_a_flood_pushes_out_nobody_elses_events_and_an_expiry_is_nobodys_doing(new_host):
    host = new_host().start()
    alice, mallory = Person(host, "alice", role="use"), Person(host, "mallory", role="read")
    Person(host, "worker", Person(host, "agent", alice), expires="1m")
    host.clock.advance(120)
    Person(host, "noise", mallory)
    for _ in range(500):
        mallory.api.edit_token("noise", EditToken(boxes=[f"{'x' * 50}-{number}" for number in range(100)]))
    assert ("created",) not in told(host, "token", "action", by="mallory")
    assert told(host, "token", "name", "for", by="alice") == [("agent", "alice"), ("worker", "alice")]
    assert [each.by for each in host.api.service_events(kinds=["token"]) if "why" in each.details] == [None]


def test_it_comes_back_from_an_encrypted_bucket_with_rotated_tokens_and_shared_secrets(new_host, bucket):
    def lanes():
        return [path.name.partition("-")[0] for path in bucket.glob("trails/*/*")]

    settings = {"BOX_PASSPHRASE": "correct horse", "BOX_ENCRYPTION": ""}
    lost = new_host(**settings).start()
    alice = Person(lost, "alice", boxes=["a-*"])
    child, old_text = Person(lost, "child", alice), alice.token
    new_text = lost.api.rotate_token("alice").token
    lost.api.share_secret("KEY", ShareSecret(value="hush", hosts=["a.test"]))
    lost.api.checkpoint(lost.create("a-1").name, wait=True)
    lost.clock.advance_until(
        lambda: (lanes().count("access"), lanes().count("secret")) == (2, 1), "the trail is stored", 30
    )
    lost.lose()

    host = new_host(**settings).start()
    host.api.recover(Recover(take_over=True))
    assert told(host, "token", "action")[:3] == [("created",), ("created",), ("rotated",)]
    assert told(host, "recovered", "box", "tokens") == [(None, 3), ("a-1", None)]
    assert [each.name for each in host.api.shared_secrets()] == ["KEY"]
    for text in (new_text, child.token):
        alice.use(text, host)
        assert alice.api.info("a-1")
    alice.use(old_text, host)
    with pytest.raises(errors.Unauthorized):
        alice.api.info("a-1")


def test_every_kind_of_command_has_its_exit_status_once(new_host):
    def endings():
        return [each.details for each in host.api.events("box", kinds=["exited"])]

    host = new_host().start()
    host.create("box", idle="never")
    host.run("box", "exit 3")
    host.ssh("box", "exit 4", status=4)
    host.cli("exec", "box", "--", "true")
    host.run("box", "sleep 600", timeout=0.1)
    assert endings() == [
        {"exit_code": 3, "command": "exit 3"},
        {"exit_code": 4, "command": "exit 4"},
        {"exit_code": 0, "command": "true"},
        {"exit_code": 124, "error": "The command took too long, and was killed.", "command": "sleep 600"},
    ]
    assert all(each.by for each in host.api.events("box", kinds=["exited"]))

    failed_at_once = host.run("box", "exit 5", detach=True).session
    waiting = "until [ -e /dev/shm/go ]; do sleep 0.1; done; exit 6"
    outlasts_the_service = host.api.start_session("box", StartSession(command=waiting)).id
    host.stop()
    host.start().sh("box", "touch /dev/shm/go")
    host.clock.advance_until(
        lambda: any(each["exit_code"] == 6 for each in endings()), "the trail is read", 5
    )
    unwatched = host.api.start_session("box", StartSession(command=["false"])).id

    def of_sessions():
        return sorted((each["exit_code"], each["session"]) for each in endings() if "session" in each)

    host.clock.advance_until(lambda: len(of_sessions()) >= 3, "the sessions' ends are noted", 5)
    assert of_sessions() == [(1, unwatched), (5, failed_at_once), (6, outlasts_the_service)]
    with pytest.raises(errors.BoxError):
        host.api.start_session("box", StartSession(command="true", cwd="/absent"))
    assert "could not start" in endings()[-1]["error"]
