"""Create and restore, against a cold boot."""

from tests.benchmark.figures import SETTLE, faster, timed
from tests.benchmark.subject import NAME, TRUE, Subject, create


def figures(host, runs):
    subject, creates, restores, boots = Subject(host), [], [], []
    for _ in range(runs):
        with timed(creates, SETTLE):
            host.sh(create(host, "new").name, TRUE)
        host.api.delete("new", purge=True)
        with timed(restores, SETTLE):
            host.api.restore(NAME, subject.checkpoint)
            host.sh(NAME, TRUE)
        disk = subject.new_disk()
        with timed(boots, SETTLE):
            (vm := subject.plain(disk)).run(*TRUE)
        vm.close()
    yield faster("Create to first command", creates, boots, "cold boot", 8)
    yield faster("Restore to first command", restores, boots, "cold boot", 8)
