"""Turns lists of Debian packages into ext4 images, without mounting anything."""

import os
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from box_images import wheels
from box_images.programs import run
from box_images.wheels import Wheel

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
    wheels: tuple[Wheel, ...] = field(default=(), repr=False)
    # Who runs commands, if not the guest agent's usual choice.
    user: str | None = field(default=None, repr=False)
    # The size of its disk, if the usual smallest one cannot hold it.
    size: int | None = field(default=None, repr=False)

    def setup(self) -> str:
        return (self.after.setup() if self.after else "") + (SCRIPTS / self.setup_script).read_text()

    def describe(self) -> str:
        """Everything that decides what the recipe builds."""
        extras = "".join(f" {extra}" for extra in (self.wheels, self.size) if extra)
        return f"{SUITE} {self!r} {self.setup()}{extras}"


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

BASE = Recipe(DEBIAN.variant, (*DEBIAN.packages, "yarnpkg", "gh"), "base-setup.sh", after=DEBIAN, user="user")

PYTHON_LIBRARIES = (
    *("ipykernel", "jupyter-client", "numpy", "pandas", "matplotlib", "scipy", "seaborn", "sklearn"),
    *("sympy", "pil", "openpyxl", "xlrd", "docx", "requests", "aiohttp", "bs4", "lxml", "yaml"),
    *("plotly", "networkx", "tabulate", "jinja2", "tqdm", "pytest"),
    *("pydantic", "pexpect", "filetype"),  # For the wheels.
)
CODE_INTERPRETER = Recipe(
    BASE.variant,
    # Without OpenBLAS, numpy gets the reference BLAS, which is many times slower.
    (*BASE.packages, "libopenblas0-pthread", *(f"python3-{name}" for name in PYTHON_LIBRARIES)),
    "interpreter-setup.sh",
    after=BASE,
    wheels=(
        # It has a Jupyter kernel for JavaScript and TypeScript.
        Wheel("deno", "2.9.10", "566703b777f84e58031c46df743d02f98d76ddd25af11081b65ee103599a8dee"),
        Wheel("bash-kernel", "0.10.0", "da28513230f5307c7a49e87352366304dc52b66faa207d6caed1b2bdec03c1fa"),
        Wheel("e2b-charts", "1.1.0", "0581d39cb1410e2a103f07a1d9a614dd5852aba42767cd498f4ea6c0930f2cd9"),
    ),
    user=BASE.user,
    size=4 << 30,
)

IMAGES = {
    "debian": DEBIAN,
    # Without D-Bus, only root can ask systemctl anything.
    "debian-systemd": Recipe(
        DEBIAN.variant, (*PACKAGES, "systemd-sysv", "dbus"), "systemd-setup.sh", after=DEBIAN
    ),
    "base": BASE,
    "code-interpreter": CODE_INTERPRETER,
}


def bootstrap(recipe: Recipe, sources: Sequence[str], tarball: Path) -> None:
    """Installs the recipe from `sources` (apt lines; none means mmdebstrap's default mirror)."""
    unpacked = tarball.with_name("wheels.tar")
    if recipe.wheels:
        wheels.pack(recipe.wheels, unpacked)
    run(
        "mmdebstrap",
        "--architectures=amd64",
        f"--variant={recipe.variant}",
        f"--include={','.join(recipe.packages)}",
        *([f"--keyring={KEYRING}"] if KEYRING.exists() else []),
        '--aptopt=Acquire::Retries "3"',
        # Mirrors that serve a snapshot of Debian keep release files past their date.
        '--aptopt=Acquire::Check-Valid-Until "false"',
        *([f"--customize-hook=tar-in {shlex.quote(str(unpacked))} /"] if recipe.wheels else []),
        '--customize-hook=chroot "$1" sh -c "$BOX_SETUP"',
        SUITE,
        tarball,
        *sources,
        env={"BOX_SETUP": recipe.setup(), "INITRD": "No"},
    )
    unpacked.unlink(missing_ok=True)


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
