"""A folder of built things that several services may share, and that anyone may delete."""

import fcntl
import hashlib
import os
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path


def entry(cache: Path, kind: str, inputs: str, build: Callable[[Path], None]) -> Path:
    """The folder built from `inputs`. On first need `build` fills it; it appears whole or not at all."""
    name = f"{kind}-{hashlib.sha256(inputs.encode()).hexdigest()[:16]}"
    folder = cache / name
    if folder.is_dir():
        return folder
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.is_dir():
            return folder
        for abandoned in cache.glob(f"{name}.*.partial"):
            shutil.rmtree(abandoned, ignore_errors=True)
        # A name of its own, since the programs of a killed build may still be writing.
        partial = cache / f"{name}.{secrets.token_hex(4)}.partial"
        partial.mkdir()
        try:
            build(partial)
            for path in filter(Path.is_file, partial.iterdir()):
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder
