"""The box command, but it kills itself at the step whose number is in the file that CRASH_AT names."""

import os
import signal
from pathlib import Path

from box_app.catalog.catalog import Catalog
from box_app.lifecycle.machines import Machines
from box_cli.main import main
from box_hypervisor.guest import Guest
from box_hypervisor.qemu.vm import QemuVm

COUNTDOWN = Path(os.environ["CRASH_AT"])


def step():
    if COUNTDOWN.exists():
        left = int(COUNTDOWN.read_text()) - 1
        if left == 0:
            COUNTDOWN.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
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
    add_steps(Catalog, "add_box")
    add_steps(Catalog, "update_box", before=True)
    add_steps(Guest, "freeze")
    add_steps(Guest, "pause")
    add_steps(QemuVm, "run")
    add_steps(QemuVm, "use_disk")
    add_steps(Machines, "remove")
    main()
