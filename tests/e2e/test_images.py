"""Images of one's own: imported, built and made of checkpoints."""

import gzip
import os
import subprocess

import pytest

from box_client import errors
from box_client.types import BuildImage, Fork, NetworkPolicy
from tests.support import containers
from tests.support.containers import file, tar, tar_of
from tests.support.host import COUNTER, NEXT_COUNT, SMALL
from tests.support.waiting import until

pytestmark = pytest.mark.heavy(seconds=110)

SIZES = {key: SMALL[key] for key in ("memory", "cpus", "disk")}
SIZE_OPTIONS = [f"--{key}={value}" for key, value in SIZES.items()]
ENV = ["GREETING=it's $HOME", "PATH=/opt/bin:/bin"]


@pytest.fixture(scope="module")
def busybox():
    return containers.busybox_layer()


@pytest.fixture(scope="module")
def layout(busybox):
    lower = tar(file("data/old"), file("data/owned", uid=7, gid=8, mode=0o4750))
    return containers.oci_layout({"amd64": [busybox, lower, tar(file("data/.wh.old"))]}, ENV)


@pytest.fixture
def tiny(host, layout):
    yield host.api.import_image("tiny", tar_of(layout)).name
    for image in host.api.images():
        if image.created_at:
            host.api.remove_image(image.name)
    assert not os.listdir(host.home / "images")


def own_images(host):
    return [image["name"] for image in host.json("image", "list") if image["created_at"]]


def test_an_oci_image_with_only_busybox_runs_sleeps_wakes_and_takes_ssh_and_sftp(
    host, new_box, layout, tmp_path
):
    for name, content in layout.items():
        (path := tmp_path / "oci" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    assert host.json("image", "import", "Busy", tmp_path / "oci")["name"] == "busy"
    box = new_box(image="busy")
    assert host.json("image", "remove", "busy")["removed"]

    assert (
        host.sh(box, "ls /data; stat -c '%u %g %a' /data/owned; test ! -e /lib -a ! -e /usr/bin")
        == "owned\n7 8 4750"
    )
    assert host.sh(box, "id -un; hostname; cat /etc/hostname").split() == ["root", box, box]
    assert box in host.sh(box, "box info")
    host.sh(box, COUNTER)
    assert host.sh(box, NEXT_COUNT) == "1"
    assert host.api.sleep(box).state == "asleep"
    assert host.ssh(box, f'{NEXT_COUNT}; echo "$GREETING"').stdout == "2\nit's $HOME\n"
    assert "sum=2" in host.ssh(box, "", options=["-tt"], input="echo sum=$((1 + 1)); exit\n").stdout

    (tmp_path / "sent").write_bytes(os.urandom(100_000))
    host.api.sleep(box)
    sftp = ["sftp", *host.ssh_options(), "-b-", f"{box}@127.0.0.1"]
    subprocess.run(sftp, input=b"put sent\nget /root/sent back\n", cwd=tmp_path, env=host.env, check=True)
    assert (tmp_path / "back").read_bytes() == (tmp_path / "sent").read_bytes()

    assert host.api.stop(box).notice is None
    host.check_file_system(box)
    assert host.sh(box, "ls") == "sent"


def test_a_replaced_image_harms_no_box_and_a_failed_import_harms_no_image(host, new_box, tiny, busybox):
    before = new_box(image=tiny)
    host.api.stop(before)
    # As on older systems, whose users SFTP must find all the same.
    root = gzip.compress(tar(file("etc/nsswitch.conf", b"passwd: compat\n"), file("etc/version", b"2")))

    def attempt(*options, archive=root, status=0):
        done = host.cli("image", "import", *options, "-", input=archive, text=False, status=status)
        return done.stderr.decode()

    assert "--replace" in attempt(tiny, status=1)
    assert "built-in" in attempt("debian", "--replace", status=1)
    assert "not a whole tar" in attempt(tiny, "--replace", archive=root[:-30], status=2)
    assert "outside" in attempt(tiny, "--replace", archive=tar(file("../x")), status=2)
    assert own_images(host) == [tiny] and len(os.listdir(host.home / "images")) == 1
    attempt(tiny, "--replace")
    assert host.sh(before, "ls /data") == "owned"
    host.api.stop(before)

    after = new_box(image=tiny)  # It has no shell at all.
    assert host.sh(after, 'echo "[$GREETING]"; busybox cat /etc/version') == "[]\n2"
    sftp = ["sftp", *host.ssh_options(), "-b-", f"{after}@127.0.0.1"]
    assert b"version" in subprocess.check_output(sftp, input=b"ls /etc\n", env=host.env)


def test_skopeo_fetches_from_a_registry(host, new_box, tiny, layout):
    with containers.registry(layout) as address:
        reference = f"docker://{address}/tiny:latest"
        assert "skopeo could not" in host.cli("image", "import", "pulled", reference, status=1).stderr
        assert host.json("image", "import", "pulled", reference, "--insecure")["source"] == reference
    assert host.sh(new_box(image="pulled"), 'ls /data; echo "$GREETING"') == "owned\nit's $HOME"
    with pytest.raises(errors.Invalid, match="not a reference"):
        host.api.pull_image("local", f"dir:{host.home}")
    assert "docker://" in host.cli("image", "import", "typo", "missing.tar", status=2).stderr


def test_a_build_runs_its_script_in_a_vm_and_leaves_nothing_when_it_fails(host, new_box, tiny, tmp_path):
    def build(script, *options, status=0):
        arguments = ("built", "--image", tiny, "--script", "-", *SIZE_OPTIONS, *options)
        return host.cli("image", "build", *arguments, input=script, status=status).stderr

    vms, volumes = len(host.vms()), os.listdir(host.home / "volumes")
    assert "status 1:\nlast words" in build("echo last words; false; echo more", status=1)
    assert "no apt-get" in build("", "--package", "jq", status=1)
    assert "not the name of a package" in build("", "--package=-oDebug=1", status=2)
    assert own_images(host) == [tiny]
    build(
        f'#!/bin/sh\nbusybox mkdir -p {tmp_path}; echo "$GREETING $MORE" > {tmp_path}/made', "--env", "MORE=1"
    )
    assert not (tmp_path / "made").exists()
    assert len(host.vms()) <= vms and set(os.listdir(host.home / "volumes")) <= set(volumes)

    box = new_box(image="built", env={"MORE": "2"})
    assert host.sh(box, f'cat {tmp_path}/made /etc/hostname; echo "$MORE"') == f"it's $HOME 1\n{box}\n2"


def test_a_checkpoint_becomes_an_image_that_outlives_its_box(host, new_box, tiny):
    source = new_box(image=tiny, disk="3G", network=NetworkPolicy(mode="off"))
    host.sh(source, "echo first > note")
    checkpoint = host.api.checkpoint(source).id
    host.sh(source, "echo second > note")
    host.api.stop(source)
    made = host.json("image", "build", "saved", "--from", f"{source}@{checkpoint}")
    assert (made["source"], made["min_disk"]) == (f"{source}@{checkpoint}", 3 << 30)
    host.api.delete(source, purge=True)

    with pytest.raises(errors.Invalid, match="at least 3G"):
        new_box(image="saved")
    box = new_box(image="saved", disk="4G")
    shown = host.sh(box, 'cat note /etc/machine-id; echo "$GREETING"')
    assert shown.splitlines() == ["first", host.api.info(box).id, "it's $HOME"]
    host.api.stop(box)
    host.check_file_system(box)


def test_images_survive_a_crash_and_their_variables_a_fork_and_a_recovery(new_host, layout, tmp_path):
    first = new_host(BOX_BUCKET=tmp_path / "bucket").start()
    first.api.import_image("tiny", tar_of(layout))
    waiting = ["image", "build", "cut", "--image=tiny", "--script", tmp_path / "script", *SIZE_OPTIONS]
    (tmp_path / "script").write_text("echo begun; sleep 600")
    with subprocess.Popen([*first.command, *waiting], env=first.env):
        until(lambda: "Building cut: begun" in first.api.progress(), "the script runs")
        with pytest.raises(errors.Busy):
            first.api.build_image("cut", BuildImage(image="tiny", **SIZES))
        first.kill()
    first.start()
    assert own_images(first) == ["tiny"] and len(os.listdir(first.home / "images")) == 1
    assert not first.vms() and not os.listdir(first.home / "volumes")

    first.create("original", image="tiny")
    first.api.stop("original")
    first.api.fork("original", Fork(names=["copy"]))
    first.api.checkpoint("copy", wait=True)
    first.lose()
    second = new_host(BOX_BUCKET=tmp_path / "bucket").start()
    second.cli("recover", "copy", "--take-over")
    assert own_images(second) == []
    assert second.sh("copy", 'ls /data; echo "$GREETING"') == "owned\nit's $HOME"


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small file system needs root")
def test_an_import_gives_up_before_the_hosts_disk_is_full(new_host, tmp_path):
    (tmp_path / "etc").mkdir()
    with (tmp_path / "etc/zeros").open("wb") as zeros:
        zeros.truncate(20 << 30)
    bomb = subprocess.check_output(["tar", "-cS", "-C", tmp_path, "etc"])
    host = new_host()
    host.home.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=700M", "small", host.home], check=True)
    try:
        with pytest.raises(errors.DiskFull):
            host.start().api.import_image("bomb", bomb)
        assert not os.listdir(host.home / "images")
        assert host.api.import_image("small", tar(file("etc/version"))).size < 10 << 20
    finally:
        host.lose()
        subprocess.run(["umount", "--lazy", host.home], check=True)
