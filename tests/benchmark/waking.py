"""Wake and sleep, against a migration stream and against bare QEMU on a mapped file."""

from collections import defaultdict

from tests.benchmark.figures import SETTLE, faster, timed, within
from tests.benchmark.subject import GIB, MOUNT_SHM, NAME, REWRITE, TRUE, Subject, create, fill, holds


def figures(host, runs):
    subject, wakes, sleeps = Subject(host), defaultdict(list), defaultdict(list)
    boxes = {NAME: GIB, create(host, "light").name: GIB // 5}
    plain = {"stream": None, "mapped": host.folder / "ram"}
    disks = {kind: subject.new_disk(kind) for kind in plain}
    for name, size in boxes.items():
        host.sh(name, fill(size))
        host.api.sleep(name)
    for kind, ram in plain.items():
        with subject.plain(disks[kind], ram=ram) as vm:
            vm.run(f"{MOUNT_SHM}; {fill(GIB)}")
            vm.save(host.folder / kind)
    for _ in range(runs):
        for name, size in boxes.items():
            host.wait_for_uploads()
            with timed(wakes[name], SETTLE):
                host.sh(name, TRUE)
            host.sh(name, holds(size))
            with timed(sleeps[name]):
                host.api.sleep(name)
        for kind, ram in plain.items():
            with timed(wakes[kind], SETTLE):
                (vm := subject.plain(disks[kind], ram=ram, incoming=host.folder / kind)).run(*TRUE)
            with vm:
                vm.run(holds(GIB))
                with timed(sleeps[kind]):
                    vm.save(host.folder / kind)
    for _ in range(max(runs // 2, 1)):
        host.sh(NAME, REWRITE)
        with timed(sleeps["changed"], SETTLE):
            host.api.sleep(NAME)
        host.wait_for_uploads()
    wake = "Wake to first command, 1 GiB of RAM in use"
    yield faster(wake, wakes[NAME], wakes["stream"], "migration stream", 6)
    yield within("The same", wakes[NAME], wakes["mapped"], "bare QEMU on a mapped file", 1.25)
    yield within("The same", wakes[NAME], wakes["light"], "a box with 0.2 GiB in use", 1.25)
    sleep = "Sleep, durable, 1 GiB in use and little changed"
    yield faster(sleep, sleeps[NAME], sleeps["stream"], "migration stream", 15)
    yield within("The same, with 1 GiB changed", sleeps["changed"], sleeps["stream"], "migration stream", 1)
