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

vms = []


def remember_vms(kind):
    original = kind.__init__

    def remembering(vm, *arguments, **options):
        original(vm, *arguments, **options)
        vms.append(vm)

    kind.__init__ = remembering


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
    if (countdown := Path(os.environ["CRASH_AT"])).exists():
        left = int(countdown.read_text()) - 1
        if left == 0:
            countdown.unlink()
            crash()
        else:
            countdown.write_text(str(left))


def add_steps(owner, name, *, before=False):
    original = getattr(owner, name)

    async def stepping(*arguments, **options):
        if before:
            step()
        result = await original(*arguments, **options)
        step()
        return result

    setattr(owner, name, stepping)


def add_all_steps(vm_kind):
    remember_vms(vm_kind)
    add_steps(Catalog, "add_box")
    add_steps(Catalog, "update_box", before=True)
    add_steps(Guest, "freeze")
    add_steps(Guest, "pause")
    add_steps(vm_kind, "run")
    add_steps(vm_kind, "use_disk")
    add_steps(VmFiles, "remove")
    flush = os.fdatasync  # Only a long copy of RAM calls this, between its pieces.
    os.fdatasync = lambda file: (flush(file), step())[0]


if __name__ == "__main__":
    add_all_steps(QemuVm)
    main()
