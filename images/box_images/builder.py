"""What a VM boots from, built on first need. Calls block, for minutes the first time."""

import contextlib
import errno
import functools
import io
import os
import tarfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from blake3 import blake3

from box_images import cache, debian
from box_images.errors import BuildError
from box_images.kernel import unpack_vmlinux
from box_images.programs import run

IMAGE_SIZE = 2 << 30
# Growing to this in the guest would be most of a create, so there is a copy grown ahead of time.
USUAL_DISK_SIZE = 100 << 30
EMPTY_SIZE = 32 << 20
TOOLS_SIZE = 512 << 20
AGENT_FOLDER = "usr/lib/python3.13/box_guest"
# What boxes see as /.box, beside what the tools' set-up puts there.
OVERLAY, OVERLAY_FOLDER = Path(__file__).parent / "overlay", "opt/box"
INTERPRETER_FOLDER = f"{OVERLAY_FOLDER}/lib/python/box_interpreter"

# Stated, so that the host's mke2fs.conf decides nothing. The image is small but grows to any size:
# meta_bg lets it do so without moving or reserving anything.
# Commits go round the whole journal, so a busy box allocates and uploads all of it again after each
# snapshot. Hence a small one. A smaller one still would slow the unpacking of large archives.
IMAGE_OPTIONS = (
    *("-i", "16384", "-m", "0", "-J", "size=16", "-E", "lazy_itable_init=1,lazy_journal_init=1"),
    "-O",
    "none,has_journal,ext_attr,dir_index,filetype,meta_bg,extent,64bit,flex_bg,sparse_super,"
    "large_file,huge_file,dir_nlink,extra_isize,metadata_csum",
)


@dataclass(frozen=True)
class Artifact:
    path: Path
    digest: str


@dataclass(frozen=True)
class BootFiles:
    kernel: Artifact
    initramfs: Artifact
    tools: Artifact


class Builder:
    def __init__(
        self, folder: Path, apt_sources: Callable[[], Sequence[str]], progress: Callable[[str], None]
    ) -> None:
        self._folder = folder
        self._apt_sources = apt_sources
        self._progress = progress
        self._agent = _agent_sources()

    def boot_files(self) -> BootFiles:
        inputs = f"{debian.TOOLS.describe()} {self._agent}"
        folder = cache.entry(self._folder, "boot", inputs, self._build_boot_files)
        return BootFiles(*(built(folder / name) for name in ("kernel", "initramfs", "tools")))

    def image(self, name: str, disk_size: int) -> Artifact:
        """The root image, no larger than `disk_size`. The guest grows it the rest of the way."""
        smallest = self._smallest_image(name)
        if disk_size < USUAL_DISK_SIZE:
            return smallest

        def grow(folder: Path) -> None:
            self._progress(f"Sizing the {name} image")
            run("cp", "--sparse=always", "--no-preserve=mode", smallest.path, folder / "disk")
            os.truncate(folder / "disk", USUAL_DISK_SIZE)
            run("resize2fs", "-f", folder / "disk", env={"RESIZE2FS_FORCE_LAZY_ITABLE_INIT": "1"})
            _record_digest(folder / "disk")

        inputs = f"{smallest.digest} {USUAL_DISK_SIZE}"
        return built(cache.entry(self._folder, f"grown-{name}", inputs, grow) / "disk")

    def _smallest_image(self, name: str) -> Artifact:
        recipe = debian.IMAGES[name]

        def build(folder: Path) -> None:
            self._progress(f"Installing the {name} image's packages (once; this takes a few minutes)")
            debian.bootstrap(recipe, self._apt_sources(), folder / "root.tar")
            self._progress(f"Packing the {name} image")
            debian.pack([folder / "root.tar"], folder / "disk", min_disk(name), IMAGE_OPTIONS)
            (folder / "root.tar").unlink()
            _record_digest(folder / "disk")

        inputs = f"{recipe.describe()} {IMAGE_OPTIONS}"
        return built(cache.entry(self._folder, f"image-{name}", inputs, build) / "disk")

    def _install_tools(self, folder: Path) -> None:
        self._progress("Installing the kernel and the guest's tools (once; this takes about a minute)")
        debian.bootstrap(debian.TOOLS, self._apt_sources(), folder / "root.tar")

    def _build_boot_files(self, folder: Path) -> None:
        # The packages are cached apart from the agent, which changes with every release of Box.
        packages = cache.entry(self._folder, "tools", debian.TOOLS.describe(), self._install_tools)
        self._progress("Packing the tools disk")
        with tarfile.open(packages / "root.tar") as tar:
            (folder / "kernel").write_bytes(unpack_vmlinux(_member(tar, "./boot/bzImage")))
            (folder / "initramfs").write_bytes(_member(tar, "./boot/initramfs"))
        agent = folder / "agent.tar"
        with tarfile.open(agent, "w") as tar:
            # The agent's folders, which every user may read; and a place to mount its Python.
            for name in sorted(
                {*map(os.path.dirname, [*self._agent, INTERPRETER_FOLDER]), f"{OVERLAY_FOLDER}/usr"}
            ):
                info = tarfile.TarInfo(f"./{name}")
                info.type, info.mode = tarfile.DIRTYPE, 0o755
                tar.addfile(info)
            for name, source in self._agent.items():
                info = tarfile.TarInfo(f"./{name}")
                info.size, info.mode = len(source), 0o755 if source.startswith(b"#!") else 0o644
                tar.addfile(info, io.BytesIO(source))
        debian.pack([packages / "root.tar", agent], folder / "tools", TOOLS_SIZE, ("-O", "^has_journal"))
        agent.unlink()
        for path in list(folder.iterdir()):
            _record_digest(path)


def min_disk(name: str) -> int:
    """The smallest disk that a box of that built-in image can have."""
    return debian.IMAGES[name].size or IMAGE_SIZE


def make_empty_disk(path: Path) -> None:
    """With an image's kind of file system, but small."""
    debian.pack([], path, EMPTY_SIZE, (*IMAGE_OPTIONS, "-J", "size=4"))


def built_images(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*/disk") if path.parent.suffix != ".partial"]


def built_boot_files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("boot-*/*") if not (path.suffix or path.parent.suffix)]


@functools.cache
def _agent_sources() -> dict[str, bytes]:
    interpreter = _package("box_interpreter", "The code interpreter")
    parts = (
        (_package("box_guest", "The guest agent"), "*.py", AGENT_FOLDER),
        (OVERLAY, "*", OVERLAY_FOLDER),
        (interpreter, "*.py", INTERPRETER_FOLDER),
        (interpreter, "*.js", INTERPRETER_FOLDER),
    )
    return {
        f"{target}/{path.relative_to(source)}": path.read_bytes()
        for source, pattern, target in parts
        for path in sorted(filter(Path.is_file, source.rglob(pattern)))
    }


def _package(name: str, title: str) -> Path:
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        raise BuildError(f"{title} is missing from this installation of Box. Run deploy/install.")
    return Path(spec.origin).parent


def _member(tar: tarfile.TarFile, name: str) -> bytes:
    file = tar.extractfile(name)
    if file is None:
        raise BuildError(f"{name} is missing from the tools that were installed.")
    return file.read()


def digest_of(path: Path) -> str:
    digest = blake3(str(path.stat().st_size).encode())
    with path.open("rb", buffering=0) as file, contextlib.suppress(EOFError):
        while True:
            offset = _skip_hole(file.fileno())
            digest.update(offset.to_bytes(8) + file.read(1 << 20))
    return digest.hexdigest(length=16)


def _record_digest(path: Path) -> None:
    path.with_suffix(".digest").write_text(digest_of(path))
    path.chmod(0o444)


def built(path: Path) -> Artifact:
    """For a file in the cache."""
    return Artifact(path, path.with_suffix(".digest").read_text())


def _skip_hole(fd: int) -> int:
    try:
        return os.lseek(fd, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_DATA)
    except OSError as error:
        raise EOFError if error.errno == errno.ENXIO else error from None
