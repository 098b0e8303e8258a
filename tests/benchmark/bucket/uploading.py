"""What uploads make of the link, and what continuous upload costs a busy box and an idle one."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

import psutil

from tests.benchmark.bucket.rig import MIB, NO_SYNC, create, write_data
from tests.benchmark.bucket.rows import by_method, share_of_link, untargeted
from tests.benchmark.figures import SETTLE, Figure, timed
from tests.benchmark.subject import TRUE

NAME = "subject"
NEW_DATA = 512
# The shortest still holds an upload, at the default interval.
WATCH, SHORTEST_WATCH = 60, 25
LEAST_RATIO, MOST_BEHIND = 0.9, 30
LOOK_EVERY = 0.25
COMMIT = """
import os, sqlite3, sys, time
database = sqlite3.connect("database", isolation_level=None)
database.execute("pragma synchronous = full")
database.execute("create table if not exists entries (id integer primary key, body blob)")
commits, began = 0, time.monotonic()
while (seconds := time.monotonic() - began) < int(sys.argv[1]):
    database.execute("insert into entries (body) values (?)", (os.urandom(200),))
    commits += 1
print(commits / seconds)
"""


def new_data(rig):
    size = rig.scaled(NEW_DATA, least=64)
    # Continuous upload would send some of it before the timing begins.
    with rig.far_host(rig.new_bucket(), **NO_SYNC) as host:
        _create_durable(host, size)
        write_data(host, NAME, size)
        before = host.link.traffic()
        with timed(seconds := [], SETTLE):
            host.api.checkpoint(NAME, wait=True)
        assert (host.link.traffic() - before).up >= size * MIB, "some of it did not cross the link"
    yield share_of_link("Uploading new data, until it is durable", size * MIB, seconds[0])


def database(rig):
    """Both boxes run at once, since the machine's speed drifts by more than uploads cost."""
    watch = rig.scaled(WATCH * max(rig.runs // 2, 1), SHORTEST_WATCH)
    with rig.far_host(rig.new_bucket()) as first, rig.far_host(rig.new_bucket(), **NO_SYNC) as second:
        for host in (first, second):
            _create_durable(host)
        time.sleep(SETTLE)
        with ThreadPoolExecutor(2) as pool:
            synced, plain = pool.map(_commit, (first, second), (watch, watch))
    assert synced.requests["PUT"] and synced.behind, "continuous upload did nothing"
    ratio = synced.rate / plain.rate
    sides = f"{synced.rate:,.0f} a second", f"{plain.rate:,.0f} a second, without"
    what = "SQLite's commits, with continuous upload"
    yield Figure(what, *sides, f"{ratio:.2f}x", f"at least {LEAST_RATIO:g}x", ratio >= LEAST_RATIO)
    behind = max(synced.behind)
    what = "The bucket is behind meanwhile, at most"
    yield Figure(what, f"{behind:.1f} s", "", "", f"under {MOST_BEHIND} s", behind < MOST_BEHIND)
    ours, theirs = (f"{each.cpu_seconds / watch:.1%} of a core" for each in (synced, plain))
    yield untargeted("The service's CPU meanwhile", ours, f"{theirs}, without")
    ours, theirs = (by_method(each.requests, watch / 60) for each in (synced, plain))
    yield untargeted("Requests in a minute meanwhile", ours, f"{theirs}, without")


def idle(rig):
    with rig.far_host(rig.new_bucket()) as host:
        _create_durable(host)
        time.sleep(watch := rig.scaled(WATCH, SHORTEST_WATCH))  # Its audit trail follows the checkpoint.
        before = host.link.traffic()
        time.sleep(watch)
        requests = (host.link.traffic() - before).requests
        assert host.state(NAME) == "running"
    yield untargeted("Requests in a minute, with one idle running box", by_method(requests, watch / 60))


@dataclass
class _Run:
    rate: float
    behind: list
    cpu_seconds: float
    requests: Counter


def _commit(host, watch):
    """Both sides are asked how far behind they are, so that the asking costs them the same."""
    service, behind = psutil.Process(host.process.pid), []
    traffic, cpu_seconds = host.link.traffic(), sum(service.cpu_times()[:4])
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(host.sh, NAME, ["python3", "-c", COMMIT, str(watch)])
        while not wait([running], LOOK_EVERY).done:
            if (seconds := host.api.info(NAME).behind_seconds) is not None:
                behind.append(seconds)
    cpu_seconds = sum(service.cpu_times()[:4]) - cpu_seconds
    return _Run(float(running.result()), behind, cpu_seconds, (host.link.traffic() - traffic).requests)


def _create_durable(host, room_for=0):
    create(host, NAME, room_for)
    host.sh(NAME, TRUE)
    host.api.checkpoint(NAME, wait=True)
    host.wait_for_uploads()
