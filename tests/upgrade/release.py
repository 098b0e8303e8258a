"""The release, run from its commit on today's dependencies."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support import small_image
from tests.support.host import BOX, SMALL, Host
from tests.support.waiting import until

COMMIT = "d40e5d1252caf9231687d79c3c2760adf6328cae"
REPOSITORY = Path(__file__).parents[2]
FOLDERS = ("app", "cli", "hypervisor", "images", "storage")
S3_CLIENT = [
    "aioboto3==15.5.0",
    "aiobotocore==2.25.1",
    "aiofiles==25.1.0",
    "boto3==1.40.61",
    "botocore==1.40.61",
    "s3transfer==0.14.0",
]
SIZES = [f"--{key}={SMALL[key]}" for key in ("memory", "cpus", "disk")]


class Release:
    """An environment of its own, so that the processes which its service starts run its code too."""

    def __init__(self, folder):
        self.source = folder / "source"
        self.source.mkdir()
        git = ["git", "-C", REPOSITORY]
        packed = subprocess.run([*git, "archive", COMMIT, *FOLDERS], capture_output=True)
        if packed.returncode:
            pytest.fail(
                f"The upgrade tests need commit {COMMIT[:7]}. In a shallow clone, run "
                f"`git fetch --unshallow`. Git said: {packed.stderr.decode()}",
                pytrace=False,
            )
        subprocess.run(["tar", "-x", "-C", self.source], input=packed.stdout, check=True)

        venv.create(folder / "venv", symlinks=True)
        self.python, self.box = folder / "venv/bin/python", folder / "venv/bin/box"
        # Python reads no .pth file in a folder that one names, so today's source stays off the path.
        dependencies = [path for path in sys.path if path.endswith("-packages")]
        (packages,) = folder.glob("venv/lib/python*/site-packages")
        paths = [*(self.source / name for name in FOLDERS), *dependencies]
        (packages / "release.pth").write_text("".join(f"{path}\n" for path in paths))
        self.box.write_text(f"#!{self.python}\nfrom box_cli.main import main\nmain()\n")
        self.box.chmod(0o755)
        subprocess.run([self.python, "-m", "compileall", "-q", self.source], check=True)

    def install_s3_client(self):
        """It needs older versions of what today's client uses, so it cannot be installed beside that."""
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        subprocess.run([*pip, "install", "--quiet", "--no-deps", *S3_CLIENT], check=True)


class UpgradedHost(Host):
    """Runs the release until `upgrade`. Today's SDK need not understand that, so its own command is used."""

    def __init__(self, folder, release=None, **variables):
        super().__init__(folder, **variables)
        # Nobody who ran the release has set the first, and the second could hide its code.
        for name in ("BOX_ENCRYPTION", "PYTHONPATH"):
            self.env.pop(name, None)
        if release:
            self.command = self.client = [release.box]

    def upgrade(self):
        if self.process.poll() is None:
            self.stop()
        self.command = self.client = [BOX]
        return self.start()

    def import_small_image(self):
        self.cli("image", "import", small_image.NAME, "-", input=small_image.archive(), text=False)

    def make(self, name, *options):
        return self.json("create", name, f"--image={small_image.NAME}", *SIZES, "--idle=1h", *options)

    def shell(self, name, script):
        return self.cli("exec", name, "--", "sh", "-c", script).stdout.strip()

    def wait_for_uploads(self, seconds=300):
        until(lambda: self.answer("status")["upload_backlog"] == 0, "all is durable", seconds)

    def answer(self, route):
        """As JSON, which is the same to read from either version."""
        return self.http.get(f"/v1/{route}").raise_for_status().json()


def kept_in(before, after):
    """What `after` has in the places that `before` had: an answer may gain fields."""
    if isinstance(before, dict) and isinstance(after, dict) and before:
        return {key: kept_in(before[key], after[key]) for key in before if key in after}
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return list(map(kept_in, before, after))
    return after
