"""Fly's own SDKs, unmodified, with only their base URL changed."""

import asyncio
import contextlib
import io
import json
from pathlib import Path

import agents
import httpx
import pytest
from agents.sandbox import ExecTimeoutError
from sprites import SpriteConfig, SpritesClient, exceptions
from sprites.session import kill_session
from sprites.types import ListOptions, URLSettings
from sprites_openai_agents import SpritesSandboxClient, SpritesSandboxClientOptions
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.support.waiting import until

SMALL = {"ram_mb": 512, "cpus": 1, "storage_gb": 2}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    agents.set_tracing_disabled(True)


@pytest.fixture
def client(host):
    with SpritesClient(host.token, base_url=host.url) as client:
        yield client


@pytest.fixture
def sprite(client, shared):
    return client.sprite(shared)


@pytest.fixture
def folder(host, shared):
    yield (path := host.sh(shared, "mktemp -d"))
    host.sh(shared, ["sudo", "rm", "-rf", path])


def socket_to(host, path, **options):
    url = f"{host.url.replace('http', 'ws')}/v1/sprites/{path}"
    return connect(url, additional_headers={"Authorization": f"Bearer {host.token}"}, proxy=None, **options)


def output_of(sprite, *command, **options):
    return sprite.run(*command, capture_output=True, check=True, **options).stdout.decode().strip()


@pytest.mark.heavy(seconds=20)
def test_a_sprite_from_creation_to_destruction(host, client, shared):
    sprite = client.create_sprite("sprite-a", SpriteConfig(**SMALL, region="ord"), labels=["ci"])
    box = host.api.info("sprite-a")
    assert (sprite.status, sprite.id, sprite.url, sprite.labels) == ("running", box.id, box.url, ["ci"])
    assert (box.memory, box.cpus, box.disk, box.public) == (512 << 20, 1, 2 << 30, False)
    with pytest.raises(exceptions.SpriteError, match=r"409.*already a box named"):
        client.create_sprite("sprite-a", SpriteConfig(**SMALL))
    assert sprite.update(url_settings=URLSettings(auth="public")).labels == ["ci"]
    assert sprite.update(labels=["new"]).url_settings.auth == "public"
    assert host.api.info("sprite-a").public

    first = client.list_sprites(ListOptions(prefix="s", max_results=1))
    assert len(first.sprites) == 1 and first.has_more
    rest = client.list_sprites(ListOptions(prefix="s", continuation_token=first.next_continuation_token))
    names = [each.name for each in first.sprites + rest.sprites]
    assert names == [each.name for each in host.api.boxes() if each.name.startswith("s")]
    assert {shared, "sprite-a"} <= set(names) and not rest.has_more
    assert [each.name for each in client.list_all_sprites("sprite-")] == ["sprite-a"]

    note = sprite.filesystem("/workspace") / "note"
    note.write_text("before")
    assert [step.data for step in sprite.create_checkpoint("good")] == [
        "  ID: v1",
        "Checkpoint v1 created successfully",
    ]
    note.write_text("after")
    assert list(sprite.restore_checkpoint("v1"))[-1].type == "complete"
    assert note.read_text() == "before"
    assert [(each.id, each.comment) for each in sprite.list_checkpoints()][-1] == ("v1", "good")
    assert sprite.get_checkpoint("v1").create_time >= sprite.created_at
    with pytest.raises(exceptions.APIError) as refusal:
        sprite.restore_checkpoint("v99")
    assert refusal.value.status_code == 404

    sprite.run("touch", "/dev/shm/mark", check=True)
    sprite.upgrade()
    assert sprite.run("test", "-e", "/dev/shm/mark").returncode == 1
    for rest in ("sleep", "stop"):
        host.http.post(f"/v1/boxes/sprite-a/{rest}").raise_for_status()
        assert client.get_sprite("sprite-a").status == "warm"
        assert output_of(sprite, "cat", "/workspace/note") == "before"

    sprite.destroy()
    with pytest.raises(exceptions.NotFoundError):
        client.get_sprite("sprite-a")
    assert host.http.delete("/v1/boxes/sprite-a?purge=true").status_code == 204  # It was still recoverable.


@pytest.mark.parametrize("control_mode", [False, True])
def test_commands(host, shared, control_mode):
    with SpritesClient(host.token, base_url=host.url, control_mode=control_mode) as client:
        sprite = client.sprite(shared)
        script = 'echo "$A" "$PWD" "$1"; echo oops >&2; exit 3'
        done = sprite.run("sh", "-c", script, "sh", "$x &", env={"A": "b=c"}, cwd="/tmp", capture_output=True)
        assert (done.returncode, done.stdout, done.stderr) == (3, b"b=c /tmp $x &\n", b"oops\n")
        assert sprite.has_control_connection() == control_mode

        data = bytes(range(256)) * 2000
        assert sprite.command("cat", stdin=io.BytesIO(data)).output() == data
        assert output_of(sprite, "echo", "x" * 64_000) == "x" * 64_000
        terminal = sprite.run(
            "sh", "-c", "stty size; exit 7", tty=True, tty_rows=31, tty_cols=99, capture_output=True
        )
        assert (terminal.returncode, terminal.stdout) == (7, b"31 99\r\n")

        assert sprite.run("no-such-program").returncode == 127
        lost = sprite.run("true", cwd="/nowhere", capture_output=True)
        assert lost.returncode == 255 and b"/nowhere: No such file" in lost.stderr


def test_sessions_outlive_their_clients(host, shared, sprite):
    def begin(query):
        with socket_to(host, f"{shared}/exec?{query}") as socket:
            return json.loads(socket.recv())["session_id"]

    def listed():
        return {each.id: each for each in sprite.list_sessions()}

    kept = begin("cmd=sleep&cmd=1000&dir=/tmp&max_run_after_disconnect=0")
    brief = begin("cmd=sleep&cmd=1000&max_run_after_disconnect=0.5s")
    until(lambda: brief not in listed(), "the command that was left has ended")
    assert (listed()[kept].command, listed()[kept].workdir) == ("sleep 1000", "/tmp")
    assert [step.type for step in kill_session(sprite, kept)] == ["signal", "exited", "complete"]
    assert kept not in listed()
    with pytest.raises(exceptions.ExitError) as ended:
        sprite.attach_session(kept).run()
    assert ended.value.exit_code() == 143

    # The SDK sends its end of input unasked. Taken for Ctrl-D, that would make `read` give 1, not time out.
    script = "echo early; until [ -e /dev/shm/go ]; do sleep .1; done; read -t 1; echo $?"
    terminal = begin(httpx.QueryParams({"cmd": ["bash", "-c", script], "tty": "true"}))
    attached = sprite.attach_session(terminal)
    attached.stdout = output = Replay(lambda: host.sh(shared, "touch /dev/shm/go"))
    attached.run()
    host.sh(shared, "rm /dev/shm/go")
    assert output.getvalue().split() == [b"early", b"142"]

    other = begin("cmd=cat&tty=true")
    with socket_to(host, f"{shared}/exec?id={other}") as socket:
        assert json.loads(socket.recv())["tty"]
        host.http.post(f"/v1/sprites/{shared}/exec/{other}/kill?signal=INT&timeout=30s").raise_for_status()
        assert json.loads(socket.recv()) == {"type": "exit", "exit_code": 130}
        with pytest.raises(ConnectionClosed, match="4130"):
            socket.recv()


class Replay(io.BytesIO):
    def __init__(self, on_first_output):
        super().__init__()
        self._on_first_output = on_first_output

    def write(self, data):
        if not self.tell():
            self._on_first_output()
        return super().write(data)


def test_the_control_socket_outlasts_bad_and_abandoned_operations(host, shared):
    def start(op="exec", **args):
        socket.send("control:" + json.dumps({"type": "op.start", "op": op, "args": args}))

    def outcome():
        output = b""
        for message in socket:
            if isinstance(message, bytes):
                output += message
            elif message.startswith("control:"):
                return output, json.loads(message.removeprefix("control:"))["args"]

    with socket_to(host, f"{shared}/control") as socket:
        socket.send("control:{")
        assert "not valid" in outcome()[1]["error"]
        start("fs.read")
        assert "does not support the operation 'fs.read'" in outcome()[1]["error"]
        socket.send(b"\x04")
        start(cmd=["sleep", "1000"], max_run_after_disconnect="1ms")
        start(cmd=["echo", "next"])
        assert outcome() == (b"\x01next\n\x03\x00", {"exitCode": 0})
    until(lambda: not host.http.get(f"/v1/sprites/{shared}/exec").json()["sessions"], "the first has ended")


@pytest.mark.heavy(seconds=12)
def test_files(host, shared, sprite, folder):
    top = sprite.filesystem(folder).cwd
    odd = top / "a b" / "-ü $x.bin"
    odd.write_bytes(data := bytes(range(256)) * 10_000, mode=0o600)
    assert odd.read_bytes() == data
    assert (odd.stat().size, odd.stat().mode, odd.is_file()) == (len(data), "0600", True)
    (top / "empty").mkdir()
    (top / "a b").mkdir(exist_ok=True)
    assert (top / "empty").is_dir() and (top / "a b").is_dir() and not (top / "missing").exists()
    assert (top.listdir(), (top / "empty").listdir()) == (["a b", "empty"], [])

    host.sh(shared, ["ln", "-s", "/etc/passwd", f"{folder}/a b/link"])
    copied = (top / "a b").copy_to("copy").rename("moved")
    copied.chmod(0o750, recursive=True)
    assert (copied / odd.name).read_bytes() == data
    listing = host.http.get(
        f"/v1/sprites/{shared}/fs/list", params={"path": "moved", "workingDir": folder}
    ).json()
    assert [(each["name"], each["type"], each["mode"]) for each in listing["entries"]] == [
        (odd.name, "file", "0750"),
        ("link", "symlink", "0777"),
    ]
    found = host.http.get(
        f"/v1/sprites/{shared}/fs/list", params={"path": folder, "recursive": True, "pattern": "*.bin"}
    ).json()
    assert [each["path"] for each in found["entries"]] == [str(odd), str(copied / odd.name)]

    for error, attempt in [
        (exceptions.FileNotFoundError_, (top / "missing").read_bytes),
        (exceptions.FileNotFoundError_, (top / "missing").unlink),
        (exceptions.IsADirectoryError_, top.read_bytes),
        (exceptions.IsADirectoryError_, lambda: copied.copy_to("again", recursive=False)),
        (exceptions.NotADirectoryError_, (odd / "under").read_bytes),
        (exceptions.DirectoryNotEmptyError, copied.rmdir),
        (exceptions.PermissionError_, lambda: (top / "/etc/new").write_text("")),
        (exceptions.FilesystemError, lambda: odd.copy_to(odd)),
        (exceptions.FilesystemError, lambda: copied.copy_to(copied / "within")),
    ]:
        with pytest.raises(error):
            attempt()
    assert odd.read_bytes() == data

    def delete(**query):
        query = {"workingDir": folder, "recursive": True, **query}
        return host.http.delete(f"/v1/sprites/{shared}/fs/delete", params=query)

    host.sh(shared, "sudo mkdir -p roots/own", cwd=folder)
    assert delete(path="").json()["code"] == "EINVAL"
    assert delete(path="roots").json()["code"] == "EACCES"
    assert delete(path="roots", asRoot=True).status_code == 200
    copied.rmtree()
    (top / "empty").rmdir()
    assert top.listdir() == ["a b"]


@pytest.mark.heavy(seconds=15)
def test_services_and_the_proxy(host, shared, sprite, folder):
    def state():
        return sprite.get_service("web").state

    def logged():
        lines = host.http.get(f"/v1/sprites/{shared}/services/web/logs").iter_lines()
        return "".join(json.loads(line).get("data", "") for line in lines)

    host.sh(shared, "echo served > page", cwd=folder)
    script = 'echo "$WORD"; exec /.box/bin/busybox httpd -f -p 127.0.0.1:8123'
    try:
        events = list(
            sprite.create_service(
                "web", "sh", ["-c", script], http_port=8123, duration=0.1, env={"WORD": "up"}, dir=folder
            )
        )
        assert (events[0].type, events[-1].type) == ("started", "complete")
        until(lambda: state().status == "running", "it listens")
        (listed,) = sprite.list_services()
        assert (listed.cmd, listed.args, listed.http_port, listed.dir) == ("sh", ["-c", script], 8123, folder)
        with pytest.raises(exceptions.APIError, match="conflict"):
            sprite.create_service("second", "true", http_port=8124)

        with socket_to(host, f"{shared}/proxy") as socket:
            socket.send(json.dumps({"host": "localhost", "port": 8123}))
            assert json.loads(socket.recv()) == {"status": "connected", "target": "localhost:8123"}
            socket.send(b"GET /page HTTP/1.0\r\n\r\n")
            assert b"".join(socket).endswith(b"\r\n\r\nserved\n")

        sprite.signal_service("web", "KILL")
        until(lambda: state().restart_count == 1 and state().status == "running", "it has come back")
        assert logged().startswith("up\nbox: web was ended by signal 9")
        assert "stopped" in [each.type for each in sprite.stop_service("web")]
        assert state().status == "stopped"
        for attempt in (lambda: sprite.stop_service("web"), lambda: sprite.signal_service("web", "HUP")):
            with pytest.raises(exceptions.APIError, match="not running"):
                attempt()
        for target, cause in [('{"port": 8123}', "Nothing in shared is listening"), ("{}", "`port`")]:
            with socket_to(host, f"{shared}/proxy") as socket:
                socket.send(target)
                assert cause in json.loads(socket.recv())["message"]
        with host.http.stream("POST", f"/v1/sprites/{shared}/services/web/start?duration=5m") as answer:
            events = map(json.loads, answer.iter_lines())
            assert next(each["data"] for each in events if each["type"] == "stdout") == "up\n"
        assert list(sprite.start_service("web", 0.1))[-1].type == "complete"
    finally:
        with contextlib.suppress(exceptions.SpriteError):
            sprite.delete_service("web")
    assert sprite.list_services() == []


def test_errors(host, client, shared, sprite):
    with SpritesClient("wrong", base_url=host.url) as stranger, pytest.raises(exceptions.AuthenticationError):
        stranger.get_sprite(shared)
    with pytest.raises(exceptions.APIError, match="no box named 'absent'") as refusal:
        client.sprite("absent").run("true")
    assert (refusal.value.status_code, refusal.value.error_code) == (404, "not_found")
    with pytest.raises(exceptions.SpriteError, match=r"400.*not a valid name"):
        client.create_sprite("no_good", SpriteConfig(**SMALL))
    with pytest.raises(exceptions.SpriteError, match=r"400.*auth"):
        sprite.update_url_settings(URLSettings(auth="everyone"))

    for path, options, status, cause in [
        ("absent/control", {}, 404, "no box named"),
        ("absent/proxy", {}, 404, "no box named"),
        (f"{shared}/exec/absent", {}, 404, "no session"),
        (f"{shared}/exec?cmd=true&max_run_after_disconnect=soon", {}, 400, "not a duration"),
        (f"{shared}/control", {"user_agent_header": "sprites-go-sdk/1.0"}, 404, "Go SDK"),
        (f"{shared}/fs/watch", {}, 501, "does not support"),
    ]:
        with pytest.raises(InvalidStatus) as refusal:
            socket_to(host, path, **options)
        assert refusal.value.response.status_code == status
        assert cause in json.loads(refusal.value.response.body)["message"]
    for call in ("GET policy/resources", "GET check", "POST exec", "POST fs/chown"):
        method, path = call.split()
        answer = host.http.request(method, f"/v1/sprites/{shared}/{path}")
        assert (answer.status_code, answer.json()["error"]) == (501, "unsupported")
    assert "/v1/sprites" not in host.http.get("/schema/openapi.json").text


async def test_a_sandbox_of_the_openai_agents_sdk(host):
    client = SpritesSandboxClient(token=host.token, base_url=host.url)
    sandbox = await client.create(options=SpritesSandboxClientOptions(**SMALL))
    name = sandbox.state.sprite_name
    async with sandbox:
        await sandbox.write(Path("note"), io.BytesIO(b"hello"))
        done = await sandbox.exec("pwd; tr a-z A-Z < note | tee loud; exit 2")
        assert (done.exit_code, done.stdout) == (2, b"/workspace\nHELLO")
        assert (await sandbox.read(Path("loud"))).read() == b"HELLO"
        with pytest.raises(ExecTimeoutError):
            await sandbox.exec("sleep 1000", timeout=1)
        # Operations have no ids, so the SDK could take this one's end for that of the next.
        await asyncio.to_thread(until, lambda: host.run(name, "pgrep -fx 'sleep 1000'").exit_code, "it ends")
        done = await sandbox.exec("echo next")
        assert (done.exit_code, done.stdout) == (0, b"next\n")
    until(lambda: name not in [box.name for box in host.api.boxes()], "the sandbox has gone")
    host.api.delete(name, purge=True)
