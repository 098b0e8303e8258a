"""File operations that survive a power cut once they return."""

import os
import secrets
import shutil
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


def sync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def aside(path: Path) -> Path:
    return path.with_name(f"{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")


def publish(finished: Path, path: Path) -> None:
    sync(finished)
    finished.replace(path)
    sync(path.parent)


def write(path: Path, data: bytes) -> None:
    """Readers see the old content or the new. Only the owner can read it."""
    partial = aside(path)
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
        publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(exist_ok=True)
        sync(path.parent)


def remove_folder(path: Path) -> None:
    """Carries on if something else is removing it too."""
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        shutil.rmtree(path)
