"""The `box` command, whose `serve` runs on fake VMs. FAKE_CONTROLS names the folder of its `Controls`."""

import os
import socket
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from box_app.daemon.platform import Platform
from box_cli import main as command
from box_hypervisor import launcher_process
from box_hypervisor.launcher import SEARCH_PATH, Launcher
from box_images import mirrors
from tests.fake.clock import FakeClock
from tests.fake.driver import Controls, FakeDriver, FakeVm
from tests.fake.images import FakeBuilder
from tests.support import crashing_service


def _launcher_with_forked_helper():
    """A helper that starts afresh spends half a second on imports. Call this while there is one thread."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def helper():
        ours.close()
        os.setsid()
        os.umask(0o077)
        os.environ["PATH"], sys.argv[1] = SEARCH_PATH, str(theirs.detach())
        launcher_process.main()

    with theirs:
        if (pid := os.fork()) == 0:
            try:
                helper()
            finally:
                os._exit(0)
    launcher = Launcher()
    launcher._helper = SimpleNamespace(poll=lambda: None, wait=partial(os.waitpid, pid, 0)), ours
    return launcher


def main():
    platform = None
    if "serve" in sys.argv[1:2]:
        controls = Controls(Path(os.environ["FAKE_CONTROLS"]))
        launcher = _launcher_with_forked_helper()
        platform = Platform(
            clock=FakeClock(controls.shared),
            open_driver=lambda settings: FakeDriver(controls, launcher),
            new_builder=FakeBuilder,
            discover_mirrors=mirrors.Mirrors,
        )
        if "CRASH_AT" in os.environ:
            crashing_service.add_all_steps(FakeVm)
    command.main(platform)


if __name__ == "__main__":
    main()
