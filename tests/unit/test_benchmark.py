"""How the benchmark runs its parts. Nothing here must be quick."""

import contextlib
import http.server
import os
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest

from tests.benchmark import peer, running, service
from tests.benchmark.bucket import room
from tests.benchmark.figures import Figure
from tests.benchmark.needs import Needs
from tests.support.host import Host
from tests.support.slow_link import SlowLink

REPOSITORY = Path(__file__).parents[2]
LITTLE = Needs(disk=0, memory=0, minutes=1)


def row(what, is_met=True):
    return Figure(what, "1 ms", "2 ms", "2x", "some", is_met)


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Runs the benchmark with the parts that it is given, each a function or that and its needs."""

    def run(folder=tmp_path, **parts):
        pairs = {name: part if isinstance(part, tuple) else (part, LITTLE) for name, part in parts.items()}
        table = {name: (SimpleNamespace(figures=figures), needs) for name, (figures, needs) in pairs.items()}
        monkeypatch.setattr(running, "PARTS", table)
        return running.main(["--folder", str(folder)]), *capsys.readouterr()

    return run


def test_a_part_that_fails_loses_no_row_and_leaves_no_process(run, tmp_path):
    left = []

    def broken(host, runs):
        yield row("before")
        left.extend([subprocess.Popen(["sleep", "600"]), host.process])
        raise OSError("the cause")

    status, out, _ = run(broken=broken, sound=lambda host, runs: [row("after", is_met=False)])
    assert status == running.FAILED
    assert out.splitlines()[-3:] == [
        "| before | 1 ms | 2 ms | 2x | some |",
        "| The part `broken` | OSError: the cause |  |  | FAILED |",
        "| after | 1 ms | 2 ms | 2x | some: MISSED |",
    ]
    assert not any(psutil.pid_exists(process.pid) for process in left)
    assert {path.name for path in tmp_path.glob("box-benchmark-*/*")} <= {"cache"}


@pytest.mark.parametrize("buckets", [service.MinioBuckets, service.FolderBuckets])
def test_the_settings_of_an_installed_service_are_not_used(run, tmp_path, monkeypatch, buckets):
    theirs = {name: str(tmp_path / "theirs") for name in ("BOX_HOME", "BOX_CACHE", "BOX_BUCKET")}
    for name, value in (theirs | {"BOX_LISTEN": "127.0.0.1:7070"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(service, "BUCKETS", buckets)
    monkeypatch.setattr("tests.support.host.CACHE", tmp_path / "theirs")

    def part(host, runs):
        for env in (host.env, Host(host.folder / "second", **host.s3.new_bucket()).env):
            assert not any("theirs" in env[name] for name in theirs)
        assert not host.api.status().url.endswith(":7070")
        host.api.verify()
        assert host.s3.size(host.env["BOX_BUCKET"]) > 0
        yield row("done")

    status, out, error = run(part=part)
    assert (status, "| done |" in out) == (0, True), error
    assert not (tmp_path / "theirs").exists()


@pytest.mark.parametrize(
    ("needs", "said"),
    [
        (Needs(1 << 30, 0, 1), "GiB free in"),
        (Needs(0, 1 << 30, 1), "GiB of available memory"),
        (Needs(0, 0, 1, programs=("absent",)), "the program absent"),
    ],
)
def test_what_is_lacking_is_named_before_anything_starts(run, tmp_path, needs, said):
    status, out, error = run(modest=lambda host, runs: [row("ran")], greedy=(None, needs))
    assert status == running.LACKING
    assert "It needs" in out and "ran" not in out.split()
    assert "`greedy` needs" in error and said in error and "--only modest" in error
    assert not list(tmp_path.iterdir())


def test_a_folder_that_is_missing_in_ram_or_a_link_is_refused(run, tmp_path):
    (tmp_path / f"box-benchmark-{os.geteuid()}").symlink_to(tmp_path)
    for folder, said in (
        (tmp_path / "missing", "not a folder that you may write to"),
        ("/dev/shm", "is in RAM"),
        (tmp_path, "not a folder of yours"),
    ):
        status, _, error = run(folder, part=None)
        assert status == running.LACKING and said in error


def test_a_peer_has_a_network_of_its_own_and_its_failure_is_quoted(tmp_path):
    stand_in = "read step; stat -Lc %i /proc/self/ns/net; read step; echo it broke >&2"
    with contextlib.closing(peer.Peer("other", script(tmp_path / "python", stand_in), tmp_path)) as other:
        assert other.do("prepare") != os.stat("/proc/self/ns/net").st_ino
        with pytest.raises(peer.PeerFailed, match="other failed to create: it broke"):
            other.do("create")


def test_the_benchmark_installs_none_of_the_test_tools(tmp_path):
    script(tmp_path / "deploy/install", 'echo install "$@" >> calls')
    script(tmp_path / "deploy/packages.sh", 'install_packages() { echo "$@" >> calls; }')
    script(tmp_path / ".venv/bin/python", 'echo python "$@" in "$CALLED_IN" >> calls')
    (tmp_path / "tests").mkdir()
    shutil.copy(REPOSITORY / "tests/run", tmp_path / "tests")
    subprocess.run(["./run", "--benchmark", "--folder", "."], cwd=tmp_path / "tests", check=True)
    calls = [line for line in (tmp_path / "calls").read_text().splitlines() if line != "restic"]
    assert calls == ["install", f"python -m tests.benchmark --folder . in {tmp_path}/tests"]


def test_the_part_bucket_is_given_its_options_and_left_out_without_minio(monkeypatch, tmp_path):
    given = []
    part = SimpleNamespace(figures=lambda host, runs, **options: given.append(options) or [])
    monkeypatch.setattr(running, "PARTS", {"bucket": (part, LITTLE), "other": (part, LITTLE)})
    for minio in ("minio", None):
        monkeypatch.setattr(running, "MINIO", minio)
        assert (
            running.main(["--folder", str(tmp_path), "--bucket-steps", "fill", "--bucket-scale", ".5"]) == 0
        )
    assert given == [{"steps": ["fill"], "scale": 0.5}, {}, {}]


def test_room_counts_each_file_once_and_no_holes(tmp_path):
    for folder in ("volumes", "objects"):
        (tmp_path / folder).mkdir()
    with (tmp_path / "volumes/layer").open("wb") as file:
        file.write(os.urandom(1 << 20))
        file.truncate(1 << 30)
    os.link(tmp_path / "volumes/layer", tmp_path / "objects/link")
    assert 1 << 20 <= room.room_used(tmp_path) < 2 << 20


class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    do_GET = do_PUT


@contextlib.contextmanager
def link_to_echo(round_trip, rate):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            with (
                contextlib.closing(SlowLink(url, round_trip, rate)) as link,
                httpx.Client(base_url=link.url, trust_env=False, timeout=60) as client,
            ):
                yield link, client
        finally:
            server.shutdown()


def test_the_slow_link_delays_and_counts_requests_but_not_their_bodies():
    body = b"GET / HTTP/1.1\r\n\r\n" * 10_000
    with link_to_echo(round_trip=0.2, rate=1e9) as (link, client):
        assert client.put("/", content=body).content == body
        assert client.get("/").elapsed.total_seconds() > 0.19
        traffic = link.traffic()
    assert traffic.requests == {"PUT": 1, "GET": 1}
    assert all(len(body) < size < len(body) + 1000 for size in (traffic.up, traffic.down))


def test_the_connections_of_the_slow_link_share_its_rate():
    bodies = [os.urandom(250_000) for _ in range(8)]
    with link_to_echo(round_trip=0, rate=2e6) as (_, client), ThreadPoolExecutor(len(bodies)) as pool:
        began = time.monotonic()
        assert list(pool.map(lambda body: client.put("/", content=body).content, bodies)) == bodies
        assert time.monotonic() - began > 1
