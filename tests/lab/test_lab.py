"""Real OpenZFS and KVM. These share one lab and one server, and run in order.

Any of the heavy ones may be left out, so each counts only on what the main story has left behind.
Those that CI runs alone do not count even on that.
"""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from box_app.host import accelerator
from box_client import errors
from box_client.types import BuildImage, ExecStart
from box_hypervisor.jail import FIRST_ID
from tests.lab.image import CHECKOUT
from tests.lab.machine import LAB_CACHE, Lab, LabHost
from tests.support import small_image
from tests.support.certificates import self_signed
from tests.support.cold_files import COLD_CHUNK, COLD_SUM, READ_COLD, WRITE_COLD, wait_until_fetched
from tests.support.host import COUNTER, NEXT_COUNT, Host
from tests.support.story import live_in_a_box_and_lose_its_host
from tests.support.waiting import until
from tests.torture.user import User

SHAPE = {"memory": "1G", "cpus": 1}

pytestmark = [
    pytest.mark.lab,
    pytest.mark.timeout(2400),
    pytest.mark.skipif(os.geteuid() != 0, reason="building the lab needs root"),
]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(folder := tmp_path_factory.mktemp("lab")).start()
    yield lab
    lab.stop()
    (folder / "ssh").unlink(missing_ok=True)  # ssh may be removing its control socket just now.
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def bucket(s3, tmp_path_factory):
    """With the image's chunks in it already: compressing them in the lab would take minutes."""
    variables = s3.new_bucket()
    host = Host(tmp_path_factory.mktemp("seed"), **variables).start()
    host.api.checkpoint(host.create("seed", memory="1G").name, wait=True)
    host.api.delete("seed", purge=True)
    until(lambda: not host.catalog("select id from boxes"), "the bucket knows")
    host.close()
    return variables


@pytest.fixture(scope="module")
def server(bucket, lab, tmp_path_factory):
    """The bucket comes first, since the lab's image may still be being built."""
    lab.sh("zfs create -V 8M tank/bystander")
    server = LabHost(lab, tmp_path_factory.mktemp("server"), bucket | {"BOX_SPARES": "0"}).install()
    yield server
    server.close()


@contextlib.contextmanager
def spares_on(server):
    def restart_with(count):
        server.lab.sh(f"sed -i '/^BOX_SPARES=/s/[01]/{count}/' /etc/box/environment; systemctl restart box")
        server.start()

    restart_with(1)
    try:
        yield
    finally:
        restart_with(0)


def zvol_of(server, name):
    box_id = server.api.info(name).id
    query = f"select head from boxes where id = '{box_id}'"
    catalog = f"{server.settings['BOX_HOME']}/catalog.db"
    script = f'import sqlite3; print(*sqlite3.connect("{catalog}").execute("{query}").fetchone())'
    head = server.lab.sh("python3", input=script.encode())
    return server.lab.sh(f"zfs list -Ho name -t volume | grep {head}")


def stamp_of_zvols(lab):
    return int(lab.sh("zfs get -rHo value -s local box:stamp tank/box").split()[-1])


def wait_until_no_zvol_is_left(lab):
    listing = "zfs list -Hro name,origin -t volume,snapshot tank/box"
    try:
        until(lambda: not lab.sh(listing), "no zvol is left", 300)
    except AssertionError as failure:
        failure.add_note(lab.sh(f"{listing}; ls -l /proc/[0-9]*/fd/* 2>/dev/null | grep /dev/zd; true"))
        raise


def hash_in_lab(server, name):
    return server.lab.sh(f"udevadm settle; md5sum /dev/zvol/{zvol_of(server, name)}").split()[0]


def hash_outside(host, name, checkpoint):
    disk, raw = host.disk_of(name, checkpoint), host.folder / "disk.raw"
    subprocess.run(["qemu-img", "convert", "-U", "-f", disk.suffix[1:], "-O", "raw", disk, raw], check=True)
    with raw.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()


def test_the_installer_sets_up_a_server_on_zfs_and_kvm(server):
    status = server.json("status")
    assert (status["accelerator"], status["volumes"]) == ("kvm", "zfs")
    assert "zvols under tank/box" in server.installer_said
    assert server.lab.sh("systemctl is-enabled box; stat -c %a /etc/box/environment").split() == [
        "enabled",
        "600",
    ]
    assert "zfs" in server.lab.sh("box status")
    assert 'BOX_ACCELERATOR="kvm"' in server.lab.sh("cat /etc/box/environment")
    history = json.loads(server.lab.sh(f"cat {server.settings['BOX_HOME']}/{accelerator.HISTORY_FILE}"))
    assert history["has_run_on_kvm"]
    assert "sse2" in history["platforms"]["kvm"]["features"]


@pytest.mark.heavy(seconds=150)
def test_a_vm_on_a_zvol_is_jailed_and_keeps_its_limits_through_a_restart(server):
    lab = server.lab
    assert "each VM has a cgroup" in server.installer_said
    server.create_small("jailed", memory="1G")
    server.sh("jailed", f"echo before > file; {COUNTER}")
    saved = server.api.checkpoint("jailed").id
    server.sh("jailed", "echo after > file")
    server.api.sleep("jailed")
    devices = f"{server.settings['BOX_HOME']}/machines/{server.api.info('jailed').id}/devices"
    assert accelerator.KVM_CLOCK in lab.run(f"cat {devices}").stdout
    assert server.sh("jailed", NEXT_COUNT) == "1"
    assert {"sse2", "svm", "vmx"} & set(server.sh("jailed", "cat /proc/cpuinfo").split()) == {"sse2"}
    (pid,) = server.vms()
    assert int(lab.sh(f"ps -o uid= -p {pid}")) == FIRST_ID + int(pid)
    assert lab.sh(f"grep CapBnd /proc/{pid}/status").split()[1] == "0" * 16
    zvol = lab.sh(f"udevadm settle; basename $(realpath /dev/zvol/{zvol_of(server, 'jailed')})")
    assert lab.sh(f"ls /proc/{pid}/root/dev").split() == ["kvm", "null", "urandom", zvol]

    lab.sh("systemctl restart box")
    assert (server.start().sh("jailed", NEXT_COUNT), server.vms()) == ("2", [pid])
    group = f"/system.slice/box-vms.service/vm-{pid}"
    assert lab.sh(f"cat /proc/{pid}/cgroup") == f"0::{group}"
    limits = lab.sh(f"cd /sys/fs/cgroup{group} && cat memory.max cpu.max pids.max").splitlines()
    assert limits == [str((1024 + 32 + 768) << 20), "200000 100000", "257"]
    server.api.restore("jailed", saved)
    assert server.sh("jailed", "cat file") == "before"
    server.api.delete("jailed", purge=True)


@pytest.mark.heavy(seconds=200)
def test_spares_take_zvols_and_a_tight_cgroup_kills_no_box(server):
    lab, group = server.lab, "/sys/fs/cgroup/system.slice/box-vms.service"
    with spares_on(server):
        server.create_small("idle", memory="1G")
        server.sh("idle", f"echo before > file; {COUNTER}")
        saved = server.api.checkpoint("idle").id
        server.api.restart("idle")
        server.wait_for_spares(2)
        backed_up_at = stamp_of_zvols(lab)
        server.create_small("busy", memory="1G")
        server.api.restore("idle", saved)
        assert server.metric("box_spares_used_total") == 2
        # Or a backup of BOX_HOME from before would start, and take the new box's zvol for a spare's.
        until(lambda: stamp_of_zvols(lab) > backed_up_at, "the zvols are known to be newer")
    assert server.sh("idle", f"cat file; {COUNTER}") == "before"
    assert server.sh("busy", "hostname") == "busy"

    # Less than the two of them will hold. The lab's BOX_HOME is in RAM, but the service pays for that.
    lab.sh(f"echo 480M > {group}/memory.max")
    try:
        fill = "for n in $(seq 45); do yes $n | head -c 10M > /dev/shm/$n; sleep 1; done"
        assert server.sh("busy", f"{fill}; head -qn1 /dev/shm/1 /dev/shm/45").split() == ["1", "45"]
        assert server.state("idle") == "asleep"
        assert "woke" in [each.kind for each in server.api.events("busy")]
        assert "oom_kill 0" in lab.sh(f"cat {group}/memory.events")
    finally:
        lab.sh(f"echo max > {group}/memory.max")
    assert server.sh("idle", NEXT_COUNT) == "1"
    for name in ("idle", "busy"):
        server.api.delete(name, purge=True)


@pytest.mark.heavy(seconds=50)
def test_the_unit_imports_and_builds_images_for_zvols(server):
    server.api.import_image("imported", small_image.archive())
    server.api.build_image(
        "built", BuildImage(image="imported", script="echo made > /mark", **SHAPE, disk="2G")
    )
    server.create("made", image="built", **SHAPE)
    for image in ("imported", "built"):
        server.api.remove_image(image)
    assert server.sh("made", "cat /mark") == "made"
    server.api.delete("made", purge=True)


@pytest.mark.heavy(seconds=200)
def test_a_zvol_takes_a_forks_disk_and_its_box_wakes_for_its_own_job(server):
    server.create_small("keeper", **SHAPE, disk="2G")
    server.sh("keeper", "echo first > answer")
    server.cli("fork", "keeper", "attempt")
    server.sh("attempt", "echo better > answer")
    undo = server.json("restore", "keeper", "--from", "attempt")["undo"]
    server.api.delete("attempt", purge=True)
    server.cli("rename", "keeper", "kept")
    assert server.sh("kept", "hostname; cat answer").split() == ["kept", "better"]
    server.api.restore("kept", undo)
    assert server.sh("kept", "cat answer") == "first"

    server.sh("kept", "sh -c 'sleep 75; echo done > job' >/dev/null 2>&1 &")
    server.cli("set", "kept", "--idle", "2s")
    (woke,) = until(lambda: list(server.api.events("kept", kinds=["woke"])), "it wakes by itself", 300)
    assert woke.details["why"] == "a background job: sleep 75"
    server.wait_for_state("kept", "asleep")
    assert server.sh("kept", "cat job") == "done"
    server.api.delete("kept", purge=True)


def test_the_main_story(server):
    # Removing all of /usr takes five minutes in a guest of an emulated host.
    live_in_a_box_and_lose_its_host(server, "--memory=1G", "--cpus=1", "--disk=2G", wrecked="/usr/bin")
    (pid,) = server.vms()
    assert "anon_inode:kvm-vm" in server.lab.sh(f"readlink /proc/{pid}/fd/*")


@pytest.mark.heavy(seconds=200)
def test_checkpoints_cross_between_qcow2_and_zfs_unchanged(server, new_host, bucket):
    laptop = new_host(**bucket).start()
    laptop.create_small("travel", memory="1G")
    laptop.sh("travel", "head -c 20M /dev/urandom > a; head -c 5M /dev/urandom > b; sha256sum b > sums")
    laptop.api.stop("travel")
    there = laptop.api.archive("travel").checkpoint
    laptop.cli("recover", "travel", "--as", "original", "--fetch")
    server.cli("recover", "travel", "--fetch")
    assert hash_in_lab(server, "travel") == hash_outside(laptop, "original", there)

    server.sh("travel", "sha256sum -c sums && rm a && sync && sudo fstrim / && echo on-zfs > c")
    server.api.stop("travel")
    back = server.api.checkpoint("travel", wait=True).id
    laptop.cli("recover", "travel", "--as", "returned", "--fetch")
    assert hash_outside(laptop, "returned", back) == hash_in_lab(server, "travel")
    assert laptop.sh("returned", "sha256sum --quiet -c sums && cat c") == "on-zfs"
    server.api.delete("travel", purge=True)


@pytest.mark.heavy(seconds=300)
def test_a_box_starts_before_its_download_and_moves_onto_a_zvol_while_it_runs(server, new_host, bucket, s3):
    lab, laptop = server.lab, new_host(**bucket).start()
    laptop.create_small("lazy", memory="1G")
    laptop.sh("lazy", WRITE_COLD)
    laptop.api.stop("lazy")
    laptop.api.archive("lazy")
    name, prefix = bucket["BOX_BUCKET"].removeprefix("s3://").split("/", 1)
    cold = {"Bucket": name, "Key": f"{prefix}/chunks/{COLD_CHUNK[:2]}/{COLD_CHUNK}"}
    withheld = s3.client.get_object(**cold)["Body"].read()
    s3.client.delete_object(**cold)

    others = set(server.vms())
    server.cli("recover", "lazy")
    assert server.sh("lazy", f"echo first > file; {COUNTER}{NEXT_COUNT}") == "1"
    saved = server.api.checkpoint("lazy", wait=True).id
    server.cli("fork", "lazy", "twin")
    server.api.sleep("twin")
    lab.sh("systemctl restart box")
    writer = "n=0; while test ! -e stop; do n=$((n + 1)); echo $n >> log; sync; sleep 0.2; done; echo $n"
    writing = server.start().api.start("lazy", ExecStart(command=writer))
    assert all(server.api.info(each).fetched < 1 for each in ("lazy", "twin"))
    (pid,) = set(server.vms()) - others

    s3.client.put_object(**cold, Body=withheld)
    wait_until_fetched(server, "lazy", "twin")
    zvol = lab.sh(f"udevadm settle; basename $(realpath /dev/zvol/{zvol_of(server, 'lazy')})")
    until(lambda: not lab.sh(f"ls {server.settings['BOX_HOME']}/volumes"), "no layer is left", 300)
    files = lab.sh(f"readlink /proc/{pid}/fd/*")
    assert f"/dev/{zvol}" in files and "qcow2" not in files
    server.sh("lazy", "echo second > file; : > stop")
    count = int(b"".join(each.data for each in writing.output()))
    server.api.stop("lazy")
    lab.sh(f"udevadm settle; e2fsck -fn /dev/{zvol}")
    expected = [COLD_SUM, "second", *map(str, range(1, count + 1))]
    assert server.sh("lazy", f"{READ_COLD}; cat file log").split() == expected
    assert server.sh("twin", f"{READ_COLD}; cat file").split() == [COLD_SUM, "first"]

    # With no checkpoint, what it flushes on the zvol reaches another host.
    server.sh("lazy", "echo third > file; sync")
    until(lambda: server.api.info("lazy").behind_seconds == 0, "the bucket has caught up", 300)
    laptop.cli("recover", "lazy", "--as", "copy")
    assert laptop.sh("copy", "cat file") == "third"
    server.api.restore("lazy", saved)
    assert server.sh("lazy", "cat file") == "first"
    for each in ("lazy", "twin"):
        server.api.delete(each, purge=True)


@pytest.mark.heavy(seconds=130)
def test_a_full_pool_pauses_the_writer_until_there_is_room_and_corrupts_nothing(server):
    lab = server.lab
    wait_until_fetched(server, "story")  # Until then, a recovered box is not on a zvol.
    server.sh("story", "head -c 2M /dev/urandom > noise; sync")
    lab.sh(
        f"zpool sync; zfs set quota={int(lab.sh('zfs get -Hpo value used tank/box')) + (4 << 20)} tank/box"
    )
    writing = server.api.start(
        "story", ExecStart(command="for n in $(seq 20); do cp noise copy$n; sync; sleep 0.5; done")
    )
    until(lambda: "paused" in (server.api.info("story").notice or ""), "the box is paused", 300)
    assert "disk is full" in server.cli("checkpoint", "story", status=1).stderr
    lab.sh("zfs set quota=none tank/box")
    list(writing.output())
    assert writing.exit_code == 0
    server.sh(
        "story",
        "echo 3 | sudo tee /proc/sys/vm/drop_caches; for copy in copy*; do cmp noise $copy || exit; done",
    )
    assert server.sh("story", "cat /sys/fs/ext4/vdb/errors_count") == "0"


@pytest.mark.heavy(seconds=150)
def test_zvols_grow_fork_with_memory_and_give_their_space_back(server):
    lab = server.lab
    wait_until_fetched(server, "story")  # Until then, a recovered box is not on a zvol.
    server.sh("story", COUNTER)
    server.cli("set", "story", "--disk", "3G")
    assert int(server.sh("story", "df --output=size -BM / | tail -1 | tr -dc 0-9")) > 2800
    assert lab.sh(f"zfs get -Ho value refreservation,compression,volmode {zvol_of(server, 'story')}").split()[
        ::2
    ] == ["none", "dev"]
    assert "ID_FS_TYPE" not in lab.sh(f"udevadm info /dev/zvol/{zvol_of(server, 'story')}")

    server.cli("fork", "story", "twin", "--memory")
    server.api.delete("story", purge=True)
    assert server.sh("twin", f"hostname; {NEXT_COUNT}").split() == ["twin", "1"]
    vms = server.vms()
    lab.sh("systemctl restart box")
    assert (server.start().sh("twin", NEXT_COUNT), server.vms()) == ("2", vms)

    server.api.delete("twin", purge=True)
    wait_until_no_zvol_is_left(lab)
    assert lab.sh("zfs list -Hro name -t all tank/bystander") == "tank/bystander"


@pytest.mark.parametrize(
    "files",
    [
        pytest.param(["volumes", "zfs"], id="contract", marks=pytest.mark.heavy(seconds=90)),
        pytest.param(["exports"], id="exports", marks=pytest.mark.heavy(seconds=120)),
        pytest.param(["model"], id="model", marks=pytest.mark.heavy(seconds=170)),
        pytest.param(["lazy_starts"], id="lazy", marks=pytest.mark.heavy(seconds=400)),
        pytest.param(["shared_room"], id="room", marks=pytest.mark.heavy(seconds=400)),
    ],
)
def test_the_volume_contract_and_the_model_hold_on_zfs(lab, server, files):
    lab.sh("zfs create -p tank/tests")
    suite = " ".join(f"tests/contract/test_{name}.py" for name in files)
    output = lab.sh(
        f"cd {CHECKOUT} && TEST_ZFS_DATASET=tank/tests "
        f".venv/bin/pytest -q --tb=short --confcutdir=tests/contract {suite} "
        "-k 'not (long_history or trails or order1)'"
    )
    assert " passed" in output
    assert "skipped" not in output


@pytest.fixture(scope="module")
def lasting(server):
    """The server, installed again with TLS, and with its state on a disk that outlasts a boot."""
    server.create_small("first", memory="1G")  # A template boots far more quickly while the state is in RAM.
    for box in server.api.boxes():  # Whichever tests ran before, the new home starts with an empty pool.
        server.api.delete(box.name, purge=True)
    wait_until_no_zvol_is_left(server.lab)
    certificate = self_signed(server.folder / "both.pem")
    server.lab.sh(f"cp -a {LAB_CACHE} /srv/cache; cat > /etc/box/both.pem", input=certificate.read_bytes())
    server.settings |= {
        "BOX_HOME": "/srv/home",
        "BOX_CACHE": "/srv/cache",
        "BOX_TLS_CERT": "/etc/box/both.pem",
    }
    server.scheme = "https"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(certificate))
        yield server.install()


@pytest.mark.heavy(seconds=480, alone=True)
def test_a_box_counts_on_through_a_restart_of_the_service_and_a_reboot_of_the_host(lasting):
    lab = lasting.lab
    lasting.create_small("box", memory="1G")
    assert lasting.sh("box", f"{COUNTER}{NEXT_COUNT}") == "1"
    lab.sh("systemctl restart box")
    assert lasting.start().sh("box", NEXT_COUNT) == "2"
    lab.run("systemctl reboot")
    lab.process.wait(600)
    lab.boot()
    assert lasting.start().sh("box", NEXT_COUNT) == "3"
    lasting.api.delete("box", purge=True)


@pytest.mark.heavy(seconds=540, alone=True)
def test_a_power_cut_during_a_sleep_a_checkpoint_and_a_restore_loses_nothing(lasting):
    rounds = {"sleeper": ("wake", "sleep"), "saver": ("checkpoint",), "restorer": ("restore",)}
    users = [User(lasting, lasting.create_small(name, memory="1G"), Random(name)) for name in rounds]
    for user in users:
        for action in ("write", "checkpoint", "write"):
            user.act(action)

    def keep_at_it(user):
        with pytest.raises(errors.Unreachable):
            for action in itertools.cycle(rounds[user.name]):
                user.act(action)

    with ThreadPoolExecutor() as threads:
        working = [threads.submit(keep_at_it, user) for user in users]
        try:
            until(lambda: len(users[2].saved) > 1, "a restore has been answered", 600)
            until(lambda: users[0].doing == "sleep", "a sleep is under way", 600)
            time.sleep(Random().random() / 2)  # Where in it the cut falls.
        finally:
            lasting.lab.stop()
    for each in working:
        each.result()
    lasting.lab.boot()
    lasting.start()
    for user in users:
        user.take_stock()
        lasting.api.stop(user.name)
        zvol = f"/dev/zvol/{zvol_of(lasting, user.name)}"
        lasting.lab.sh(f"udevadm settle; e2fsck -fn {zvol}")
        lasting.api.delete(user.name, purge=True)
    wait_until_no_zvol_is_left(lasting.lab)
    assert lasting.vms() == []
