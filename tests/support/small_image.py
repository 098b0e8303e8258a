"""A few of this machine's programs as an image, for tests that send many disks through a bucket."""

import functools
import io
import re
import shutil
import subprocess
import tarfile

NAME = "small"
PROGRAMS = """
    sh bash cat dd echo fallocate find flock fstrim
    head hostname md5sum mkfifo mv rm seq sha256sum sleep sync touch true yes
"""
SUDO = b'#!/bin/sh\nexec "$@"\n'  # Its user is root already.


@functools.cache
def archive():
    programs = {f"bin/{name}": shutil.which(name) for name in PROGRAMS.split()}
    needed = subprocess.check_output(["ldd", *programs.values()], text=True)
    libraries = {path[1:]: path for path in re.findall(r"(/\S+) \(0x", needed)}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", dereference=True) as tar:
        for name, path in (programs | libraries).items():
            tar.add(path, name)
        sudo = tarfile.TarInfo("bin/sudo")
        sudo.size, sudo.mode = len(SUDO), 0o755
        tar.addfile(sudo, io.BytesIO(SUDO))
    return packed.getvalue()
