"""Turns lists of Debian packages into ext4 images, without mounting anything."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from box_images.programs import run

SUITE = "trixie"
SCRIPTS = Path(__file__).parent / "scripts"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


@dataclass(frozen=True)
class Recipe:
    variant: str
    packages: tuple[str, ...]
    setup_script: str
    # The recipe whose set-up runs first.
    after: "Recipe | None" = field(default=None, repr=False)

    def setup(self) -> str:
        return (self.after.setup() if self.after else "") + (SCRIPTS / self.setup_script).read_text()

    def describe(self) -> str:
        """Everything that decides what the recipe builds."""
        return f"{SUITE} {self!r} {self.setup()}"


TOOLS = Recipe(
    "essential",
    (
        "busybox-static",
        "kmod",
        "libpython3-stdlib",
        "linux-image-cloud-amd64",
        "openssh-sftp-server",
        "python3-minimal",
        "tiny-initramfs",  # Satisfies the kernel package without bringing udev.
    ),
    "tools-setup.sh",
)

PACKAGES = (
    *("python3", "python3-pip", "python3-venv", "python-is-python3", "nodejs", "npm"),
    *("git", "curl", "rsync", "sudo", "openssh-client", "ca-certificates", "nano", "vim-tiny"),
    *("procps", "iproute2", "less", "tmux", "unzip", "xz-utils", "file", "netbase"),
    # With what pip and npm need to build native modules.
    *("gcc", "g++", "libc6-dev", "python3-dev", "pkgconf", "make", "patch"),
    *("jq", "ripgrep", "wget", "zip", "bzip2", "sqlite3", "iputils-ping", "cron", "at"),
)

# Satisfies cron without bringing systemd.
DEBIAN = Recipe("minbase", (*PACKAGES, "systemd-standalone-sysusers"), "debian-setup.sh")

IMAGES = {
    "debian": DEBIAN,
    # Without D-Bus, only root can ask systemctl anything.
    "debian-systemd": Recipe(
        DEBIAN.variant, (*PACKAGES, "systemd-sysv", "dbus"), "systemd-setup.sh", after=DEBIAN
    ),
}


def bootstrap(recipe: Recipe, sources: Sequence[str], tarball: Path) -> None:
    """Installs the recipe from `sources` (apt lines; none means mmdebstrap's default mirror)."""
    run(
        "mmdebstrap",
        "--architectures=amd64",
        f"--variant={recipe.variant}",
        f"--include={','.join(recipe.packages)}",
        *([f"--keyring={KEYRING}"] if KEYRING.exists() else []),
        '--aptopt=Acquire::Retries "3"',
        # Mirrors that serve a snapshot of Debian keep release files past their date.
        '--aptopt=Acquire::Check-Valid-Until "false"',
        '--customize-hook=chroot "$1" sh -c "$BOX_SETUP"',
        SUITE,
        tarball,
        *sources,
        env={"BOX_SETUP": recipe.setup(), "INITRD": "No"},
    )


def pack(tarballs: Sequence[Path], image: Path, size: int, options: Sequence[str]) -> None:
    """Makes an ext4 image of the tarballs, unpacked one over another."""
    script = """
        set -e
        for tarball in $(seq "$BOX_TARBALLS"); do
            tar -xpf "$1" -C "$BOX_TREE" --numeric-owner --xattrs --xattrs-include='*' --exclude='./dev/*'
            shift
        done
        mke2fs -q -t ext4 -b 4096 -I 256 -d "$BOX_TREE" "$@"
    """
    with image.open("wb") as file:
        file.truncate(size)
    with tempfile.TemporaryDirectory(dir=image.parent) as tree:
        run(
            *([] if os.geteuid() == 0 else ["fakeroot"]),
            *("sh", "-c", script, "pack"),
            *tarballs,
            *options,
            image,
            env={"BOX_TREE": tree, "BOX_TARBALLS": str(len(tarballs))},
        )
