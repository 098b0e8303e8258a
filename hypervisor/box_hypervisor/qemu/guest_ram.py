"""A running guest's RAM: a private mapping of its saved RAM file. All of these block.

What the guest changes is anonymous memory, which the host never writes to disk by itself. Any number of VMs
can map one file.

QEMU's own options cannot give this. With `share=off` it puts all of the RAM in the saved state, and with a
read-only file it keeps the pages that the guest frees. So QEMU is asked for a shared mapping, and before the
guest runs, the private one is put in its place.
"""

import contextlib
import errno
import heapq
import mmap
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from box_hypervisor import injection, mappings, overlay, ram
from box_hypervisor.driver import MachineFolder
from box_hypervisor.errors import SaveAbandoned
from box_hypervisor.launcher import FIRST_FILE_FD
from box_hypervisor.mappings import HUGE_PAGE, PAGE, Mapping, Run

SYS_CLOSE, SYS_MMAP, SYS_MADVISE = 3, 9, 28
MAP_FIXED, MAP_NORESERVE = 0x10, 0x4000
READ_WRITE, PRIVATE = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE
LARGE_HOLE, MAX_HOLES = 16 << 20, 32
BUFFER = 1 << 20
# A save flushes after this much, so that no flush is long, and the host's cache stays free to drop.
PIECE = 32 << 20

# A source, the place in it at which the RAM starts, and the run to take from it.
Part = tuple[BinaryIO, int, Run]


class Draft(NamedTuple):
    """A copy that was made while the guest ran, so any of its `changed` pages may be out of date."""

    changed: list[Run]
    is_in_place: bool  # Otherwise it is in `partial_ram`.


def prepare(folder: MachineFolder) -> Path:
    """Returns the file to give QEMU, in which it makes holes where the guest frees pages."""
    ram.release(folder)
    os.link(folder.ram, folder.mapped_ram)
    if ram.is_shared(folder):
        folder.blank_ram.touch()
        return folder.blank_ram
    return folder.ram


def map_privately(pid: int, folder: MachineFolder) -> None:
    """For a QEMU that is yet to load its state, and has inherited `mapped_ram`."""
    with injection.traced(pid) as qemu:
        address, size = _mapping(pid, folder)
        qemu.call(SYS_MMAP, address, size, READ_WRITE, PRIVATE, FIRST_FILE_FD, 0)
        qemu.call(SYS_CLOSE, FIRST_FILE_FD)
        # Under a file, each page that the guest first touches would be zeroed in the cache, and then copied.
        for offset, length in _large_holes(folder.mapped_ram):
            qemu.call(SYS_MMAP, address + offset, length, READ_WRITE, PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
            with contextlib.suppress(OSError):  # A kernel may have no huge pages.
                qemu.call(SYS_MADVISE, address + offset, length, mmap.MADV_HUGEPAGE)
        if folder.overlay.exists():
            with folder.overlay.open("rb") as file, open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
                for patch in overlay.patches(file):
                    _copy(file, patch.position, memory, address + patch.offset, patch.length)


def copy_ahead(pid: int, folder: MachineFolder, should_abandon: Callable[[int], bool]) -> Draft | None:
    """Does the writing of a long save while the guest still runs. The result is for the next save alone."""
    mapping, runs, is_shared = _survey(pid, folder)
    if _total(runs) <= overlay.MAX_SIZE:
        return None
    with _removed_on_failure(folder.partial_ram), open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        # A page that the guest frees meanwhile may show its old data again, as it does over a shared file.
        (_write_new_file if is_shared else _write_in_place)(memory, mapping, runs, folder, should_abandon)
    return Draft(runs, is_in_place=not is_shared)


def save(
    pid: int, folder: MachineFolder, should_abandon: Callable[[int], bool], draft: Draft | None = None
) -> None:
    """Of a halted guest, which can run on however this ends. `should_abandon` is told what is left to do."""
    mapping, runs, is_shared = _survey(pid, folder)
    folder.overlay.unlink(missing_ok=True)  # Checkpoints may have links to it.
    with (
        _removed_on_failure(folder.partial_ram, folder.overlay),
        open(f"/proc/{pid}/mem", "rb", buffering=0) as memory,
    ):
        if draft and not draft.is_in_place:
            _correct(draft, memory, mapping, runs, folder, should_abandon)
            folder.partial_ram.replace(folder.ram)
        elif not is_shared:
            if draft:
                _correct(draft, memory, mapping, runs, folder, should_abandon)
            else:
                _write_in_place(memory, mapping, runs, folder, should_abandon)
            _keep_mapped_file(folder)
        elif _total(runs) <= overlay.MAX_SIZE:
            _write_overlay(memory, mapping, runs, folder)
            _keep_mapped_file(folder)
        else:
            _write_new_file(memory, mapping, runs, folder, should_abandon)
            folder.partial_ram.replace(folder.ram)


def _survey(pid: int, folder: MachineFolder) -> tuple[Mapping, list[Run], bool]:
    """Where the RAM is, what has changed in it, and whether its file is shared."""
    if not folder.mapped_ram.exists():  # Version 0.1 made no such link for the VMs that it left running.
        os.link(folder.ram, folder.mapped_ram)
    mapping = _mapping(pid, folder)
    return mapping, mappings.changed(pid, mapping), ram.is_shared(folder)


@contextlib.contextmanager
def _removed_on_failure(*paths: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        for path in paths:
            path.unlink(missing_ok=True)
        raise


def _mapping(pid: int, folder: MachineFolder) -> Mapping:
    names = (f"/{path.name}" for path in (folder.ram, folder.mapped_ram, folder.blank_ram))
    return Mapping(mappings.find(pid, *names).address, folder.mapped_ram.stat().st_size)


def _large_holes(path: Path) -> list[Run]:
    """In whole huge pages. The first is left out, since the RAM is found again by that one's file."""
    with path.open("rb", buffering=0) as file:
        rest = Run(HUGE_PAGE, os.fstat(file.fileno()).st_size - HUGE_PAGE)
        holes = list(_without([rest], list(ram.data_runs(file.fileno()))))
    largest = heapq.nlargest(MAX_HOLES, holes, key=lambda hole: hole.length)
    ends = ((hole.offset + -hole.offset % HUGE_PAGE, hole.end - hole.end % HUGE_PAGE) for hole in largest)
    return [Run(start, end - start) for start, end in ends if end - start >= LARGE_HOLE]


def _keep_mapped_file(folder: MachineFolder) -> None:
    """A save that was undone may have left another in its place."""
    if not (folder.ram.exists() and folder.ram.samefile(folder.mapped_ram)):
        folder.ram.unlink(missing_ok=True)
        os.link(folder.mapped_ram, folder.ram)


def _require_room(folder: MachineFolder, size: int) -> None:
    """Filling the disk, even for a moment, would halt other boxes."""
    if size > shutil.disk_usage(folder.path).free:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _write_in_place(
    memory: BinaryIO,
    mapping: Mapping,
    runs: Sequence[Run],
    folder: MachineFolder,
    should_abandon: Callable[[int], bool],
) -> None:
    """The VM has its own copy of every page that this overwrites."""
    with folder.mapped_ram.open("r+b", buffering=0) as target:
        _write([(memory, mapping.address, run) for run in runs], target, should_abandon)


def _write_new_file(
    memory: BinaryIO,
    mapping: Mapping,
    runs: Sequence[Run],
    folder: MachineFolder,
    should_abandon: Callable[[int], bool],
) -> None:
    with (
        folder.mapped_ram.open("rb", buffering=0) as base,
        folder.partial_ram.open("wb", buffering=0) as target,
    ):
        target.truncate(mapping.size)
        parts: list[Part] = [(base, 0, run) for run in _without(ram.data_runs(base.fileno()), runs)]
        parts += [(memory, mapping.address, run) for run in runs]
        _require_room(folder, _total(run for _, _, run in parts))
        _write(sorted(parts, key=lambda part: part[2]), target, should_abandon)


def _correct(
    draft: Draft,
    memory: BinaryIO,
    mapping: Mapping,
    runs: Sequence[Run],
    folder: MachineFolder,
    should_abandon: Callable[[int], bool],
) -> None:
    """Compares every changed page, so it relies on no record of what the guest has written since."""
    freed = _without(draft.changed, runs)
    suspects, differing = sorted([*runs, *freed]), list[Run]()
    left = _total(suspects)
    with (folder.mapped_ram if draft.is_in_place else folder.partial_ram).open("r+b", buffering=0) as target:
        for piece in _pieces(suspects):
            if should_abandon(left):
                raise SaveAbandoned
            differing += _differing(memory, mapping, target, piece)
            left -= piece.length
        _write([(memory, mapping.address, run) for run in differing], target, should_abandon)


def _write_overlay(memory: BinaryIO, mapping: Mapping, runs: Sequence[Run], folder: MachineFolder) -> None:
    with folder.mapped_ram.open("rb", buffering=0) as base:
        # A huge page counts as changed once any of it has, and every wake would copy all of it.
        runs = [run for piece in _pieces(runs) for run in _differing(memory, mapping, base, piece)]
    with folder.overlay.open("wb", buffering=BUFFER) as file:
        file.write(overlay.header(runs))
        for run in runs:
            file.writelines(_read(memory, mapping.address + run.offset, run.length))
        file.flush()
        os.fsync(file)


def _differing(memory: BinaryIO, mapping: Mapping, file: BinaryIO, piece: Run) -> list[Run]:
    now = b"".join(_read(memory, mapping.address + piece.offset, piece.length))
    if now == (before := b"".join(_read(file, *piece))):
        return []
    differs = bytes(now[at : at + PAGE] != before[at : at + PAGE] for at in range(0, piece.length, PAGE))
    return mappings.runs_of(differs, piece.offset)


def _write(parts: Sequence[Part], target: BinaryIO, should_abandon: Callable[[int], bool]) -> None:
    left, unflushed = _total(run for _, _, run in parts), 0
    for source, start, run in parts:
        for offset, length in _pieces([run]):
            if should_abandon(left):
                raise SaveAbandoned
            _copy(source, start + offset, target, offset, length)
            left, unflushed = left - length, unflushed + length
            if unflushed >= PIECE:
                os.fdatasync(target)
                unflushed = 0
    os.fsync(target)


def _pieces(runs: Iterable[Run]) -> Iterator[Run]:
    return (Run(at, min(BUFFER, run.end - at)) for run in runs for at in range(run.offset, run.end, BUFFER))


def _total(runs: Iterable[Run]) -> int:
    return sum(run.length for run in runs)


def _without(runs: Iterable[Run], others: Sequence[Run]) -> Iterator[Run]:
    """Both are in order."""
    index = 0
    for start, length in runs:
        end = start + length
        while start < end:
            while index < len(others) and others[index].end <= start:
                index += 1
            gap_end, resume = (others[index].offset, others[index].end) if index < len(others) else (end, end)
            if start < (stop := min(gap_end, end)):
                yield Run(start, stop - start)
            start = resume


def _copy(source: BinaryIO, source_offset: int, target: BinaryIO, offset: int, length: int) -> None:
    for data in _read(source, source_offset, length):
        rest = memoryview(data)
        while rest:
            if not (written := os.pwrite(target.fileno(), rest, offset)):
                raise ProcessLookupError("it has ended")
            rest, offset = rest[written:], offset + written


def _read(source: BinaryIO, offset: int, length: int) -> Iterator[bytes]:
    end = offset + length
    while offset < end:
        if not (data := os.pread(source.fileno(), min(BUFFER, end - offset), offset)):
            raise ProcessLookupError("its memory ends early")
        offset += len(data)
        yield data
