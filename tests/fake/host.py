"""A real service on fake VMs, with the interface of `Host`."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from tests.fake import fork_server
from tests.fake.clock import FakeClock
from tests.fake.driver import Controls, why_unavailable
from tests.support.host import BOX, CACHE, Host

FAKE_CACHE = CACHE / "test-fake"
SERVICE = [sys.executable, "-m", "tests.fake.service"]
# What an interpreter reads as it starts, and so a fork would miss.
STARTING_VARIABLES = ("PYTHON", "LD_", "LANG", "LC_", "TZ")

# A fake VM's processes survive a sleep, but a memory checkpoint has only its /dev/shm. These count there.
COUNTER = "\necho 0 > /dev/shm/ask\n"
NEXT_COUNT = "read n < /dev/shm/ask && echo $((n + 1)) | tee /dev/shm/ask"


class FakeHost(Host):
    def __init__(self, folder, **variables):
        if reason := why_unavailable():
            pytest.skip(reason)
        defaults = {"BOX_CACHE": FAKE_CACHE, "FAKE_CONTROLS": folder / "fake"}
        super().__init__(folder, **defaults | variables)
        paths = [str(fork_server.ROOT), *filter(None, [self.env.get("PYTHONPATH")])]
        self.env["PYTHONPATH"] = os.pathsep.join(paths)
        self._usual = _starting_variables(self.env)
        self.command = SERVICE
        self.controls = Controls(folder / "fake")
        self.clock = FakeClock(self.controls.shared)
        self.holding, self.failing = self.controls.holding, self.controls.failing

    def create_small(self, name, **settings):
        return self.create(name, **settings)

    def pass_time_until_state(self, name, state, step=15):
        self.clock.advance_until(lambda: self.state(name) == state, f"{name} is {state}", step)

    def close(self):
        try:
            super().close()
        finally:
            self.controls.close()

    def _can_fork(self, program, env):
        return program in (SERVICE, [BOX]) and not self.prefix and _starting_variables(env) == self._usual

    def _spawn_service(self, flags, **options):
        if not self._can_fork(self.command, self.env):
            return super()._spawn_service(flags, **options)
        return Forked(["serve", *flags], self.folder / "fake/pid", **options)

    def _client_argv(self, arguments, env):
        program = self.command if arguments[:1] == ["serve"] and self.client == [BOX] else self.client
        if self._can_fork(program, env):
            return [*fork_server.command(), *arguments]
        return [*self.prefix, *program, *arguments]


class Forked:
    """As much of `Popen` as tests use, for a service that the fork server runs."""

    def __init__(self, arguments, pid_file, **options):
        pid_file.unlink(missing_ok=True)
        self._pid_file = pid_file
        self._client = subprocess.Popen([*fork_server.command(pid_file), *arguments], **options)
        self.poll, self.wait = self._client.poll, self._client.wait

    @property
    def pid(self):
        return int(self._pid_file.read_text())

    @property
    def returncode(self):
        return self._client.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _starting_variables(env):
    return {name: value for name, value in env.items() if name.startswith(STARTING_VARIABLES)}
