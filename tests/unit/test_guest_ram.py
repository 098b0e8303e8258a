"""Private RAM against a model. A small process stands in for QEMU, so the real kernel does its part."""

import contextlib
import os
import subprocess
import sys
from functools import partial
from random import Random

import pytest

from box_app.host.memory_snapshots import MemorySnapshots
from box_hypervisor import mappings, overlay, ram
from box_hypervisor.driver import MachineFolder
from box_hypervisor.errors import SaveAbandoned
from box_hypervisor.launcher import FIRST_FILE_FD
from box_hypervisor.mappings import PAGE
from box_hypervisor.qemu import guest_ram

SIZE = 48 << 20
PAGES = SIZE // PAGE
# As QEMU does, it maps the file that it is given as shared, and frees pages in both the file and the mapping.
STAND_IN = f"""
import ctypes, mmap, os, sys
os.dup2(os.open(sys.argv[2], os.O_RDONLY), {FIRST_FILE_FD})
os.truncate(fd := os.open(sys.argv[1], os.O_RDWR), {SIZE})
memory = mmap.mmap(fd, {SIZE})
def write(page, count, byte): memory[page * {PAGE} : (page + count) * {PAGE}] = bytes([byte]) * count * {PAGE}
def free(page, count):
    ctypes.CDLL(None).fallocate(fd, 3, ctypes.c_long(page * {PAGE}), ctypes.c_long(count * {PAGE}))
    memory.madvise(mmap.MADV_DONTNEED, page * {PAGE}, count * {PAGE})
while True:
    print(memory[::{PAGE}].hex(), flush=True)
    exec(input())
"""


class Guest:
    """`expected` has the byte that fills each page, or None for one that is free."""

    def __init__(self, folder, expected):
        self.folder, self.expected, self.process = folder, list(expected), None
        self.draft = None

    def wake(self):
        argv = [sys.executable, "-ISc", STAND_IN, guest_ram.prepare(self.folder), self.folder.mapped_ram]
        self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout.readline()
        guest_ram.map_privately(self.process.pid, self.folder)
        self.do("pass")

    def do(self, statement):
        print(statement, file=self.process.stdin, flush=True)
        self.check(bytes.fromhex(self.process.stdout.readline()))

    def check(self, found):
        assert [n for n, byte in enumerate(self.expected) if byte not in (None, found[n])] == []

    def write(self, page, count, byte):
        self.expected[page : page + count] = [byte] * count
        self.do(f"write({page}, {count}, {byte})")

    def free(self, page, count):
        self.expected[page : page + count] = [None] * count
        self.do(f"free({page}, {count})")

    def copy_ahead(self, should_abandon=lambda left: False):
        self.draft = None
        self.draft = guest_ram.copy_ahead(self.process.pid, self.folder, should_abandon)

    def save(self, should_abandon=lambda left: False):
        draft, self.draft = self.draft, None
        self.folder.devices.write_bytes(os.urandom(8))
        guest_ram.save(self.process.pid, self.folder, should_abandon, draft)

    def sleep(self):
        self.save()
        self.end()

    def end(self):
        if self.process:
            with self.process:
                self.process.kill()
            self.process = None
            ram.release(self.folder)


@pytest.fixture
def new_guest(tmp_path, monkeypatch):
    monkeypatch.setattr(overlay, "MAX_SIZE", 6 << 20)
    guests = []

    def make(source=None):
        (folder := MachineFolder(tmp_path / "box" / str(len(guests)))).path.mkdir(parents=True)
        if source:
            ram.share(source.folder, folder)
        else:
            with folder.ram.open("wb") as file:
                file.write(b"\1" * (4 << 20))
                file.truncate(SIZE)
            folder.devices.touch()
        guests.append(Guest(folder, source.expected if source else [1] * 1024 + [0] * (PAGES - 1024)))
        return guests[-1]

    yield make
    for guest in guests:
        guest.end()


def test_nothing_reaches_the_file_until_a_save_and_freed_pages_leave_it(new_guest):
    (guest := new_guest()).wake()
    before = guest.folder.ram.read_bytes()
    guest.write(512, 4096, 2)
    assert guest.folder.ram.read_bytes() == before
    held = mappings.footprint(guest.process.pid).anonymous
    guest.free(2560, 2048)
    assert held - mappings.footprint(guest.process.pid).anonymous > 7 << 20
    guest.sleep()
    assert ram.size(guest.folder) // (1 << 20) == 10
    guest.wake()
    guest.free(1024, 1536)
    guest.sleep()
    assert ram.size(guest.folder) // (1 << 20) == 4


def test_a_fork_shares_its_parents_file_until_it_has_changed_much(new_guest):
    fork = new_guest(parent := new_guest())
    fork.wake()
    fork.write(7, 3, 2)
    fork.sleep()
    assert fork.folder.ram.samefile(parent.folder.ram)
    assert fork.folder.overlay.stat().st_size // PAGE == 3
    saved = ram.identity(fork.folder)
    fork.folder.overlay.rename(aside := fork.folder.path / "aside")
    assert ram.identity(fork.folder) != saved
    aside.rename(fork.folder.overlay)

    fork.wake()
    fork.write(2048, 2048, 3)
    fork.sleep()
    assert sorted(os.listdir(fork.folder.path)) == ["devices", "ram"]
    assert not ram.is_shared(fork.folder)
    for guest in (fork, parent):
        guest.wake()


def test_a_file_that_a_vm_still_maps_is_not_taken_for_unshared(new_guest):
    fork = new_guest(parent := new_guest())
    fork.wake()
    fork.write(2048, 2048, 2)
    fork.save()  # It has a file of its own now, and runs on with the old one.
    parent.wake()
    parent.write(0, 1024, 3)
    parent.sleep()
    fork.do("pass")


@pytest.mark.parametrize("is_shared", [True, False])
def test_after_a_copy_ahead_a_save_writes_only_what_differs(new_guest, monkeypatch, tmp_path, is_shared):
    parent = new_guest()
    (guest := new_guest(parent) if is_shared else parent).wake()
    guest.write(0, 4096, 2)

    def keep_running(left):
        if left < 2 << 20:  # Behind the copy.
            guest.write(3, 1, 3)
        return False

    guest.copy_ahead(keep_running)
    guest.write(2000, 2, 4)
    guest.write(9000, 1, 5)
    guest.free(10, 1)
    guest.free(3000, 1)
    written, pwrite = [], os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *all: written.append(len(all[1])) or pwrite(*all))
    guest.save()
    assert 4 <= sum(written) // PAGE <= 6
    guest.do(f"open({str(seen := tmp_path / 'seen')!r}, 'wb', buffering=0).write(memory)")
    assert hash(guest.folder.ram.read_bytes()) == hash(seen.read_bytes())  # Freed pages too.
    guest.end()
    for each in {guest, parent}:
        each.wake()


def test_few_changes_are_not_copied_ahead_and_a_copy_that_is_given_up_leaves_nothing(new_guest):
    (fork := new_guest(parent := new_guest())).wake()
    fork.write(7, 3, 2)
    fork.copy_ahead()
    fork.sleep()
    assert fork.folder.ram.samefile(parent.folder.ram)
    fork.wake()
    fork.write(0, 4096, 3)
    with pytest.raises(SaveAbandoned):
        fork.copy_ahead(lambda left: left < 2 << 20)
    assert not fork.folder.partial_ram.exists()


def test_the_ram_of_a_process_that_has_ended_is_not_saved(new_guest):
    (guest := new_guest()).wake()
    guest.process.kill()
    os.waitid(os.P_PID, guest.process.pid, os.WEXITED | os.WNOWAIT)
    with pytest.raises(ProcessLookupError):
        guest.save()


def test_a_process_that_cannot_be_given_its_ram_is_ended(new_guest):
    guest = new_guest()
    guest.wake()
    with pytest.raises(OSError, match="Bad file descriptor"):  # It has closed the file since.
        guest_ram.map_privately(guest.process.pid, guest.folder)
    assert guest.process.stdout.readline() == ""


@pytest.mark.parametrize("seed", range(4))
def test_no_history_of_writes_saves_and_forks_loses_or_mixes_a_page(new_guest, tmp_path, seed):
    random, guests, snapshots = Random(seed), [new_guest()], MemorySnapshots(tmp_path)

    def as_uploaded(guest):
        with snapshots.reader("box", guest.folder.path.name, "ram") as reader:
            step = 257 * PAGE
            data = b"".join(
                bytes(length) if reader.is_hole(at, at + length) else reader.read(at, length)
                for at in range(0, SIZE, step)
                for length in [min(step, SIZE - at)]
            )
        return data[PAGE - 1 :: PAGE]

    for _ in range(60):
        guest, count = random.choice(guests), random.choice([1, 1, 5, 300, 2000])
        page = random.randrange(PAGES - count)
        if guest.process is None:
            guest.check(as_uploaded(guest))
            if len(guests) < 4 and random.random() < 0.5:
                guests.append(new_guest(guest))
            elif len(guests) > 1 and random.random() < 0.3:
                ram.discard(guest.folder)
                guests.remove(guest)
                continue
            guest.wake()
        write = partial(guest.write, page, count, random.randrange(256))
        undone = partial(guest.save, lambda _: random.random() < 0.2)
        with contextlib.suppress(SaveAbandoned):
            free = partial(guest.free, page, count)
            random.choice([write, write, write, free, guest.copy_ahead, undone, guest.sleep])()
    for guest in guests:
        if guest.process:
            guest.sleep()
        guest.wake()
