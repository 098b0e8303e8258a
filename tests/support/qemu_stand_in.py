"""This machine's QEMU behind a script, which a test rewrites as a package's update would."""

import os
import shlex
import shutil

from box_hypervisor.qemu.host import PROGRAM

SCRIPT = """#!/bin/sh
case " $* " in
    *" --version "*) {real} --version | sed '1s/$/{revision}/'; exit ;;
    *" -accel kvm "*) {with_kvm} ;;
    *" -incoming "*) set -- "$@" {devices} ;;
esac
exec {real} "$@" {options}
"""
KVM = {
    "as it is": ":",
    "broken": "echo failed to initialize kvm >&2; exit 1",
    "pretended": 'set -- $(echo "$@" | sed s/kvm/tcg/g)',  # Good for a probe only.
}


class QemuStandIn:
    def __init__(self, folder):
        folder.mkdir()
        self._real = shutil.which(PROGRAM)  # Now, as the script would later find itself on PATH.
        self._script = folder / PROGRAM
        self.path = f"{folder}{os.pathsep}{os.environ['PATH']}"
        self.install()

    def install(self, revision="", options="", devices="", kvm="as it is"):
        script = self._script.with_name("next")
        script.write_text(
            SCRIPT.format(
                real=shlex.quote(self._real),
                revision=revision,
                options=options,
                devices=devices,
                with_kvm=KVM[kvm],
            )
        )
        script.chmod(0o755)
        script.replace(self._script)
