"""The handle's methods that build a request from plain arguments."""

import pytest

from box_client import errors


def test_sessions_services_and_wakes(host, box):
    handle = host.api.box(box)
    session = handle.start_session("echo $A; exec sleep 600", env={"A": "up"}, cwd="/tmp", user="root")
    with handle.attach(session.id) as process:
        assert next(process.output()).data == b"up\n"
    assert handle.kill_session(session.id, signal="CONT").exit_code is None
    assert handle.kill_session(session.id).exit_code == 143
    assert [(each.id, each.cwd) for each in handle.sessions()] == [(session.id, "/tmp")]

    handle.define_service("db", ["sleep", "600"])
    web = handle.define_service("web", "sleep 600", needs="db", http_port=8000)
    assert (web.needs, handle.info().http_port) == (["db"], 8000)
    assert handle.stop_service("web").enabled is False

    wake = handle.add_wake("0 7 * * *", "true", timezone="Europe/Oslo")
    assert [(each.id, each.timezone, each.command) for each in handle.wakes()] == [
        (wake.id, "Europe/Oslo", "true")
    ]


def test_the_network_and_secrets(host, box):
    handle = host.api.box(box)
    assert handle.set_network(allow="a.test").mode == "list"
    policy = handle.change_rules(allow=["*.b.test"], deny="no.b.test", remove="a.test")
    assert (policy.allow, policy.deny) == (["*.b.test"], ["no.b.test"]) and handle.network() == policy
    secret = handle.set_secret("KEY", "hush-hush", "c.b.test", header="X-Key")
    assert secret.hosts == ["c.b.test"] and secret.header.lower() == "x-key" and handle.secrets() == [secret]


def test_forks_a_new_name_and_coming_back(host, box):
    one, two = host.api.box(box).fork_many(["handle-1", "handle-2"], labels=["try"], expires="1h")
    assert two.info().labels == ["try"] and two.info().expires_at
    with pytest.raises(errors.NameTaken):
        one.rename("handle-2")
    assert one.name == "handle-1"
    one.rename("Handle-3")
    assert one.name == one.info().name == "handle-3"
    two.write("note", "kept")
    two.delete()
    host.wait_for_uploads()
    assert [each.name for each in two.recover().boxes] == ["handle-2"] and two.read("note") == b"kept"
    host.api.delete_many([one.name, two.name], purge=True)
