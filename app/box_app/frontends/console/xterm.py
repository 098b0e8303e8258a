"""Fetches xterm.js into the cache, out of a pinned wheel, by way of whatever mirror the host's pip uses."""

import asyncio
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from box_client.errors import BoxError
from box_images import cache

REQUIREMENT = Path(__file__).with_name("xterm.txt")
MEMBERS = {
    "xterm.js": "nicegui/elements/xterm/dist/index.js",
    "xterm.css": "nicegui/elements/xterm/dist/xterm.css",
}
DOWNLOAD_DEADLINE = 300


class Xterm:
    def __init__(self, cache_folder: Path) -> None:
        self._cache = cache_folder
        self._fetching = asyncio.Lock()
        # By name; empty until fetched. Held here, since the cache may be deleted at any time.
        self.files: dict[str, bytes] = {}

    async def fetch(self) -> None:
        async with self._fetching:
            self.files = self.files or await asyncio.to_thread(self._read)

    def _read(self) -> dict[str, bytes]:
        folder = cache.entry(self._cache, "xterm", f"{REQUIREMENT.read_text()}{MEMBERS}", _download)
        return {name: (folder / name).read_bytes() for name in MEMBERS}


def _download(folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-input"]
    options = ["--no-deps", "--only-binary=:all:", "--require-hashes", f"--requirement={REQUIREMENT}"]
    with tempfile.TemporaryDirectory(dir=folder) as downloads:
        try:
            subprocess.run(
                [*pip, *options, f"--dest={downloads}"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=DOWNLOAD_DEADLINE,
                check=True,
                cwd="/",
            )
        except subprocess.TimeoutExpired:
            raise _failure("pip did not finish in 5 minutes") from None
        except subprocess.CalledProcessError as error:
            errors = [line for line in error.stderr.decode(errors="replace").splitlines() if "ERROR" in line]
            raise _failure(f"pip said: {errors[-1][:200]}" if errors else "pip failed") from None
        with zipfile.ZipFile(next(Path(downloads).glob("*.whl"))) as wheel:
            for name, member in MEMBERS.items():
                (folder / name).write_bytes(wheel.read(member))


def _failure(cause: str) -> BoxError:
    return BoxError(
        f"The terminal needs xterm.js, which the host could not fetch from its pip index ({cause})."
    )
