"""What goes wrong. Each fault is entered while boxes are in use, and is mended as it is left."""

import contextlib
import os

import psutil

from tests.support.small_disk import shrunk


class Faults:
    def __init__(self, host, proxy, random):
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
            self.bucket_stalls: 1,
            self.bucket_errs: 1,
            self.bucket_loses_answers: 2,
            self.bucket_unreachable: 1,
            self.bucket_vanishes: 1,
            self.service_killed_while_bucket_stalls: 1,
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
