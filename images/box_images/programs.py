"""Runs the host programs that builds need."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from box_images.errors import BuildError

# Ordinary users' PATH often lacks the folders that hold mke2fs.
SEARCH_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
BUILD_DEADLINE = 3600


def run(*argv: str | Path, env: Mapping[str, str] | None = None) -> None:
    program = shutil.which(argv[0], path=SEARCH_PATH)
    if program is None:
        raise BuildError(f"{argv[0]} is needed to build images and is not installed. Run deploy/install.")
    try:
        done = subprocess.run(
            [program, *argv[1:]],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "PATH": SEARCH_PATH, **(env or {})},
            timeout=BUILD_DEADLINE,
            umask=0o022,
        )
    except subprocess.TimeoutExpired:
        raise BuildError(f"{argv[0]} did not finish in an hour. Check the host's package mirror.") from None
    if done.returncode != 0:
        last_lines = "\n".join(done.stdout.decode(errors="replace").splitlines()[-15:])
        raise BuildError(f"{argv[0]} failed while building an image:\n{last_lines}")
