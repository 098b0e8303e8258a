"""The box command, but it kills itself at the step whose number is in the file that CRASH_AT names.

With CRASH_VM set, it kills its newest VM instead.
"""

import contextlib
import os
import select
import signal
from pathlib import Path

from box_app.catalog.catalog import Catalog
from box_app.host.vm_files import VmFiles
from box_cli.main import main
from box_hypervisor.guest import Guest
from box_hypervisor.qemu.vm import QemuVm

COUNTDOWN = Path(os.environ["CRASH_AT"])
vms = []


def remember_vms():
    original = QemuVm.__init__

    def remembering(vm, *arguments, **options):
        original(vm, *arguments, **options)
        vms.append(vm)

    QemuVm.__init__ = remembering


def crash():
    if not os.environ.get("CRASH_VM"):
        os.kill(os.getpid(), signal.SIGKILL)
    elif not vms[-1].exited.done():
        with contextlib.suppress(ProcessLookupError):
            process = os.pidfd_open(vms[-1].pid)
            signal.pidfd_send_signal(process, signal.SIGKILL)
            select.select([process], [], [])  # So that it has gone before the next step.
            os.close(process)


def step():
    if COUNTDOWN.exists():
        left = int(COUNTDOWN.read_text()) - 1
        if left == 0:
            COUNTDOWN.unlink()
            crash()
        else:
            COUNTDOWN.write_text(str(left))


def add_steps(owner, name, *, before=False):
    original = getattr(owner, name)

    async def stepping(*arguments, **options):
        if before:
            step()
        result = await original(*arguments, **options)
        step()
        return result

    setattr(owner, name, stepping)


if __name__ == "__main__":
    remember_vms()
    add_steps(Catalog, "add_box")
    add_steps(Catalog, "update_box", before=True)
    add_steps(Guest, "freeze")
    add_steps(Guest, "pause")
    add_steps(QemuVm, "run")
    add_steps(QemuVm, "use_disk")
    add_steps(VmFiles, "remove")
    main()
