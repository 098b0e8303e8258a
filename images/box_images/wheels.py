"""Brings into an image what Debian lacks and its makers publish as wheels. None of it runs on the host."""

import hashlib
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from box_images.errors import BuildError
from box_images.programs import run

# The image's, whatever the host has.
PYTHON, PLATFORM = "3.13", "manylinux_2_27_x86_64"
PROGRAMS, MODULES = "usr/local/bin", f"usr/local/lib/python{PYTHON}/dist-packages"


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    sha256: str


def pack(wheels: Sequence[Wheel], tarball: Path) -> None:
    """Makes a tarball of their files, each where pip would install it. Their dependencies are left out."""
    with tarfile.open(tarball, "w") as tar:
        for wheel in wheels:
            with tempfile.TemporaryDirectory(dir=tarball.parent) as folder:
                _add(_download(wheel, Path(folder)), tar)


def _download(wheel: Wheel, folder: Path) -> Path:
    run(
        *(sys.executable, "-m", "pip", "download", "--no-input", "--no-deps", "--only-binary=:all:"),
        *(f"--platform={PLATFORM}", f"--python-version={PYTHON}", f"--dest={folder}"),
        f"{wheel.name}=={wheel.version}",
    )
    (file,) = folder.iterdir()
    if hashlib.sha256(file.read_bytes()).hexdigest() != wheel.sha256:
        raise BuildError(
            f"{file.name} is not the file that its makers published. Check the host's pip index."
        )
    return file


def _add(wheel: Path, tar: tarfile.TarFile) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            if member.is_dir():
                continue
            _, is_program, program = member.filename.partition(".data/scripts/")
            info = tarfile.TarInfo(f"{PROGRAMS}/{program}" if is_program else f"{MODULES}/{member.filename}")
            info.size, info.mode = member.file_size, 0o755 if is_program else 0o644
            with archive.open(member) as content:
                tar.addfile(info, content)
