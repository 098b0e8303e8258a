"""`box export` and `box import`."""

import asyncio
import contextlib
import http.server
import io
import itertools
import json
import os
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from box_client import errors
from box_client.client import AsyncClient, Client
from box_client.types import AddWake, DefineService, NetworkPolicy, SetSecret
from box_hypervisor.network import neighbours
from tests.support import exports
from tests.support.small_disk import fill, small_disk
from tests.support.waiting import until


def exported(client, name, checkpoint=None):
    client.export(name, file := io.BytesIO(), checkpoint)
    return file.getvalue()


def traces(host):
    """All that an import could leave."""
    return [box.name for box in host.api.boxes()], sorted(os.listdir(host.home / "volumes"))


@pytest.fixture(scope="module")
def origin(own_host):
    own_host.create("origin")
    own_host.sh("origin", "echo old > notes; head -c 3M /dev/urandom > big; sha256sum big > sum")
    own_host.api.checkpoint("origin")
    own_host.sh("origin", "echo new > notes")
    own_host.api.sleep("origin")
    return "origin"


@pytest.fixture(scope="module")
def file(own_host, origin):
    return exported(own_host.api, origin)


def test_an_import_is_a_box_of_its_own_and_is_backed_up(own_host, origin, new_host, tmp_path):
    saved = own_host.json("export", f"{origin}@v1", "old.box", cwd=tmp_path)
    path = tmp_path / "old.box"
    assert saved == {"file": str(path), "size": path.stat().st_size}
    assert path.stat().st_mode & 0o777 == 0o600
    assert own_host.state(origin) == "asleep"
    assert [each.details for each in own_host.api.events(origin, kinds=["exported"], last=1)] == [
        {"checkpoint": "v1"}
    ]
    assert "origin" in own_host.cli("import", path, status=1).stderr

    other = new_host().start()
    made = other.json("import", path)
    assert (made["name"], made["state"]) == (origin, "running")
    assert made["id"] != own_host.api.info(origin).id
    assert [each.comment for each in other.api.history(origin)] == ["imported from origin@v1"]
    assert other.sh(origin, "cat /etc/machine-id") == made["id"]
    assert traces(other) == ([origin], [made["id"]])
    other.wait_for_uploads()
    other.lose()
    third = new_host().start()
    third.cli("recover", "--take-over")
    assert third.sh(origin, "sha256sum -c --quiet sum && cat notes") == "old"


def test_a_pipe_carries_the_present_and_the_async_client_does_too(own_host, origin, tmp_path):
    piped = own_host.cli("export", origin, "-", text=False).stdout
    own_host.cli("import", "-", "piped", "--memory", "768M", input=piped, text=False)
    assert own_host.api.info("piped").memory == 768 << 20
    own_host.sh("piped", "echo unflushed >> notes")

    async def copy():
        async with AsyncClient(own_host.url, own_host.token) as client:
            await client.export("piped", tmp_path / "file")
            await client.import_box(tmp_path / "file", "awaited")

    with ThreadPoolExecutor() as threads:
        threads.submit(lambda: asyncio.run(copy())).result()
    assert own_host.sh("awaited", "cat notes") == "new\nunflushed"
    for name in ("piped", "awaited"):
        own_host.api.delete(name, purge=True)


def test_settings_travel_but_no_secret_wake_public_url_or_private_rule(host, new_box):
    policy = NetworkPolicy(mode="list", allow=["site.test", "10.0.0.0/8"])
    box = new_box(
        env={"A": "b"},
        labels=["x=y"],
        public=True,
        http_port=81,
        after_wake="true",
        network=policy,
        idle="never",
        expires="1h",
    )
    host.api.define_service(box, "web", DefineService(command="sleep 999"))
    host.api.add_wake(box, AddWake(when="1h"))
    host.api.set_secret(box, "KEY", SetSecret(value="hush-hush", hosts=["site.test"]))
    file = exported(host.api, box)
    assert b"hush-hush" not in zstandard.ZstdDecompressor().decompressobj().decompress(file)
    wake = {"id": "1", "next_at": "2030-01-01T00:00:00Z", "cron": None, "timezone": "UTC", "command": None}
    assert host.api.import_box(file, "plain").network.allow == ["site.test"]
    host.api.delete("plain", purge=True)
    tie = {"rule": (to_box := f"{box}{neighbours.SUFFIX}:80"), "box_id": host.api.info(box).id}
    network = {"mode": "list", "allow": [*policy.allow, to_box], "neighbours": [tie]}
    file = exports.redescribed(file, public=True, public_ports=[81], wakes=[wake], network=network)
    made = host.api.import_box(file, "travelled")
    assert (made.env, made.labels, made.after_wake, made.idle_seconds) == ({"A": "b"}, ["x=y"], "true", None)
    assert (made.public, made.http_port, made.network.allow) == (False, 81, ["site.test"])
    assert f"10.0.0.0/8, {to_box}" in made.notice
    assert (made.public_ports, made.expires_at) == ([], None)
    assert (host.api.secrets("travelled"), host.api.wakes("travelled")) == ([], [])
    until(lambda: host.api.service("travelled", "web").status == "running", "its service runs")
    host.api.delete("travelled", purge=True)


def test_an_import_is_held_to_the_scope_quota_and_grant_of_its_token(own_host, file):
    host, before = own_host, traces(own_host)
    team = Client(host.url, host.api.create_token("team", boxes=["team-*"], max_disk="3G").token)
    with pytest.raises(errors.Forbidden):
        team.import_box(file)
    with pytest.raises(errors.Forbidden):
        exported(team, "origin")
    assert traces(host) == before
    team.import_box(file, "team-1")
    with pytest.raises(errors.OverQuota):
        team.import_box(file, "team-2")
    host.api.delete("team-1", purge=True)


BAD_SETTINGS = [
    ({"memory": -1}, "Memory must be"),
    ({"memory": 1 << 50}, "Memory must be"),
    ({"name": "8000-web"}, "URL of a port"),
    ({"cpus": 0}, "cpus"),
    ({"idle_seconds": -5}, "idle time"),
    ({"labels": [""]}, "labels"),
    ({"env": {"A=": "b"}}, "environment variable"),
    ({"user": "a\0"}, "user"),
    ({"before_sleep": "x" * 600_000}, "512 KiB"),
    ({"network": {"mode": "list", "allow": ["no such rule"]}}, "no such rule"),
    ({"services": [{"name": "a", "command": "x", "needs": ["a"]}]}, "need each other"),
    ({"services": [{"name": "a", "command": "x"}] * 2}, "same name"),
    ({"services": [{"name": "a", "command": []}]}, "empty"),
]


def test_a_refused_import_leaves_nothing(own_host, file):
    host, before = own_host, traces(own_host)
    flipped = bytearray(file)
    flipped[len(file) // 2] ^= 1
    qcow2 = host.folder / "backed.qcow2"
    backing = host.disk_of("origin", "v1")
    subprocess.run(
        ["qemu-img", "create", "-qf", "qcow2", "-ub", backing, "-F", "qcow2", qcow2, "2G"], check=True
    )
    image = exports.padded(qcow2.read_bytes())
    described = exports.description()
    huge = exports.disk(0, 4 << 40, realsize=4 << 40, size=(4 << 40) + 512)
    for bad, cause in [
        (file[: len(file) // 2], "cut short"),
        (bytes(flipped), "damaged"),
        (exports.redescribed(file, format=2), "Upgrade Box"),
        (exports.packed(exports.description(disk=8 << 40), exports.disk(realsize=8 << 40)), "A disk must be"),
        (exports.packed(exports.description(disk=4 << 40), huge), "too full"),
        # It is taken for raw bytes, so the box that it names as its backing file is not read.
        (exports.packed(described, exports.disk(0, len(image), data=image)), "file system|mounted"),
        *(
            (exports.packed(exports.description(**fields), exports.disk()), why)
            for fields, why in BAD_SETTINGS
        ),
    ]:
        with pytest.raises(errors.BoxError, match=cause):
            host.api.import_box(bad, None if cause == "URL of a port" else "refused")
        assert traces(host) == before


def test_a_refusal_is_heard_although_the_file_goes_on_for_ever(own_host, origin, file):
    with pytest.raises(errors.NameTaken):
        own_host.api.import_box(itertools.chain([file], itertools.repeat(bytes(1 << 20))))


@contextlib.contextmanager
def half_sent(host, file, name):
    """Gives the import, which breaks off as the block ends."""

    def pieces():
        yield file[: len(file) // 2]
        is_over.wait()
        raise InterruptedError

    is_over = threading.Event()
    with ThreadPoolExecutor() as threads:
        sending = threads.submit(host.api.import_box, pieces(), name)
        try:
            until(lambda: [*host.home.glob("volumes/fill*/*.qcow2")], "the disk is being written")
            yield
        finally:
            is_over.set()
        assert sending.exception()


def test_an_import_that_is_interrupted_leaves_nothing_even_if_the_service_dies(new_host, file):
    host = new_host().start()
    with half_sent(host, file, "late"):
        assert host.api.boxes() == []
        with pytest.raises(errors.NameTaken):
            host.create("late")
    until(lambda: traces(host) == ([], []), "the disk has gone")
    with half_sent(host, file, "late"):
        host.kill()
    assert traces(host.start()) == ([], [])
    with ThreadPoolExecutor() as threads, host.holding("load") as reached:
        sending = threads.submit(host.api.import_box, file, "late")
        reached()
        host.kill()
    assert sending.exception()
    assert traces(host.start()) == ([], [])
    host.api.import_box(file, "late")


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small file system needs root")
def test_an_import_stops_before_it_takes_the_last_of_the_hosts_disk(new_host):
    def pieces():
        compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj()
        yield compressor.compress(exports.description() + exports.disk(0, size, size=size + 512))
        yield compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        until(lambda: [*host.home.glob("volumes/fill*/*.qcow2")], "the disk is being written")
        fill(host, leaving=150 << 20)
        yield from map(compressor.compress, itertools.repeat(b"\1" * (1 << 20), size >> 20))
        yield compressor.flush()

    size = 128 << 20
    with small_disk(host := new_host(), "400M"):
        with pytest.raises(errors.DiskFull, match="too full for the 128"):
            host.start().api.import_box(pieces())
        assert traces(host) == ([], [])


def test_an_archived_box_is_exported_from_the_bucket_and_a_lost_block_fails_it(new_host, bucket, tmp_path):
    host = new_host(BOX_BUCKET=bucket).start()
    host.create("cold", disk="100G")
    host.api.checkpoint("cold", wait=True)
    before = set(bucket.glob("chunks/*/*"))
    host.sh("cold", "head -c 5M /dev/urandom > big; sha256sum big > sum")
    host.api.stop("cold")
    host.api.archive("cold")
    (desk := tmp_path / "desk").mkdir()
    host.cli("export", "cold", good := desk / "cold.box")
    assert host.state("cold") == "archived"
    subprocess.run(["tar", "--zstd", "-xf", good], cwd=tmp_path, check=True)
    disk = (tmp_path / "disk.raw").stat()
    assert disk.st_size == 100 << 30 and 5 << 20 < disk.st_blocks * 512 < 32 << 20
    assert json.loads((tmp_path / "box.json").read_text())["checkpoint"] == host.api.info("cold").checkpoint

    host.stop()  # Which empties its cache.
    whole = good.read_bytes()
    max(set(bucket.glob("chunks/*/*")) - before, key=lambda chunk: chunk.stat().st_size).unlink()
    host.start()
    assert "broke off" in host.cli("export", "cold", good, status=1).stderr
    assert (os.listdir(desk), good.read_bytes()) == (["cold.box"], whole)
    part = host.cli("export", "cold", "-", status=1, text=False).stdout
    assert b"cut short" in host.cli("import", "-", "part", input=part, text=False, status=2).stderr
    host.cli("import", good, "warm")
    host.sh("warm", "sha256sum -c sum")
    until(lambda: not [*host.home.glob("volumes/scratch*")], "the clones have gone")


def test_an_export_outlasts_its_box(host, box):
    host.api.write_file(box, "big", data := random.randbytes(24 << 20))
    with host.http.stream("GET", f"/v1/boxes/{box}/export") as answer:
        first = next(pieces := answer.iter_bytes())
        host.api.delete(box, purge=True)
        host.api.import_box(itertools.chain([first], pieces), "heir")
    assert b"".join(host.api.read_file("heir", "big")) == data
    host.api.delete("heir", purge=True)


def test_bad_places_for_the_file_are_named_and_a_named_pipe_is_written_to(own_host, origin, file, tmp_path):
    host = own_host
    assert "is a folder" in host.cli("export", origin, tmp_path, status=2).stderr
    assert "no folder" in host.cli("export", origin, tmp_path / "no/file", status=2).stderr
    assert "no checkpoint" in host.cli("export", f"{origin}@v9", tmp_path / "file", status=1).stderr
    assert "leave out --json" in host.cli("export", origin, "-", "--json", status=2).stderr
    assert "No such file" in host.cli("import", tmp_path / "file", status=1).stderr
    assert os.listdir(tmp_path) == []
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(pipe.read_bytes)
        host.cli("export", origin, pipe)
    assert reading.result() == file and pipe.is_fifo()


def test_a_box_cannot_get_round_its_network_policy_by_an_import(host, box, file):
    closed = host.api.set_network(box, NetworkPolicy(mode="list", allow=["site.test"]))
    host.api.create_token("importer", grant=box, boxes=["helper-*"])
    derived = Client(host.url, host.sh(box, "box token create for-imports"))
    assert derived.import_box(file, "helper-open").network == closed
    wider = exports.redescribed(file, network={"mode": "list", "allow": ["site.test", "other.test"]})
    made = derived.import_box(wider, "helper-wider")
    assert made.network == closed and "other.test" in made.notice
    for name in ("helper-open", "helper-wider"):
        host.api.delete(name, purge=True)
    host.api.revoke_token("importer")


def test_a_cut_that_a_proxy_passes_off_as_the_end_replaces_no_file(file, tmp_path):
    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + file[:1000])

    (good := tmp_path / "good.box").write_bytes(file)
    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as proxy, ThreadPoolExecutor() as threads:
        threads.submit(proxy.handle_request)
        with pytest.raises(errors.Unreachable, match="broke off"):
            Client(f"http://127.0.0.1:{proxy.server_port}", "token").export("origin", good)
    assert (os.listdir(tmp_path), good.read_bytes()) == (["good.box"], file)
