"""A guest that keeps rewriting its RAM, and the memory that idle boxes take."""

import contextlib
import os
import statistics
import threading
import time

from box_client.types import CreateBox
from tests.benchmark.figures import at_most, mebibytes, timed, within
from tests.benchmark.subject import CPUS, MEMORY, MOUNT_SHM, NAME, REWRITE, TRUE, Subject

# vm.dirty_expire_centisecs, which some hosts raise.
WRITEBACK_AFTER = 30
PERIODS = 3
IDLE_BOXES, IDLE_FOR = 20, 20


def figures(host, runs):
    yield from _rewriting(host)
    host.api.delete(NAME, purge=True)
    yield idle_boxes(host, memory=MEMORY, cpus=CPUS)


def _rewriting(host):
    subject, anonymous, mapped, written = Subject(host), [], [], 0
    host.sh(NAME, REWRITE)
    host.api.sleep(NAME)  # So that these pages come from its file.
    host.sh(NAME, REWRITE)
    host.wait_for_uploads()
    qemu = host.vm_of(NAME)
    with subject.plain(subject.new_disk()) as vm:
        vm.run(f"{MOUNT_SHM}; {REWRITE}")
        for _ in range(PERIODS):
            anonymous.append(_mean_pass(vm.run))
            before = qemu.io_counters().write_bytes
            with _writing_back():
                mapped.append(_mean_pass(lambda command: host.sh(NAME, command)))
            written += qemu.io_counters().write_bytes - before
    yield within("Rewriting 1 GiB of RAM", mapped, anonymous, "anonymous RAM", 1.1)
    per_minute = written * 60 / (PERIODS * WRITEBACK_AFTER)
    yield at_most("The VM writes meanwhile, in a minute", per_minute, "", 16 << 20)


@contextlib.contextmanager
def _writing_back():
    """Once in the block, as Linux would by default."""
    (timer := threading.Timer(WRITEBACK_AFTER / 2, os.sync)).start()
    yield
    timer.join()


def _mean_pass(run):
    """A median would leave out the passes that writeback slows."""
    passes, end = [], time.monotonic() + WRITEBACK_AFTER
    while time.monotonic() < end:
        with timed(passes):
            run(REWRITE)
    return statistics.mean(passes)


def idle_boxes(host, **size):
    names = [f"idle-{number}" for number in range(IDLE_BOXES)]
    for name in names:
        host.api.create(CreateBox(name=name, idle="1h", **size))
        host.sh(name, TRUE)
    time.sleep(IDLE_FOR)
    maps = [each for name in names for each in host.vm_of(name).memory_maps(grouped=False)]
    figure = at_most(
        f"Host memory (PSS) for each of {IDLE_BOXES} idle running boxes",
        sum(each.pss for each in maps) / IDLE_BOXES,
        "",
        50e6,
    )
    if translated := sum(each.pss for each in maps if each.perms.startswith("rwx")) / IDLE_BOXES:
        figure.box += f", of which {mebibytes(translated)} is the emulator's translated code"
    return figure
