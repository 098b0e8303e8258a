"""What goes wrong. Each fault is entered while boxes are in use, and is mended as it is left."""

import contextlib
import os
import shutil
import signal
import subprocess

import psutil

from tests.support.faulty_proxy import SlowLink
from tests.support.small_disk import shrunk
from tests.support.waiting import until

OPERATIONS_PRUNED = 6


class Faults:
    def __init__(self, host, users, s3, proxy, decoy, new_host, random):
        """`decoy` is an S3 server with an empty bucket of the same name. `new_host` shares the real one."""
        self._users = users
        self._s3 = s3
        self._decoy = decoy
        self._new_host = new_host
        self._host = host
        self._proxy = proxy
        self._random = random

    def kinds(self):
        """With how often each should come."""
        return {
            self.service_killed: 6,
            self.vm_killed: 3,
            self.everything_killed: 3,
            self.service_stopped: 1,
            self.helper_killed: 1,
            self.bucket_stalls: 2,
            self.bucket_errs: 2,
            self.bucket_loses_answers: 2,
            self.bucket_unreachable: 1,
            self.bucket_vanishes: 1,
            self.service_killed_while_bucket_stalls: 1,
            self.bucket_swapped: 2,
            self.link_is_slow_and_drops: 2,
            self.pruned_after_each_operation: 2,
            self.home_copied: 1,
            self.home_rolled_back: 1,
            # Mounting a file system to fill needs root.
            self.disk_fills: 3 if os.path.ismount(self._host.home) else 0,
        }

    @contextlib.contextmanager
    def service_killed(self):
        self._host.kill()
        yield
        self._host.start()

    @contextlib.contextmanager
    def service_stopped(self):
        self._host.stop()
        yield
        self._host.start()

    @contextlib.contextmanager
    def everything_killed(self):
        self._host.lose()
        yield
        self._host.start()

    @contextlib.contextmanager
    def vm_killed(self):
        self._kill_one_of(self._host.vms())
        yield

    @contextlib.contextmanager
    def helper_killed(self):
        self._kill_one_of(psutil.Process(self._host.process.pid).children())
        yield

    @contextlib.contextmanager
    def bucket_stalls(self):
        self._proxy.flowing.clear()
        yield
        self._proxy.flowing.set()

    @contextlib.contextmanager
    def service_killed_while_bucket_stalls(self):
        """Its last requests reach the bucket after it has gone."""
        with self.bucket_stalls():
            yield
            self._host.kill()
        self._host.start()

    def bucket_errs(self):
        answers = [None, (500, "InternalError"), (503, "SlowDown"), (403, "AccessDenied")]
        return self._proxying("refuse", lambda _: self._random.choice(answers))

    def bucket_vanishes(self):
        return self._proxying("refuse", lambda _: (404, "NoSuchBucket"))

    def bucket_unreachable(self):
        return self._proxying("hang_up", lambda _: "before")

    def bucket_loses_answers(self):
        return self._proxying("hang_up", lambda _: self._random.choice([None, "after"]))

    @contextlib.contextmanager
    def bucket_swapped(self):
        """For an empty one or a stranger's, under the running service or between two."""
        name, prefix = self._host.env["BOX_BUCKET"].removeprefix("s3://").split("/", 1)
        client, marker = self._decoy.client, {"Bucket": name, "Key": f"{prefix}/format.json"}
        client.delete_object(**marker)
        if is_a_strangers := self._random.random() < 0.5:
            client.put_object(**marker, Body=b'{"format": 1, "id": "%b"}' % (b"f" * 32))
        if restarts := self._random.random() < 0.5:
            self._host.kill()
        real, self._proxy.upstream = self._proxy.upstream, self._decoy.url.removeprefix("http://")
        if restarts:
            self._host.start()
        self._change_a_record()
        until(lambda: "--adopt" in (self._host.api.status().last_upload_error or ""), "the swap is noticed")
        yield
        assert client.list_objects_v2(Bucket=name, Prefix=marker["Key"])["KeyCount"] == is_a_strangers
        self._proxy.upstream = real

    @contextlib.contextmanager
    def link_is_slow_and_drops(self):
        self._proxy.link = link = SlowLink(
            self._random.choice([100_000, 500_000]), 100_000, self._random.random()
        )
        yield
        until(lambda: link.drops or self._change_a_record(), "a connection has been dropped")
        self._proxy.link = None

    @contextlib.contextmanager
    def pruned_after_each_operation(self):
        """By another host, which knows nothing but what the bucket says."""
        janitor, pruned = self._new_host().start(), []
        for user in self._users:
            user.after_each = lambda: pruned.append(janitor.api.prune())
        until(lambda: len(pruned) >= OPERATIONS_PRUNED, "there have been enough prunes")
        yield
        for user in self._users:
            user.after_each = lambda: None
        janitor.api.prune()  # Behind any that is under way.
        janitor.stop()
        janitor.close()

    @contextlib.contextmanager
    def home_copied(self):
        """Whoever has the copy does their worst with it."""
        copy = self._new_host()
        self._back_up(copy.home)
        assert "is a copy of" in copy.cli("serve", status=2).stderr
        copy.start("--as-copy")
        for box in copy.api.boxes():
            copy.api.delete(box.name, purge=True)
        until(lambda: not copy.catalog("select id from boxes"), "the copy is empty")
        yield
        copy.stop()
        copy.close()

    @contextlib.contextmanager
    def home_rolled_back(self):
        host = self._host
        self._back_up(backup := host.folder / "backup")
        for _ in range(2):  # The backup may know of a first write that was under way.
            before = self._witness()
            self._change_a_record()
            until(lambda: self._witness() != before, "the bucket has moved on")  # noqa: B023
        yield
        host.lose()
        with _in_place_of(host.home, backup):
            assert "restored from a backup" in host.cli("serve", status=2).stderr
        shutil.rmtree(backup)
        host.start()

    def _back_up(self, target):
        """As a snapshot of its file system would be."""
        self._host.process.send_signal(signal.SIGSTOP)
        try:
            subprocess.run(["cp", "-a", self._host.home, target], capture_output=True)
        finally:
            self._host.process.send_signal(signal.SIGCONT)

    def _witness(self):
        name, prefix = self._host.env["BOX_BUCKET"].removeprefix("s3://").split("/", 1)
        ((host_id,),) = self._host.catalog("select value from facts where name = 'host_id'")
        return self._s3.client.head_object(Bucket=name, Key=f"{prefix}/hosts/{host_id}/witness.json")["ETag"]

    def _change_a_record(self):
        self._host.api.revoke_token(self._host.api.create_token("brief").name)

    def disk_fills(self):
        return shrunk(self._host, leaving=self._random.choice([0, 0, 1 << 20, 100 << 20]))

    @contextlib.contextmanager
    def _proxying(self, hook, decide):
        setattr(self._proxy, hook, decide)
        yield
        setattr(self._proxy, hook, lambda _: None)

    def _kill_one_of(self, processes):
        if processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._random.choice(processes).kill()


@contextlib.contextmanager
def _in_place_of(home, backup):
    if os.path.ismount(home):
        subprocess.run(["mount", "--bind", backup, home], check=True)
        try:
            yield
        finally:
            subprocess.run(["umount", "--lazy", home], check=True)
    else:
        aside = home.rename(home.with_name("aside"))
        backup.rename(home)
        yield
        home.rename(backup)
        aside.rename(home)
