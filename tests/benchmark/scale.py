"""1,000 sleeping boxes against 10, and a box with 200 checkpoints against a new one."""

import secrets
import subprocess
import time
from collections import defaultdict

import psutil

from tests.benchmark.figures import SETTLE, Figure, at_most, mebibytes, timed, within
from tests.benchmark.subject import TRUE
from tests.support.host import Host
from tests.support.waiting import until

FEW, MANY = 10, 1000
CHECKPOINTS = 200
IDLE_WATCH = 30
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
        _fill_with_sleepers(host, count)
    service = psutil.Process(hosts[MANY].process.pid)
    until(lambda: service.cpu_percent(2) < 10, "its start-up is over", 600)
    before = sum(service.cpu_times()[:2])
    time.sleep(IDLE_WATCH)
    share, vms = (sum(service.cpu_times()[:2]) - before) / IDLE_WATCH, len(hosts[MANY].vms())
    what, memory = f"{MANY:,} sleeping boxes", psutil.Process(hosts[FEW].process.pid).memory_info().rss
    yield Figure(
        what, f"{vms} VMs, {share:.2%} of a core", "", "", "none, and under 1%", not vms and share < 0.01
    )
    yield at_most(
        "The service's memory with them",
        service.memory_info().rss,
        f"{mebibytes(memory)}, {FEW} boxes",
        200e6,
    )
    for _ in range(runs):
        for count, host in hosts.items():
            for _ in range(10):
                with timed(times[count, "`info`"]):
                    host.api.info("real")
            with timed(times[count, "Wake"], SETTLE):
                host.sh("real", TRUE)
            host.api.sleep("real")
            host.wait_for_uploads()
    for call in ("Wake", "`info`"):
        yield within(f"{call} among them", times[MANY, call], times[FEW, call], f"{FEW} boxes", 1.2)


def _fill_with_sleepers(host, count):
    """All but one are copies of a box's row with links to its files, as real RAM files would take 100 GB."""
    original = host.create("original").id
    host.api.sleep("original")
    host.create("real")
    host.api.sleep("real")
    host.wait_for_uploads()
    host.stop()
    for number in range(count - 2):
        copy = secrets.token_hex(16)
        _copy_row(host, original, id=copy, name=f"copy-{number}", parent=None)
        for folder in ("volumes", "machines"):
            subprocess.run(["cp", "-al", original, copy], cwd=host.home / folder, check=True)
    host.start().api.verify()  # Returns once the bucket knows of them all.


def _copy_row(host, original, **changes):
    columns = [name for (name,) in host.catalog("select name from pragma_table_info('boxes')")]
    chosen = ", ".join("?" if name in changes else f'"{name}"' for name in columns)
    values = [changes[name] for name in columns if name in changes]
    host.catalog(f"insert into boxes select {chosen} from boxes where id = ?", *values, original)
