"""Makes every call that the release's SDK has. Prints any that the SDK in use has besides."""

import asyncio
import sys
from pathlib import Path

import pytest

from box_client import AsyncClient, Client, errors, types
from box_client.routes import Routes

SIZES = {"memory": "512M", "cpus": 1, "disk": "2G"}
SERVER = "echo serving; exec /.box/bin/busybox httpd -f -p 8000 -h /workspace"


class Recorder:
    def __init__(self, client):
        self.client, self.called = client, set()

    def __getattr__(self, name):
        self.called.add(name)
        return getattr(self.client, name)


def output_of(process):
    with process:
        return b"".join(data for data, _ in process.output()), process.exit_code


def images(api, archive):
    assert api.import_image("imported", archive.read_bytes()).name == "imported"
    api.build_image("built", types.BuildImage(image="imported", script="echo made > /mark", **SIZES))
    api.remove_image("imported")
    assert "built" in [image.name for image in api.images()]
    with pytest.raises(errors.Invalid):
        api.pull_image("pulled", "no reference")


def commands_and_files(api):
    box = api.box("sdk")
    result = box.run("cat /mark -; echo $A $B >&2; exit 3", stdin="typed", env={"B": "2"})
    assert (result.stdout, result.stderr, result.exit_code) == ("made\ntyped", "1 2\n", 3)
    assert api.run(
        "sdk", types.ExecRequest(command=["/.box/bin/busybox", "sleep", "60"], timeout=1)
    ).timed_out
    process = api.start("sdk", types.ExecStart(command="cat"))
    process.write(b"\xff")
    process.close_stdin()
    assert output_of(process) == (b"\xff", 0)
    assert output_of(box.start("test -t 0", tty=True)) == (b"", 0)
    detached = box.run("echo detached", detach=True)
    assert output_of(api.attach("sdk", detached.session)) == (b"detached\n", 0)
    session = api.start_session("sdk", types.StartSession(tty=True))
    assert session.id in [each.id for each in api.sessions("sdk")]
    api.kill_session("sdk", session.id, types.KillSession(signal="KILL"))

    api.write_file("sdk", "/workspace/file", b"\xff\0", mode=0o640, user="root")
    assert int(api.stat("sdk", "/workspace/file").mode, 8) == 0o640
    api.write_folder("sdk", "/copy", b"".join(api.read_folder("sdk", "/workspace")))
    assert b"".join(api.read_file("sdk", "/copy/file")) == b"\xff\0"
    with pytest.raises(errors.NotFound):
        box.read("/absent")


def living(api):
    api.define_service("sdk", "web", types.DefineService(command=SERVER, http_port=8000))
    assert api.stop_service("sdk", "web").status == "stopped"
    assert api.start_service("sdk", "web").enabled
    assert api.restart_service("sdk", "web").name == api.service("sdk", "web").name == "web"
    with api.connect("sdk", 8000) as tunnel:
        tunnel.write(b"GET /file HTTP/1.0\r\n\r\n")
        assert b"".join(iter(tunnel.read, b"")).endswith(b"\r\n\xff\0")
    assert b"serving" in b"".join(api.service_logs("sdk", "web"))
    api.signal_service("sdk", "web", "CONT")
    api.remove_service("sdk", "web")
    assert api.services("sdk") == []
    wake = api.add_wake("sdk", types.AddWake(when="@yearly", command="true", timezone="Europe/Paris"))
    assert api.wakes("sdk") == [wake]
    api.remove_wake("sdk", wake.id)
    assert "/.box/login" in api.login_link("sdk").url


def containing(api, key):
    api.set_network("sdk", types.NetworkPolicy(mode="list", allow=["a.test"]))
    api.change_rules("sdk", types.ChangeRules(allow=["b.test"], remove=["a.test"]))
    assert (api.network("sdk").allow, api.refusals("sdk")) == (["b.test"], [])
    assert [api.set_secret("sdk", "KEY", types.SetSecret(value="v", hosts=["b.test"]))] == api.secrets("sdk")
    api.remove_secret("sdk", "KEY")
    assert {event.kind for event in api.events("sdk", kinds=["secret", "policy"], since="1h")} == {
        "secret",
        "policy",
    }
    token = api.create_token("reader", role="read", boxes=["sdk"], expires="1h", max_boxes=1).token
    assert "reader" in [each.name for each in api.tokens()]
    with Client(api.endpoint.url, token) as reader:
        with pytest.raises(errors.Forbidden):
            reader.stop("sdk")
        api.revoke_token("reader")
        with pytest.raises(errors.Unauthorized):
            reader.boxes()
    (added,) = api.add_keys(key.read_text())
    assert api.keys().count(added) == 1
    api.remove_key(added.fingerprint)


def history(api):
    box = api.box("sdk")
    assert api.checkpoint("sdk", "first", memory=True, wait=True).durable
    box.write("/workspace/file", "changed")
    assert [each.path for each in api.diff("sdk", "v1", path="/workspace").changes] == ["/workspace/file"]
    undo = api.restore("sdk", "v1", disk_only=True).undo
    assert box.read("/workspace/file") == b"\xff\0"
    api.forget("sdk", box.checkpoint().id)
    assert {"v1", "v2", undo} & {each.id for each in api.history("sdk")} == {"v1", undo}
    assert [each.name for each in api.fork("sdk", types.Fork(names=["twin"]))] == ["twin"]
    api.delete("twin", purge=True)


def states(api):
    assert api.change("sdk", types.BoxSettings(idle="never", labels=["a"])).labels == ["a"]
    assert api.hold("sdk", 0).name == "sdk"
    steps = (api.sleep, api.wake, api.restart, api.stop, api.archive)
    assert [step("sdk").state for step in steps] == ["asleep", "running", "running", "stopped", "archived"]
    assert "created" in [event.kind for event in api.events("sdk")]
    assert [each.name for each in api.recover(types.Recover(name="sdk", copy_as="drill")).boxes] == ["drill"]
    assert {"sdk", "drill"} <= {each.name for each in api.boxes()} & {each.name for each in api.usage()}
    assert api.verify(read_data=True).damaged == []
    assert api.prune().size >= 0


async def asynchronously():
    async with AsyncClient() as client:
        box = await client.get_or_create("sdk")
        async with await box.start("echo streamed") as process:
            assert [output.data async for output in process.output()] == [b"streamed\n"]
        assert (await box.run("echo plain")).stdout == "plain\n"


def main(archive, key):
    api = Recorder(Client())
    assert api.status().ssh_port and api.console_code().code and api.progress() == []
    images(api, archive)
    request = types.CreateBox(name="sdk", image="built", env={"A": "1"}, **SIZES)
    assert api.create(request).id == api.info("sdk").id
    with pytest.raises(errors.NameTaken):
        api.create(request)
    commands_and_files(api)
    asyncio.run(asynchronously())
    living(api)
    containing(api, key)
    history(api)
    states(api)
    missed = {name for name in vars(Routes) if not name.startswith("_")} - api.called
    print(*missed, end="")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
