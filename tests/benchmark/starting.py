"""Create and restore, against cold boots."""

from concurrent.futures import ThreadPoolExecutor

from tests.benchmark.figures import SETTLE, faster, timed
from tests.benchmark.subject import NAME, TRUE, Subject, create

AT_ONCE = 10


def figures(host, runs):
    subject = Subject(host)
    creates, restores, boots = _with_spares(host, subject, runs)
    host.stop()
    host.env["BOX_SPARES"] = "0"
    crowds = _crowds(host.start(), subject, max(runs // 2, 1))
    yield faster("Create to first command, with a spare", creates, boots, "cold boot", 20)
    yield faster(f"The same, {AT_ONCE} at once with no spare", *crowds, f"{AT_ONCE} cold boots", 6)
    yield faster("Restore to first command, with a spare", restores, boots, "cold boot", 8)


def _with_spares(host, subject, runs):
    creates, restores, boots = [], [], []
    # The first of each has no spare, and shows the service what is in use.
    host.api.delete(create(host, "new").name, purge=True)
    host.api.restore(NAME, subject.checkpoint)
    for _ in range(runs):
        _settle(host)
        with timed(creates, SETTLE):
            host.sh(create(host, "new").name, TRUE)
        host.api.delete("new", purge=True)
        _settle(host)
        with timed(restores, SETTLE):
            host.api.restore(NAME, subject.checkpoint)
            host.sh(NAME, TRUE)
        _settle(host)
        disk = subject.new_disk()
        with timed(boots, SETTLE):
            vm = _boot(subject, disk)
        vm.close()
    return creates, restores, boots


def _crowds(host, subject, runs):
    creates, boots, names = [], [], [f"new-{number}" for number in range(AT_ONCE)]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for _ in range(runs):
            with timed(creates, SETTLE):
                list(pool.map(lambda name: host.sh(create(host, name).name, TRUE), names))
            for name in names:
                host.api.delete(name, purge=True)
            disks = [subject.new_disk(name) for name in names]
            with timed(boots, SETTLE):
                vms = list(pool.map(lambda disk: _boot(subject, disk), disks))
            for vm in vms:
                vm.close()
    return creates, boots


def _boot(subject, disk):
    (vm := subject.plain(disk)).run(*TRUE)
    return vm


def _settle(host):
    host.wait_for_spares(2)
    host.wait_for_uploads()
