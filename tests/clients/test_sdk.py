import asyncio
import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import box_client
from box_client import AsyncBox, AsyncClient, Client, errors, types
from box_client.box import Settings
from tests.support.host import SMALL
from tests.support.loopback import only_loopback  # noqa: F401
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("only_loopback")


@pytest.fixture
def client(host):
    with Client(host.url, host.token) as client:
        yield client


def python(code, *prefix, env=None):
    done = subprocess.run([*prefix, sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_three_lines_find_the_service_and_run_a_command(host, shared):
    code = """from box_client import Client
box = Client().get_or_create("shared")
print(box.run("uname -n").stdout)"""
    assert python(code, env=host.env).strip() == "shared"


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("from box_client import *", "box_app box_cli box_hypervisor box_storage litestar websockets mcp"),
        ("import box_cli.commands, box_cli.boxes", "box_app httpx dotenv websockets asyncio mcp deepagents"),
        ("import box_app.daemon.serve", "mcp pydantic"),
    ],
)
def test_imports_stay_light(statement, unwanted):
    loaded = python(f"{statement}\nimport sys\nprint(*sys.modules)").split()
    assert "box_client" in loaded and not set(loaded) & set(unwanted.split())


@pytest.mark.heavy(seconds=10)
def test_each_client_has_its_own_types(tmp_path):
    (tmp_path / "use.py").write_text("""
from typing import assert_type
from box_client import AsyncBox, AsyncClient, AsyncProcess, Box, Client, Process, types

with Client() as client:
    box = assert_type(client.get_or_create("a", memory="1G"), Box)
    assert_type(box.fork("b").run("true"), types.ExecResult)
    assert_type(box.start("true"), Process)
    assert_type(next(box.stream("a")), bytes)
    box.run("true", cwd=1)  # type: ignore[arg-type]
    client.get_or_create("a", memroy="1G")  # type: ignore[call-arg]

async def main() -> None:
    async with AsyncClient() as client:
        box = assert_type(await client.get_or_create("a"), AsyncBox)
        assert_type(await client.attach("a", "1"), AsyncProcess)
        assert_type(await anext(box.stream("a")), bytes)
""")
    env = {**os.environ, "MYPYPATH": os.path.dirname(box_client.__path__[0])}
    env.pop("PYTHONPATH", None)
    argv = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--follow-imports=silent",
        "--no-site-packages",
        "use.py",
    ]
    done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_keyword_settings_are_those_of_the_api():
    assert set(Settings.__annotations__) == set(types.BoxSettings.__struct_fields__)


@pytest.mark.heavy(seconds=20)
async def test_racing_callers_get_one_box_with_a_history(host, client):
    async with AsyncClient(host.url, host.token) as awaited:
        boxes = await asyncio.gather(
            *(awaited.get_or_create("Raced", **SMALL) for _ in range(4)),
            asyncio.to_thread(client.get_or_create, "raced", **SMALL),
        )
        try:
            assert {box.name for box in boxes} == {"raced"}
            box = boxes[0]
            assert (await box.change(idle="2h")).idle_seconds == 7200
            assert client.get_or_create("raced", idle="1m").info().idle_seconds == 7200
            await box.write("note", "first")
            saved = await box.checkpoint("before")
            await box.write("note", "second")
            await box.restore(saved.id)
            assert boxes[-1].read("note") == b"first"
            assert "before" in [each.comment for each in await box.history()]
            assert (await box.sleep()).state == "asleep"
            copy = await box.fork("raced-copy")
            assert isinstance(copy, AsyncBox) and await copy.read("note") == b"first"
            await copy.delete(purge=True)
        finally:
            await boxes[0].delete(purge=True)


def test_run_takes_plain_arguments(client, shared):
    result = client.box(shared).run(
        'echo "$A $PWD $(whoami)"; cat >&2; exit 3', env={"A": "é"}, cwd="/tmp", user="root", stdin="in"
    )
    assert (result.stdout, result.stderr, result.exit_code) == ("é /tmp root\n", "in", 3)


def test_output_streams_while_a_command_runs(client, shared):
    with client.box(shared).start(
        "printf ready; read -r word; printf $word >&2; exit 5", stdin=True
    ) as process:
        assert next(process.output()) == (b"ready", False)
        assert process.write(b"go\n")
        assert list(process.output()) == [(b"go", True)]
        assert process.wait() == 5


@pytest.mark.heavy(seconds=10)
def test_much_can_be_written_while_it_is_read(client, shared):
    data = os.urandom(24 << 20)
    with client.box(shared).start(["cat"], stdin=True) as process, ThreadPoolExecutor() as threads:
        threads.submit(lambda: (process.write(data), process.close_stdin()))
        assert b"".join(output.data for output in process.output()) == data


async def test_leaving_a_process_hangs_it_up(host, shared):
    async with AsyncClient(host.url, host.token) as client:
        async with await client.box(shared).start("cat; echo $$; exec sleep 600", stdin=True) as process:
            await process.close_stdin()
            pid = int((await anext(process.output())).data)
            assert host.run(shared, ["kill", "-0", str(pid)]).exit_code == 0
        assert not await process.write(b"late")
    await asyncio.to_thread(
        until, lambda: host.run(shared, ["kill", "-0", str(pid)]).exit_code, "it has gone"
    )


async def test_files_stream_both_ways(host, client, shared):
    data, path = os.urandom(3 << 20), "/tmp/sdk a&b"

    async def pieces():
        yield data[:5]
        yield data[5:]

    client.box(shared).write(path, io.BytesIO(data), mode=0o600)
    assert client.stat(shared, path).mode == "600"
    read = list(client.box(shared).stream(path))
    assert len(read) > 1 and b"".join(read) == data
    async with AsyncClient(host.url, host.token) as awaited:
        box = awaited.box(shared)
        for content in (pieces(), io.BytesIO(data), [data]):
            await box.write(path, b"")
            await box.write(path, content)
            assert b"".join([piece async for piece in box.stream(path)]) == data
    host.sh(shared, ["rm", path])


def test_a_blocking_stream_outlives_the_event_loop_it_began_in(client, shared):
    async def begin():
        pieces = client.box(shared).stream("/bin/bash")
        return next(pieces), pieces

    first, rest = asyncio.run(begin())
    assert len(first + b"".join(rest)) == client.stat(shared, "/bin/bash").size


def test_a_session_is_attached_to_and_killed(client, shared):
    session = client.start_session(
        shared, types.StartSession(command="printf hello; exec sleep 600", tty=True)
    )
    with client.attach(shared, session.id) as process:
        assert process.is_terminal and next(process.output()).data == b"hello"
    assert {each.id: each.exit_code for each in client.sessions(shared)}[session.id] is None
    assert client.kill_session(shared, session.id).exit_code == 129


def test_wakes_and_login_links(client, shared):
    wake = client.add_wake(shared, types.AddWake(when="10h"))
    assert wake.id in [each.id for each in client.wakes(shared)]
    client.remove_wake(shared, wake.id)
    assert wake.id not in [each.id for each in client.wakes(shared)]
    assert client.login_link(shared).url.startswith(client.info(shared).url)


SHOUT = """
import socket
with socket.create_server(("127.0.0.1", 7411)) as listener:
    print("listening", flush=True)
    while connection := listener.accept()[0]:
        with connection, connection.makefile("rb") as incoming:
            connection.sendall(incoming.read().upper())
"""


async def test_a_service_is_reached_through_a_tunnel(host, client, shared):
    client.define_service(shared, "shout", types.DefineService(command=["python3", "-c", SHOUT]))
    try:
        assert any(b"listening" in piece for piece in client.service_logs(shared, "shout", follow=True))
        with client.box(shared).connect(7411) as tunnel:
            assert tunnel.write(b"hi")
            tunnel.write_eof()
            assert b"".join(iter(tunnel.read, b"")) == b"HI"
        async with (
            AsyncClient(host.url, host.token) as awaited,
            await awaited.connect(shared, 7411) as tunnel,
        ):
            await tunnel.write(b"x")
            await tunnel.write_eof()
            assert [await tunnel.read(), await tunnel.read()] == [b"X", b""]
        client.signal_service(shared, "shout", "CONT")
        assert not client.stop_service(shared, "shout").enabled
        with pytest.raises(errors.NotListening, match="7411"):
            client.connect(shared, 7411)
        assert client.start_service(shared, "shout").enabled
        first = until(lambda: client.service(shared, "shout").pid, "it runs")
        assert client.restart_service(shared, "shout").name == "shout"
        until(lambda: client.service(shared, "shout").pid not in (None, first), "it runs again")
    finally:
        client.remove_service(shared, "shout")
    assert "shout" not in [each.name for each in client.services(shared)]


async def test_errors_are_typed(host, client, shared):
    with pytest.raises(errors.NotFound, match="Did you mean shared"):
        client.box("shraed").start("true")
    with pytest.raises(errors.Forbidden, match="Permission denied"):
        client.box(shared).read("/etc/shadow")
    with pytest.raises(errors.Invalid, match="not a valid name"):
        client.get_or_create("no good")
    with pytest.raises(errors.Invalid, match="not a name"):
        client.box("\udcff").info()
    with pytest.raises(errors.Unauthorized, match="empty"):
        Client(host.url, "")
    async with AsyncClient(host.url, "wrong") as stranger:
        with pytest.raises(errors.Unauthorized):
            await stranger.boxes()
        with pytest.raises(errors.Unauthorized):
            await stranger.box(shared).start("true")


def test_a_token_goes_only_to_its_own_service(monkeypatch, tmp_path):
    for name, value in {"BOX_HOME": tmp_path, "BOX_URL": "http://127.0.0.1:1", "BOX_TOKEN": "t"}.items():
        monkeypatch.setenv(name, str(value))
    assert Client("http://127.0.0.1:1/").endpoint.token == "t"
    with pytest.raises(errors.Unauthorized, match="no token for"):
        Client("http://127.0.0.1:2")


DEAD_CONNECTION = """
import asyncio, socket, subprocess, threading
from box_client import AsyncClient, Client, errors, transport

def link(state):
    subprocess.run(["ip", "link", "set", "lo", state], check=True)

def vanish():
    accepted.append(listener.accept()[0])
    accepted[-1].recv(4096)
    accepted[-1].sendall(b"HTTP/1.1 200 OK\\r\\n")
    link("down")

transport.PROBES = dict.fromkeys(transport.PROBES, 1)
accepted, listener = [], socket.create_server(("", 7070))
url = "http://127.0.0.1:7070"
for call in (Client(url, "t").status, lambda: asyncio.run(AsyncClient(url, "t").status())):
    link("up")
    threading.Thread(target=vanish).start()
    try:
        call()
    except errors.Unreachable as error:
        print(error)
"""


def test_a_dead_connection_ends_the_call():
    assert python(DEAD_CONNECTION, "timeout", "120", "unshare", "-rn").count("broke off") == 2
