"""A guest that keeps rewriting its RAM, while the host writes the RAM file back as Linux does by default."""

import contextlib
import threading
import time

from box_storage import durable
from tests.benchmark.figures import mebibytes, timed, within
from tests.benchmark.subject import MOUNT_SHM, NAME, Subject

# vm.dirty_expire_centisecs, which some hosts raise.
WRITEBACK_AFTER = 30
PERIODS = 3
REWRITE = "dd if=/dev/zero of=/dev/shm/filler bs=1M count=1024 conv=notrunc status=none"


@contextlib.contextmanager
def writing_back(path):
    def write_back():
        while not over.wait(WRITEBACK_AFTER):
            durable.sync(path)

    durable.sync(path)
    over = threading.Event()
    (thread := threading.Thread(target=write_back)).start()
    yield
    over.set()
    thread.join()


def mean_pass(run):
    """For each period. A median of the passes would leave out those that writeback slows."""
    means = []
    for _ in range(PERIODS):
        passes, end = [], time.monotonic() + WRITEBACK_AFTER
        while time.monotonic() < end:
            with timed(passes):
                run(REWRITE)
        means.append(sum(passes) / len(passes))
    return means


def figures(host, runs):
    subject = Subject(host)
    with subject.plain(subject.new_disk()) as vm:
        vm.run(f"{MOUNT_SHM}; {REWRITE}")
        anonymous = mean_pass(vm.run)
    host.sh(NAME, REWRITE)
    qemu = host.vm_of(NAME)
    with writing_back(host.home / "machines" / host.api.info(NAME).id / "ram"):
        before = qemu.io_counters().write_bytes
        mapped = mean_pass(lambda command: host.sh(NAME, command))
        written = qemu.io_counters().write_bytes - before
    figure = within("Rewriting 1 GiB of RAM", mapped, anonymous, "anonymous RAM", 1.5)
    figure.box += f", and the host writes {mebibytes(written * 60 / (PERIODS * WRITEBACK_AFTER))} a minute"
    yield figure
