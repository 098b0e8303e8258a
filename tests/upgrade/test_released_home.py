"""A BOX_HOME that the release filled, under today's service. Each test has a box to itself."""

import hashlib
import subprocess
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest

from box_client import Client, errors
from box_client.types import AddWake, BoxSettings, DefineService, ExecStart, Fork, Recover, StartSession
from tests.support import small_image
from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.waiting import until
from tests.upgrade.release import REPOSITORY, SIZES, UpgradedHost, kept_in

pytestmark = pytest.mark.heavy(seconds=150)

SERVER = "echo started >> /workspace/starts; exec /.box/bin/busybox httpd -f -p 8000 -h /workspace"
AGENT = "cd /.box/usr/lib/python3*/box_guest && find . -name '*.py' -exec md5sum {} +"
OF_A_BOX = ("checkpoints", "services", "wakes", "network", "secrets")
AT_REST = ("asleep", "settled", "stopped", "archived", "rewound")


def agent_in(host, name):
    return {tuple(line.split()) for line in host.shell(name, AGENT).splitlines()}


def agent_of(source):
    agent = source / "images/box_guest"
    return {
        (hashlib.md5(path.read_bytes()).hexdigest(), f"./{path.relative_to(agent)}")
        for path in agent.rglob("*.py")
    }


def answers(host):
    routes = [f"boxes/{name}/{what}" for name in AT_REST for what in OF_A_BOX]
    found = {route: host.answer(route) for route in ("tokens", "keys", *routes)}
    found["images"] = [image for image in host.answer("images") if image["created_at"]]
    for name in AT_REST:
        info = host.answer(f"boxes/{name}")
        found[name] = info | {"url": None, "size_on_host": None}  # The port is new at each start.
    return found | {"host key": host.answer("status")["ssh_host_key"]}


@pytest.fixture(scope="module")
def old(tmp_path_factory, release, site):
    """What the release said, and the host that it said it on, upgraded since."""
    host = UpgradedHost(tmp_path_factory.mktemp("upgraded"), release, SSL_CERT_FILE=site.authorities)
    try:
        old = fill(host.start(), site)
        host.upgrade()
        old.answers_after = answers(host)
        yield old
    finally:
        host.close()


@pytest.fixture
def host(old):
    return old.host


def fill(host, site):
    host.import_small_image()
    names = ("running", "asleep", "settled", "stopped", "archived", "rewound", "deleted")
    for name in names:
        host.make(name, "--env=MODE=it's $HOME", "--label=team=a")
        host.shell(name, f"echo {name} > /workspace/file; {COUNTER}")
    agent = agent_in(host, "running")
    sessions = {}
    for name in ("running", "asleep"):
        host.cli("service", "add", name, "web", "--port=8000", "--", "sh", "-c", SERVER)
        script = "echo before; read -r word; echo after $word"
        sessions[name] = host.cli("exec", name, "--detach", "--tty", "--", "sh", "-c", script).stdout.strip()
        site.bind(host, name)

    host.cli("set", "settled", "--after-wake=echo hook >> /workspace/hooks")
    host.cli("wake-at", "settled", "0 9 29 2 1", "--timezone=Europe/Paris", "--", "true")
    host.cli("network", "set", "settled", "--allow=*.example.com:443", "--deny=no.example.com")
    host.cli("token", "create", "lead", "--grant=settled", "--boxes=stop*")
    host.cli("checkpoint", "rewound", "--memory", "-m", "with its processes")
    host.shell("rewound", f"echo later > /workspace/file; {NEXT_COUNT}")
    host.cli("checkpoint", "rewound")
    script = "echo built > /workspace/mark"
    host.cli("image", "build", "built", f"--image={small_image.NAME}", *SIZES, "--script=-", input=script)

    tokens = {
        name: host.json("token", "create", name, "--boxes=s*", "--role=use", "--expires=30d")["token"]
        for name in ("scoped", "revoked")
    }
    host.cli("token", "revoke", "revoked")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", host.folder / "key"], check=True)
    host.cli("key", "add", host.folder / "key.pub")

    for name in ("asleep", "settled", "rewound"):
        host.cli("sleep", name, "--force")
    host.cli("stop", "stopped")
    host.cli("archive", "archived")
    host.cli("delete", "deleted", "--yes")
    host.wait_for_uploads()
    (vm,) = host.vms()
    return SimpleNamespace(
        host=host,
        vm=vm,
        agent=agent,
        programs=[each.cmdline()[0] for each in family_of(host.process.pid) if each != vm],
        sessions=sessions,
        tokens=tokens,
        answers=answers(host),
        events=host.json("events", "settled"),
    )


def family_of(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children()]


def test_it_was_the_releases_code_that_made_the_state(old, release):
    assert old.agent == agent_of(release.source)
    assert len(old.programs) > 1, "the service has a helper"
    assert set(old.programs) == {str(release.python)}
    packages = [path.parent.name for path in release.source.glob("*/*/__init__.py")]
    where = "import sys; print(*(__import__(name).__file__ for name in sys.argv[1:]))"
    found = subprocess.check_output(
        [release.python, "-P", "-c", where, *packages], env=old.host.env, text=True
    )
    assert [Path(path).parents[2] for path in found.split()] == [release.source] * 7


def test_boxes_checkpoints_services_wakes_tokens_keys_and_images_read_as_they_did(old):
    assert kept_in(old.answers, old.answers_after) == old.answers


@pytest.mark.parametrize("name", ["running", "asleep"])
def test_a_box_keeps_its_processes_and_all_works_with_its_old_agent(old, host, site, name, tmp_path):
    assert host.state(name) == name
    assert name != "running" or host.vm_of(name) == old.vm
    assert host.sh(name, f'{NEXT_COUNT}; echo "$MODE"') == "1\nit's $HOME"
    assert agent_in(host, name) == old.agent
    assert host.sh(name, "cat", stdin="typed") == "typed"
    assert host.ssh(name, NEXT_COUNT).stdout == "2\n"
    assert name in host.sh(name, "box info")
    assert site.admits(host, name)

    with host.api.attach(name, old.sessions[name]) as session:
        session.write(b"all\n")
        said = b"".join(data for data, _ in session.output())
    assert (said.split(), session.exit_code) == ([b"before", b"all", b"after", b"all"], 0)
    with host.api.attach(name, host.api.start_session(name, StartSession(command="exit 3")).id) as session:
        assert session.wait() == 3
    with host.api.start(name, ExecStart(command="test -t 0", tty=True)) as terminal:
        assert terminal.wait() == 0

    host.api.write_file(name, "/workspace/new", b"\xff\0")
    assert b"".join(host.api.read_file(name, "/workspace/new")) == b"\xff\0"
    (tmp_path / "tree/inner").mkdir(parents=True)
    (tmp_path / "tree/inner/leaf").write_text("leaf")
    (tmp_path / "tree/inner").chmod(0o2575)
    (tmp_path / "tree/link").symlink_to("inner/leaf")
    host.cli("cp", tmp_path / "tree", f"{name}:/workspace")
    host.cli("cp", f"{name}:/workspace/tree", tmp_path / "back")
    assert (tmp_path / "back/inner").stat().st_mode & 0o7777 == 0o2575
    assert (tmp_path / "back/link").is_symlink()
    assert (tmp_path / "back/link").read_text() == "leaf"
    subprocess.run(["scp", *host.ssh_options(), f"{name}@127.0.0.1:/workspace/file", tmp_path], check=True)
    assert (tmp_path / "file").read_text() == f"{name}\n"

    def starts():
        headers = {"Host": httpx.URL(host.api.info(name).url).netloc.decode()}
        return host.http.get("/starts", headers=headers).text.split()

    assert starts() == ["started"]
    host.api.restart_service(name, "web")
    assert starts() == ["started"] * 2
    host.api.define_service(name, "other", DefineService(command="exec /.box/bin/busybox sleep 1d"))
    until(lambda: host.api.service(name, "other").status == "running", "a new service runs")
    host.api.change(name, BoxSettings(env={"MODE": "changed"}, disk="3G"))
    host.api.add_wake(name, AddWake(when="1s", command='echo "$MODE" > /workspace/woken'))
    until(lambda: host.run(name, "cat /workspace/woken").stdout == "changed\n", "a timed wake has run")

    saved = host.api.checkpoint(name, memory=True, wait=True)
    (twin,) = host.api.fork(name, Fork(names=[f"{name}-twin"], memory=True))
    assert host.sh(twin.name, f"hostname; {NEXT_COUNT}").split() == [twin.name, "3"]
    host.api.delete(twin.name, purge=True)
    host.sh(name, f"rm /workspace/file; {NEXT_COUNT}")
    host.api.restore(name, saved.id)
    host.api.sleep(name)
    assert host.sh(name, f"cat /workspace/file; {NEXT_COUNT}").split() == [name, "3"]

    host.api.restart(name)
    assert agent_in(host, name) == agent_of(REPOSITORY)
    assert starts() == ["started"] * 3
    host.api.stop(name)
    host.check_file_system(name)


def test_an_archived_box_comes_back_with_its_processes(host):
    assert host.sh("archived", f"cat /workspace/file; {NEXT_COUNT}").split() == ["archived", "1"]


def test_checkpoints_are_compared_read_and_restored_with_their_processes(host):
    changes = host.api.diff("rewound", "v1", "v2", "/workspace").changes
    assert [(each.path, each.change) for each in changes] == [("/workspace/file", "changed")]
    host.api.restore("rewound", "v1")
    assert host.sh("rewound", f"cat /workspace/file; {NEXT_COUNT}").split() == ["rewound", "1"]
    assert b"".join(host.api.read_file("rewound", "/workspace/file", checkpoint="v2")) == b"later\n"


def test_a_deleted_box_is_recovered_after_a_prune(host):
    host.cli("prune")
    assert not host.api.recover(Recover(name="deleted")).problems
    assert host.sh("deleted", "cat /workspace/file") == "deleted"
    assert host.json("verify", "--read-data")["damaged"] == []


def test_a_named_image_makes_a_box(host):
    assert host.sh(host.create("new", image="built").name, "cat /workspace/mark") == "built"


def test_tokens_keep_their_scope(old, host):
    with Client(host.url, old.tokens["scoped"]) as scoped:
        assert scoped.box("stopped").read("/workspace/file") == b"stopped\n"
        assert {box.name for box in scoped.boxes()} == {"settled", "stopped"}
        with pytest.raises(errors.Forbidden):
            scoped.delete("stopped")
    with Client(host.url, old.tokens["revoked"]) as revoked, pytest.raises(errors.Unauthorized):
        revoked.boxes()


def test_a_hook_and_a_grant_hold_and_the_trail_carries_on(old, host):
    until(lambda: host.run("settled", "cat /workspace/hooks").stdout == "hook\n", "the hook has run")
    assert "stopped" in host.sh("settled", "box list")
    events = host.json("events", "settled")
    assert {"created", "command", "policy", "slept"} <= {event["kind"] for event in old.events}
    assert kept_in(old.events, events[: len(old.events)]) == old.events
    assert "woke" in [event["kind"] for event in events[len(old.events) :]]


@pytest.mark.heavy(seconds=60)
def test_the_releases_debian_wakes_and_starts_under_todays_agent(new_host, release):
    host = new_host(release).start()
    host.cli("create", "dev", *SIZES, "--env=MODE=old")
    host.shell("dev", f"echo kept > /workspace/file; {COUNTER}")
    host.cli("sleep", "dev")
    assert host.upgrade().sh("dev", NEXT_COUNT) == "1"
    host.api.restart("dev")
    script = "id -un; sudo id -un; echo $MODE; cat /workspace/file; python -c 'print(6 * 7)'"
    assert host.sh("dev", ["bash", "-lc", script]).split() == ["agent", "root", "old", "kept", "42"]
