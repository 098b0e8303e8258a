"""What uploads make of the link, and what continuous upload costs a busy box and an idle one."""

import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field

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
    watch, synced, plain = rig.scaled(WATCH, SHORTEST_WATCH), _Samples(), _Samples()
    with rig.far_host(rig.new_bucket()) as first, rig.far_host(rig.new_bucket(), **NO_SYNC) as second:
        sides = [(first, synced), (second, plain)]
        for host, _ in sides:
            _create_durable(host)
        for _ in range(max(rig.runs // 4, 1)):
            for host, samples in sides:
                _commit(host, watch, samples)
            sides.reverse()
    assert synced.requests["PUT"] and synced.behind, "continuous upload did nothing"
    ours, theirs = statistics.median(synced.rates), statistics.median(plain.rates)
    yield Figure(
        "SQLite's commits, with continuous upload",
        f"{ours:,.0f} a second",
        f"{theirs:,.0f} a second, without",
        f"{ours / theirs:.2f}x",
        f"at least {LEAST_RATIO:g}x",
        ours / theirs >= LEAST_RATIO,
    )
    behind = max(synced.behind)
    what = "The bucket is behind meanwhile, at most"
    yield Figure(what, f"{behind:.1f} s", "", "", f"under {MOST_BEHIND} s", behind < MOST_BEHIND)
    ours, theirs = (by_method(each.requests, sum(each.seconds) / 60) for each in (synced, plain))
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
class _Samples:
    rates: list = field(default_factory=list)
    seconds: list = field(default_factory=list)
    behind: list = field(default_factory=list)
    requests: Counter = field(default_factory=Counter)


def _commit(host, watch, samples):
    """Both sides are asked how far behind they are, so that the asking costs them the same."""
    with ThreadPoolExecutor(1) as pool, timed(samples.seconds, SETTLE):
        before = host.link.traffic()
        running = pool.submit(host.sh, NAME, ["python3", "-c", COMMIT, str(watch)])
        while not wait([running], LOOK_EVERY).done:
            if (behind := host.api.info(NAME).behind_seconds) is not None:
                samples.behind.append(behind)
        samples.requests += (host.link.traffic() - before).requests
    samples.rates.append(float(running.result()))
    _make_durable(host)  # Or its last upload would fall in the other side's run.


def _create_durable(host, room_for=0):
    create(host, NAME, room_for)
    host.sh(NAME, TRUE)
    _make_durable(host)


def _make_durable(host):
    host.api.checkpoint(NAME, wait=True)
    host.wait_for_uploads()
