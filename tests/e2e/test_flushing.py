"""What Box says that it has written is on the disk, whatever happens next."""

import io
import tarfile

import pytest

from box_client import errors
from tests.support.file_changes import CHANGES, LIST, PREPARE
from tests.support.waiting import until


@pytest.fixture(scope="module")
def victim(host):
    yield host.create("victim").name
    host.api.delete("victim", purge=True)


def crash(host, box):
    host.vm_of(box).kill()
    host.wait_for_state(box, "stopped")


def commit_names(host, box):
    """As ext4 does every 5 s: names reach the disk, and data that nobody has flushed does not."""
    host.sh(box, "dd if=/dev/zero of=/var/tmp/commit count=1 conv=fsync")


@pytest.mark.heavy(seconds=10)
def test_the_files_that_a_box_is_given_at_its_start_survive_a_kill(host, victim):
    given = "cat /etc/hostname /etc/hosts /etc/resolv.conf /etc/pip.conf"
    before = host.sh(victim, given)
    assert "nameserver" in before
    commit_names(host, victim)
    crash(host, victim)
    assert host.sh(victim, given) == before


def test_a_folder_that_cp_has_copied_survives_a_kill(host, victim, tmp_path):
    (tmp_path / "m").mkdir()
    for number in range(20):
        (tmp_path / f"m/{number}").write_text("new\n")
    host.sh(victim, "mkdir m; for n in $(seq 0 14); do echo old > m/$n; done; sync")
    host.cli("cp", tmp_path / "m", f"{victim}:")
    commit_names(host, victim)
    crash(host, victim)
    assert host.sh(victim, "cat m/*").split() == ["new"] * 20


@pytest.mark.heavy(seconds=12)
def test_a_kill_during_a_copy_leaves_each_file_old_or_new(host, victim):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name in "abc":
            member = tarfile.TarInfo(name)
            member.size = 1 << 20
            tar.addfile(member, io.BytesIO(b"n" * member.size))

    def interrupted():
        yield packed.getvalue()[: 5 << 19]
        host.sh(
            victim, "until [ $(cat half/.b* half/* | wc -c) -gt 2200000 ]; do sleep 0.1; done", timeout=120
        )
        commit_names(host, victim)
        crash(host, victim)

    host.sh(victim, "mkdir half; echo old | tee half/a half/b half/c; sync")
    with pytest.raises(errors.VmFailed, match="stopped"):
        host.api.write_folder(victim, "half", interrupted())
    assert set(host.sh(victim, "for f in half/{a,b,c} half/*; do wc -c < $f || exit; done").split()) <= {
        "4",
        str(1 << 20),
    }


@pytest.mark.heavy(seconds=10)
@pytest.mark.parametrize(("change", "expected"), CHANGES.values(), ids=CHANGES)
def test_any_other_change_that_was_acknowledged_survives_a_kill(host, victim, tmp_path, change, expected):
    # With no commit of its own for an hour, so that only a flush can save the change.
    host.sh(victim, "mount -o remount,commit=3600,noauto_da_alloc /", user="root")
    host.sh(victim, PREPARE)
    change(host, victim, tmp_path)
    crash(host, victim)
    assert host.sh(victim, LIST).split() == expected.split()


@pytest.mark.heavy(seconds=15)
def test_a_write_that_is_only_in_the_page_cache_is_not_called_backed_up(host, new_box):
    def listed():
        return host.api.boxes(prefix=name)[0].behind_seconds

    name = new_box(idle="never")
    host.sh(name, "echo old > old")
    host.api.checkpoint(name, wait=True)
    until(lambda: listed() == 0, "the bucket has everything")
    host.sh(name, "echo new > new")
    assert host.api.info(name).behind_seconds > 0
    assert listed() > 0

    host.api.checkpoint(name, wait=True)
    until(lambda: listed() == 0, "the bucket has everything")
    host.sh(name, "rm old")
    until(listed, "the journal has the removal")
