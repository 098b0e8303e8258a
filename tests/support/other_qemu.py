"""The QEMU of the Debian release that this machine does not run, unpacked and ready to go on PATH."""

import shlex
import subprocess

from box_hypervisor.qemu import host
from box_images import cache, mirrors
from tests.support.host import CACHE


def other_qemu():
    """Returns the folder for PATH, and the version that it holds."""
    suite, version = ("trixie", "10.0") if "version 7." in host.probe().version else ("bookworm", "7.2")
    return qemu_of(suite), version


def qemu_of(suite):
    """Returns the folder for PATH."""

    def build(folder):
        mirror = mirrors.discover().debian
        argv = ["mmdebstrap", "--variant=extract", "--include=qemu-system-x86,qemu-utils", "--quiet"]
        argv += ['--aptopt=Acquire::Check-Valid-Until "false"']
        argv += ["--keyring=/usr/share/keyrings/debian-archive-keyring.gpg", suite, folder / "root.tar"]
        subprocess.run([*argv, *([mirror] if mirror else [])], check=True)
        subprocess.run(
            ["tar", "-xf", "root.tar", "--no-same-owner", "--exclude=./dev"], cwd=folder, check=True
        )
        (folder / "root.tar").unlink()

    root = cache.entry(CACHE, "test-qemu", suite, build)
    libraries = [root / "usr/lib/x86_64-linux-gnu", root / "lib/x86_64-linux-gnu"]
    loader = next(path for folder in libraries if (path := folder / "ld-linux-x86-64.so.2").exists())
    (root / "path").mkdir(exist_ok=True)
    for program, options in (("qemu-system-x86_64", ["-L", root / "usr/share/qemu"]), ("qemu-img", [])):
        search = ":".join(map(str, [*libraries, libraries[0] / "pulseaudio"]))
        argv = [loader, "--library-path", search, root / "usr/bin" / program, *options]
        modules = shlex.quote(str(libraries[0] / "qemu"))
        script = root / "path" / program
        if script.exists():  # Another test may be running it.
            continue
        script.write_text(f'#!/bin/sh\nQEMU_MODULE_DIR={modules} exec {shlex.join(map(str, argv))} "$@"\n')
        script.chmod(0o755)
    return root / "path"
