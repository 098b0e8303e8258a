"""Sets the real time of chosen programs wrong, while they run."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


class Skews:
    def __init__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="box-skew-"))
        self._folder.chmod(0o755)  # PostgreSQL runs as another user.
        self._library = self._folder / "skew.so"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", self._library, source], check=True)
        self._library.chmod(0o755)

    def variables(self, name):
        """For a program that is to go by the clock of that name."""
        (file := self._folder / name).write_bytes(bytes(8))
        file.chmod(0o644)
        return {"LD_PRELOAD": str(self._library), "SKEW_FILE": str(file)}

    def set(self, name, seconds):
        with (self._folder / name).open("r+b") as file:
            file.write(seconds.to_bytes(8, sys.byteorder, signed=True))

    def close(self):
        shutil.rmtree(self._folder)
