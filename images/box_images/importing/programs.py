"""The two programs of an import, as the service runs them. Cancelling ends them."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import msgspec

from box_images.errors import BadArchive, BuildError
from box_images.importing.configuration import Configuration
from box_images.programs import SEARCH_PATH

# The exit status that blames the archive.
REFUSED = 65
# skopeo's other transports would read the host's own files and daemons.
REFERENCE = re.compile(r"docker://[A-Za-z0-9\[][A-Za-z0-9._:/@\[\]-]{0,500}")
MAX_COMPLAINT = 2000
GRACE = 5


async def convert(archive: Path, disk: Path) -> Configuration:
    """As `conversion.convert`."""
    # In a user namespace, a real chown fails in a way that fakeroot does not hide.
    as_root = ["env", "FAKEROOTDONTTRYCHOWN=1", "fakeroot"] if os.geteuid() else []
    # Names are bytes, whatever the host's locale.
    python = [sys.executable, "-P", "-X", "utf8"]
    done = await _run([*as_root, *python, "-m", "box_images.importing", str(archive), str(disk)])
    if done.returncode != 0:
        kind = BadArchive if done.returncode == REFUSED else BuildError
        raise kind(done.stderr or f"The import ended with status {done.returncode}.")
    return msgspec.json.decode(done.stdout, type=Configuration)


async def pull(reference: str, archive: Path, *, insecure: bool) -> None:
    if not REFERENCE.fullmatch(reference):
        raise BadArchive(f"{reference[:80]!r} is not a reference. Give one like docker://HOST/NAME:TAG.")
    if (skopeo := shutil.which("skopeo", path=SEARCH_PATH)) is None:
        raise BuildError(
            "skopeo is needed to import from a registry, and the host lacks it. Run deploy/install."
        )
    options = ["--override-os=linux", "--override-arch=amd64", "--tmpdir=."]
    copying = ["copy", "--quiet", "--remove-signatures", *(["--src-tls-verify=false"] if insecure else [])]
    # A relative path, since skopeo would split one at a colon.
    done = await _run([skopeo, *options, *copying, reference, f"oci-archive:{archive.name}"], archive.parent)
    if done.returncode != 0:
        raise BuildError(f"skopeo could not fetch {reference}: {done.stderr}")


async def _run(argv: list[str], cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    process = await asyncio.create_subprocess_exec(
        *argv,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        output, complaint = (each.decode(errors="replace").strip() for each in await process.communicate())
    except asyncio.CancelledError:
        for number in (signal.SIGINT, signal.SIGKILL):  # On the first, fakeroot ends its daemon.
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                os.killpg(process.pid, number)
                async with asyncio.timeout(GRACE):
                    await process.wait()
        raise
    return subprocess.CompletedProcess(argv, await process.wait(), output, complaint[-MAX_COMPLAINT:])
