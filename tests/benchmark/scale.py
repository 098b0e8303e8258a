"""20,000 sleeping boxes against 10, and a box with 200 checkpoints against a new one."""

import json
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil

from box_client import local
from box_storage.archive.archive import owner_key
from tests.benchmark.figures import SETTLE, Figure, mebibytes, timed, within
from tests.benchmark.subject import TRUE
from tests.support.host import Host
from tests.support.sleepers import copy_sleeper

FEW, MANY = 10, 20_000
PAGE = 5
MOST_PER_BOX = 10 * 1024
CHECKPOINTS = 200
IDLE_WATCH = 60
READ_ALL = "cat /workspace/data* | tail -c 1 >/dev/null"


def figures(host, runs):
    yield from _checkpoints(host, runs)
    for name in ("long", "short"):
        host.api.delete(name, purge=True)
    few = Host(host.folder / "few", **host.s3.new_bucket()).start()
    try:
        yield from _sleepers({MANY: host, FEW: few}, runs)
    finally:
        few.lose()


def _checkpoints(host, runs):
    times = defaultdict(list)
    for name in ("long", "short"):
        host.create(name)
        for number in range(CHECKPOINTS):
            host.sh(name, f"head -c 1M /dev/urandom > /workspace/data{number}")
            if name == "long":
                host.api.checkpoint(name)
    for _ in range(runs):
        for name in ("long", "short"):
            host.api.sleep(name)
            host.wait_for_uploads()
            with timed(times[name, "wake"], SETTLE):
                host.sh(name, TRUE)
            host.sh(name, "echo 1 | sudo tee /proc/sys/vm/drop_caches")
            with timed(times[name, "read"]):
                host.sh(name, READ_ALL)
    for what, kind in ((f"Reading {CHECKPOINTS} MiB", "read"), ("Wake", "wake")):
        title = f"{what}, after {CHECKPOINTS} checkpoints"
        yield within(title, times["long", kind], times["short", kind], "one that has only slept", 1.2)


def _sleepers(hosts, runs):
    times = defaultdict(list)
    for count, host in hosts.items():
        _fill_with_sleepers(host, hosts[MANY].s3, count)
    for _ in range(runs):
        for count, host in hosts.items():
            host.stop()
            _time_start_up(host, times[count, "Start-up"])
    time.sleep(SETTLE)
    service = psutil.Process(hosts[MANY].process.pid)
    before = sum(service.cpu_times()[:2])
    time.sleep(IDLE_WATCH)
    share, vms = (sum(service.cpu_times()[:2]) - before) / IDLE_WATCH, len(hosts[MANY].vms())
    what = f"{MANY:,} sleeping boxes"
    yield Figure(
        what, f"{vms} VMs, {share:.2%} of a core", "", "", "none, and under 1%", not vms and share < 0.01
    )
    yield _memory(hosts, "The service's memory for each")
    for run in range(runs):
        for count, host in hosts.items():
            for number in range(10):
                with timed(times[count, "`info`"]):
                    host.api.info("real")
                # Among many, each is a page that nobody has asked for yet.
                after = _name((run * 10 + number) * 97 % (count - 2 - PAGE))
                with timed(times[count, f"A page of {PAGE} from the list"]):
                    assert len(host.api.boxes(after=after, limit=PAGE)) == PAGE
            with timed(times[count, "Wake"], SETTLE):
                host.sh("real", TRUE)
            host.api.sleep("real")
            host.wait_for_uploads()
    for call in ("Wake", "`info`", f"A page of {PAGE} from the list", "Start-up"):
        yield within(f"{call}, with them", times[MANY, call], times[FEW, call], f"{FEW} boxes", 1.2)
    for count, host in hosts.items():
        assert len(host.api.boxes()) == count
    yield _memory(hosts, "The same memory, once all have been listed")


def _time_start_up(host, samples):
    """Until a first call is answered. `Host.start` itself looks too seldom for that."""
    service_file = host.home / local.SERVICE_FILE
    with (
        httpx.Client(headers=host.http.headers, timeout=300, trust_env=False) as http,
        ThreadPoolExecutor() as pool,
    ):
        with timed(samples, SETTLE):
            starting = pool.submit(host.start)
            while not (service_file.exists() or starting.done()):
                time.sleep(0.005)
            http.get(f"{json.loads(service_file.read_text())['url']}/v1/boxes/real").raise_for_status()
        starting.result()


def _memory(hosts, what):
    many, few = (psutil.Process(hosts[count].process.pid).memory_info().rss for count in (MANY, FEW))
    each = (many - few) / (MANY - FEW)
    sides = f"{each / 1024:.1f} KiB, {mebibytes(many)} in all", f"{mebibytes(few)}, {FEW} boxes"
    return Figure(what, *sides, "", f"under {MOST_PER_BOX // 1024} KiB", each < MOST_PER_BOX)


def _fill_with_sleepers(host, s3, count):
    """All but two are copies of one. The bucket gets their owner records, which is all that is read of it."""
    original = host.create("original").id
    host.api.sleep("original")
    host.create("real")
    host.api.sleep("real")
    host.wait_for_uploads()
    host.stop()
    copies = copy_sleeper(host.home, "original", map(_name, range(count - 2)))
    bucket, _, prefix = host.env["BOX_BUCKET"].removeprefix("s3://").partition("/")
    owner = json.load(s3.client.get_object(Bucket=bucket, Key=f"{prefix}/{owner_key(original)}")["Body"])

    def store(name):
        body = json.dumps({**owner, "settings": {**owner["settings"], "name": name}})
        s3.client.put_object(Bucket=bucket, Key=f"{prefix}/{owner_key(copies[name])}", Body=body)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(store, copies))
    host.start()


def _name(number):
    return f"copy-{number:05}"
