"""A real guest's RAM: what it costs the host, and that no page is lost on the way to a file and back."""

import sys

import pytest

from box_client import errors
from box_client.types import ExecStart, Fork
from box_hypervisor import mappings, ram
from tests.support import crashing_service
from tests.support.made_up_cgroup import MadeUpCgroup
from tests.support.other_qemu import other_qemu
from tests.support.waiting import until

MIB = 1 << 20
DIGESTS = "cksum /dev/shm/*"


def write(host, name, file, mebibytes):
    """Different in every page, and at every call. Returns the digests of all such files."""
    program = f'my $n = rand; print pack("da4088", $n++, "x") for 1..{mebibytes * 256}'
    return host.sh(name, f"perl -e '{program}' 1<> /dev/shm/{file} && {DIGESTS}")


def anonymous(host, name):
    return mappings.footprint(host.vm_of(name).pid).anonymous


def test_a_new_box_shares_the_template_and_sleeps_with_only_what_it_has_changed(host, box, shared):
    folder = host.folder_of(box)
    before = folder.ram.stat().st_mtime_ns
    digests = write(host, box, "small", 2)
    host.api.sleep(box)
    assert folder.ram.stat().st_mtime_ns == before
    assert any(map(folder.ram.samefile, (host.home / "objects").iterdir()))
    assert folder.overlay.stat().st_size > 2 * MIB
    assert host.sh(box, DIGESTS) == digests


@pytest.mark.heavy(seconds=40)
@pytest.mark.parametrize("qemu", ["this machine's", "the other Debian's"])
def test_ram_is_whole_through_every_kind_of_sleep_and_freed_pages_go_back(new_host, qemu):
    host = new_host()
    if qemu != "this machine's":
        host.env["PATH"] = f"{other_qemu()[0]}:{host.env['PATH']}"
    host.start().create("parent", memory="513M")
    folder = host.folder_of("parent")
    digests = write(host, "parent", "large", 100)
    host.api.sleep("parent")
    assert not (ram.is_shared(folder) or folder.overlay.exists())
    assert host.sh("parent", DIGESTS) == digests
    own, written = folder.ram.stat(), host.vm_of("parent").io_counters().write_bytes
    digests = write(host, "parent", "large", 100)
    assert host.vm_of("parent").io_counters().write_bytes - written < 10 * MIB

    host.api.fork("parent", Fork(names=["fork"], memory=True))
    assert host.folder_of("fork").ram.stat().st_ino == own.st_ino
    changed = write(host, "parent", "large", 3)
    saved = host.api.checkpoint("parent", memory=True, wait=True).id
    assert folder.ram.stat().st_ino == own.st_ino
    assert host.sh("fork", DIGESTS) == digests

    write(host, "fork", "large", 100)
    held = anonymous(host, "fork")
    host.sh("fork", "rm /dev/shm/large")
    until(lambda: anonymous(host, "fork") < held - 40 * MIB, "the host has the freed pages back")
    host.api.archive("parent")  # The bucket gets the overlay and its file as one.
    assert host.sh("parent", DIGESTS) == changed
    host.api.restore("parent", saved)
    assert host.sh("parent", DIGESTS) == changed


@pytest.mark.heavy(seconds=30)
def test_a_crash_halfway_through_copying_ram_loses_none_of_it(new_host, tmp_path):
    host = new_host(CRASH_AT=(countdown := tmp_path / "countdown"))
    host.command = [sys.executable, crashing_service.__file__]
    host.start().create("large")
    folder = host.folder_of("large")
    for makes_a_new_file in (True, False):
        digests = write(host, "large", "large", 100)
        countdown.write_text("3")  # After the freeze, the pause and the first piece.
        with pytest.raises(errors.Unreachable):
            host.api.sleep("large")
        host.process.wait()
        assert folder.partial_ram.exists() == makes_a_new_file
        assert host.start().sh("large", DIGESTS) == digests
        assert not folder.partial_ram.exists()
        host.api.sleep("large")
        assert [path.name for path in folder.path.glob("ram*")] == ["ram"]
        assert host.sh("large", DIGESTS) == digests


@pytest.mark.heavy(seconds=20)
def test_a_memory_checkpoint_copies_much_ram_before_it_halts_the_guest(new_host, tmp_path):
    host = new_host(CRASH_AT=(countdown := tmp_path / "countdown"))
    host.command = [sys.executable, crashing_service.__file__]
    host.start().create("large")
    folder, digests = host.folder_of("large"), write(host, "large", "large", 100)
    host.api.checkpoint("large", wait=True)
    countdown.write_text("1")  # After the first piece, unless a freeze comes before it.
    with pytest.raises(errors.Unreachable):
        host.api.checkpoint("large", memory=True)
    host.process.wait()
    assert folder.partial_ram.exists()
    assert host.start().sh("large", DIGESTS) == digests
    assert not folder.partial_ram.exists()
    host.api.checkpoint("large", memory=True)
    assert host.sh("large", DIGESTS) == digests


@pytest.mark.heavy(seconds=25)
def test_when_memory_is_nearly_gone_a_busy_box_is_paged_out_and_its_command_goes_on(new_host, tmp_path):
    cgroup = MadeUpCgroup(tmp_path / "cgroup")
    host = new_host(BOX_CGROUP=cgroup.path).start()
    host.create("busy")
    digests = write(host, "busy", "large", 150)
    command = host.api.start("busy", ExecStart(command=f"read _; {DIGESTS}"))
    cgroup.leave(100 * MIB)
    until(lambda: "woke" in [each.kind for each in host.api.events("busy")], "it has slept and woken")
    assert anonymous(host, "busy") < 150 * MIB
    command.write(b"\n")
    assert b"".join(data for data, _ in command.output()).decode().strip() == digests
