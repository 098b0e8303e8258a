"""Forks with memory, of a parent that has much RAM in use against one that has little."""

from collections import defaultdict

from box_client.types import Fork
from tests.benchmark.figures import SETTLE, mebibytes, timed, within
from tests.benchmark.subject import GIB, TRUE, create, fill, holds

NAMES = [f"fork-{number}" for number in range(8)]
PARENTS = {"heavy": GIB, "light": GIB // 5}


def figures(host, runs):
    times, memory = defaultdict(list), []
    for name, size in PARENTS.items():
        host.sh(create(host, name).name, fill(size))
        host.api.sleep(name)
    for _ in range(max(runs // 2, 1)):
        for name, size in PARENTS.items():
            host.sh(name, TRUE)
            host.wait_for_uploads()
            with timed(times[name], SETTLE):
                host.api.fork(name, Fork(names=NAMES, memory=True))
                for fork in NAMES:
                    host.sh(fork, holds(size))
            if name == "heavy" and not memory:
                for fork in NAMES:
                    host.sh(fork, "dd if=/dev/shm/filler of=/dev/null bs=1M status=none")
                memory = [host.vm_of(fork).memory_full_info().pss for fork in NAMES]
            for fork in NAMES:
                host.api.delete(fork, purge=True)
    what = f"{len(NAMES)} forks with memory, 1 GiB in use"
    figure = within(what, times["heavy"], times["light"], "0.2 GiB in use", 1.5)
    figure.box += f", and {mebibytes(sum(memory))} in all once each has read that"
    yield figure
