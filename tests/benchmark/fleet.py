"""A command through another host, the pause of a move, the time to a failover, and a large directory."""

import asyncio
import contextlib
import random
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from box_client.errors import BoxError
from box_client.types import ExecStart
from tests.benchmark import simulated_hosts
from tests.benchmark.bucket.rig import wait_until_filled, write_data
from tests.benchmark.figures import SETTLE, Figure, milliseconds, timed, within
from tests.benchmark.subject import TRUE
from tests.support.fleet import Fleet, client, wait_for_states
from tests.support.host import Host
from tests.support.postgres import Postgres
from tests.support.waiting import until

DISK_IN_USE, RAM_IN_USE = 5 * 1024, 1024  # MiB
LONGEST_FAILOVER = 60
FEW, MANY, SIMULATED_HOSTS = 100, 100_000, 200
PAGE = 50
STEPS = ("command", "move", "failover", "directory")


def figures(host, runs, steps=STEPS):
    def new_fleet(name):
        fleet = Fleet(host.folder / name, Host, postgres, host.s3, BOX_FLEET_LEASE="")
        return contextlib.closing(_quiet(fleet))

    host.create("first")  # It has the images built.
    host.stop()
    host.lose()
    with contextlib.closing(Postgres()) as postgres:
        postgres.start()
        for step, measure in (("command", _command), ("move", _move), ("failover", _failover)):
            if step in steps:
                with new_fleet(step) as fleet:
                    yield from measure(*fleet.start("a", "b"), runs)
        if "directory" in steps:
            with new_fleet("few") as few, new_fleet("many") as many:
                yield from _directory({FEW: few, MANY: many}, runs)


def _quiet(fleet):
    """Closing a host prints its log."""

    def close(usual=fleet.close):
        with contextlib.redirect_stdout(None):
            usual()

    fleet.close = close
    return fleet


def _command(a, b, runs):
    times = defaultdict(list)
    a.create("subject", host="a")
    a.api.checkpoint("subject", wait=True)
    logins = {host: host.ssh_argv("subject", "true") for host in (a, b)}
    time.sleep(SETTLE)
    for number in range(runs * 20):
        for host in (a, b) if number % 2 else (b, a):
            with timed(times["api", host]):
                host.sh("subject", TRUE)
            if number < runs * 4:
                with timed(times["ssh", host]):
                    subprocess.run(logins[host], stdin=subprocess.DEVNULL, check=True)
    for what, way in (("`exec true` by the API", "api"), ("`ssh NAME true`", "ssh")):
        yield within(f"{what}, through another host", times[way, b], times[way, a], "through its own", 1.2)
    for number in range(runs):
        token = b.api.create_token(f"brief-{number}").token
        with client(a, token) as api, api.start("subject", ExecStart(command="sleep 999")) as command:
            time.sleep(random.uniform(0.5, 1))  # Anywhere between two polls.
            with timed(times["revoked"]), contextlib.suppress(BoxError):
                b.api.revoke_token(f"brief-{number}")
                command.wait()
    slowest = max(times["revoked"])
    what = "From a revocation to the end of a connection on another host"
    yield Figure(what, milliseconds(times["revoked"]), "", "", "at most 2 s", slowest <= 2)


def _move(a, b, runs):
    longest, both = defaultdict(list), defaultdict(list)
    for name in ("empty", "full"):
        a.create(name, host="a", memory="4G", disk="8G")
    write_data(a, "full", DISK_IN_USE)
    for _ in range(max(runs // 3, 1)):
        write_data(a, "full", RAM_IN_USE, "/dev/shm/data")  # Anew, so that none of it is stored already.
        for name in ("empty", "full"):
            a.wait_for_uploads(3600)
            time.sleep(SETTLE)
            waits = _waits_during_a_move(a, name, "b" if a.api.info(name).host == "a" else "a")
            longest[name].append(waits[-1])
            both[name].append(sum(waits[-2:]))
            wait_until_filled(a, name)
            b.wait_for_uploads(3600)
        assert a.sh("full", "stat -c %s /dev/shm/data") == str(RAM_IN_USE << 20), "its RAM did not move"
    what = "Pause in moving a box with 5 GiB of disk and 1 GiB of RAM in use"
    yield within(what, longest["full"], longest["empty"], "an empty one", 2)
    yield within("The same, with the next longest wait", both["full"], both["empty"], "an empty one", 2)


def _waits_during_a_move(host, name, to):
    """How long each of an unbroken series of commands took, shortest first."""

    def keep_calling():
        while not has_moved.is_set():
            with timed(waits):
                host.sh(name, TRUE)
            has_moved.wait(0.02)

    waits, has_moved = [], threading.Event()
    with ThreadPoolExecutor() as threads:
        calling = threads.submit(keep_calling)
        try:
            assert host.api.move(name, to).host == to
            time.sleep(1)
        finally:
            has_moved.set()
        calling.result()
    return sorted(waits)


def _failover(a, b, runs):
    times = []
    a.create("subject", host="a", idle="never")
    for _ in range(max(runs // 3, 1)):
        dying, living = (a, b) if a.api.info("subject").host == "a" else (b, a)
        dying.api.checkpoint("subject", wait=True)
        time.sleep(random.uniform(0, 3))  # Anywhere between two renewals.
        with timed(times):
            dying.lose()
            living.sh("subject", TRUE)
        dying.start()
        wait_for_states(living, a="up", b="up")
        until(lambda dying=dying: not dying.catalog("SELECT 1 FROM boxes"), "it has cleared the box away")
    seconds = ", ".join(f"{each:.1f}" for each in sorted(times))
    what = "From a host's death to its box answering elsewhere"
    yield Figure(
        what, f"{seconds} s", "", "", f"at most {LONGEST_FAILOVER} s", max(times) <= LONGEST_FAILOVER
    )


def _directory(fleets, runs):
    times, hosts = defaultdict(list), {count: fleet.start("a")[0] for count, fleet in fleets.items()}
    with contextlib.ExitStack() as stack:
        simulations = {}
        for count, host in hosts.items():
            host.create("model")
            host.api.sleep("model")
            simulations[count] = stack.enter_context(
                _simulating(host, count, SIMULATED_HOSTS if count == MANY else 1)
            )
        for number in range(runs * 2):
            for count, host in hosts.items():
                host.wait_for_spares(1)
                host.wait_for_uploads()
                simulations[count].send_signal(signal.SIGCONT)
                time.sleep(SETTLE)
                names = [simulated_hosts.name_of(random.randrange(count - PAGE)) for _ in range(20)]
                times[count, "Look-up"] += asyncio.run(
                    simulated_hosts.time_look_ups(host.home, host.fleet.url, names)
                )
                for name in names[:5]:
                    with timed(times[count, f"A page of {PAGE} of the list"]):
                        assert len(host.api.boxes(after=name, limit=PAGE)) == PAGE
                with timed(times[count, "Create"]):
                    host.create(f"new-{number}")
                host.api.delete(f"new-{number}", purge=True)
                simulations[count].send_signal(signal.SIGSTOP)  # The other fleet is not to feel its load.
        with timed(counting := []):
            assert sum(each.boxes for each in hosts[MANY].api.hosts()) == MANY + 1
        size = int(fleets[MANY].sql("SELECT pg_total_relation_size('boxes')"))
    for what in ("Look-up", "Create", f"A page of {PAGE} of the list"):
        title = f"{what}, with {MANY:,} boxes and {SIMULATED_HOSTS} hosts"
        yield within(title, times[MANY, what], times[FEW, what], f"{FEW} boxes", 1.5)
    yield Figure("`box host list`, with as many", f"{1000 * counting[0]:,.0f} ms", "", "", "", True)
    yield Figure("The database's room for each box", f"{size / MANY:,.0f} bytes", "", "", "", True)


@contextlib.contextmanager
def _simulating(host, boxes, count):
    argv = [sys.executable, "-m", simulated_hosts.__name__, host.home, host.fleet.url, str(boxes), str(count)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            process.send_signal(signal.SIGSTOP)
            yield process
        finally:
            process.kill()
