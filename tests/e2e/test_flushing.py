"""What Box says that it has written is on the disk, whatever happens next."""

import io
import subprocess
import tarfile

import pytest

from box_client import errors
from box_client.deepagents import BoxSandbox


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


def sprites(method, route, **fields):
    def call(host, box, _):
        given = {"params" if method == "DELETE" else "json": fields}
        host.http.request(method, f"/v1/sprites/{box}/fs/{route}", **given).raise_for_status()

    return call


def edit(host, box, _):
    assert BoxSandbox(host.api.box(box)).edit("/workspace/a", "old", "new").occurrences == 1


def delete(host, box, _):
    assert not BoxSandbox(host.api.box(box)).delete("/workspace/a").error


def scp(host, box, tmp_path):
    (tmp_path / "new").write_text("new\n")
    argv = ["scp", "-s", *host.ssh_options(), tmp_path / "new", f"{box}@127.0.0.1:/workspace/b"]
    subprocess.run(argv, env=host.env, check=True)


CHANGES = {
    "delete": (sprites("DELETE", "delete", path="/workspace/a"), ""),
    "rename": (sprites("POST", "rename", source="/workspace/a", dest="/workspace/b"), "b 644 old"),
    "copy": (sprites("POST", "copy", source="/workspace/a", dest="/workspace/b"), "a 644 old b 644 old"),
    "chmod": (sprites("POST", "chmod", path="/workspace/a", mode="600"), "a 600 old"),
    "deepagents edit": (edit, "a 644 new"),
    "deepagents delete": (delete, ""),
    "scp": (scp, "a 644 old b 644 new"),
}


@pytest.mark.heavy(seconds=10)
@pytest.mark.parametrize(("change", "expected"), CHANGES.values(), ids=CHANGES)
def test_any_other_change_that_was_acknowledged_survives_a_kill(host, victim, tmp_path, change, expected):
    # With no commit of its own for an hour, so that only a flush can save the change.
    host.sh(victim, "mount -o remount,commit=3600,noauto_da_alloc /", user="root")
    host.sh(victim, "rm -f *; echo old > a; sync", cwd="/workspace")
    change(host, victim, tmp_path)
    crash(host, victim)
    left = host.sh(victim, "for f in $(ls); do stat -c '%n %a' $f; cat $f; done", cwd="/workspace")
    assert left.split() == expected.split()
