"""An imported image's USER, WORKDIR, ENTRYPOINT and CMD."""

import json
import subprocess

import pytest

from box_client import errors
from box_client.types import BuildImage, Fork
from tests.support import containers
from tests.support.containers import file, folder, tar, tar_of
from tests.support.host import SMALL
from tests.support.waiting import until

pytestmark = pytest.mark.heavy(seconds=45)

SIZES = {key: SMALL[key] for key in ("memory", "cpus", "disk")}
ACCOUNTS = tar(
    file("etc/passwd", b"app:x:500:500::/home/app:/sbin/nologin"),
    file("etc/group", b"app:x:500:\nlogs:x:600:app\nstaff:x:50:\n"),
    file("sbin/nologin", b"#!/bin/sh\nexit 1\n", mode=0o755),
    folder("home/app", uid=500),
    folder("app", uid=500),
)
WHO = "id -u; id -G; pwd"


@pytest.fixture
def imported(host):
    def run(**defaults):
        files = containers.docker_save([containers.busybox_layer(), ACCOUNTS])
        (listed,) = json.loads(files["manifest.json"])
        config = json.loads(files[listed["Config"]]) | {"config": defaults}
        files[listed["Config"]] = json.dumps(config).encode()
        return host.api.import_image("with-defaults", tar_of(files), replace=True).name

    yield run
    for image in host.api.images():
        if image.name.startswith("with-defaults"):
            host.api.remove_image(image.name)


def test_user_and_workdir_hold_however_the_box_is_used(host, new_box, imported, tmp_path):
    box = new_box(image=imported(User="app", WorkingDir="/app"))
    expected = "500\n500 600\n/app"
    assert host.sh(box, WHO) == host.ssh(box, WHO).stdout.strip() == expected
    assert host.sh(box, WHO, user="root", cwd="/etc") == "0\n0\n/etc"
    assert (host.api.info(box).user, host.api.info(box).workdir) == ("app", "/app")
    assert host.api.services(box) == []
    assert host.run(box, "box service add up --user root -- id").exit_code == 1

    host.api.write_file(box, "note", b"text")
    (tmp_path / "sent").touch()
    subprocess.run(["scp", *host.ssh_options(), tmp_path / "sent", f"{box}@127.0.0.1:~/"], check=True)
    assert host.sh(box, "stat -c %u /app/note /home/app/sent") == "500\n500"

    checkpoint = host.api.checkpoint(box).id
    host.cli("cp", f"{box}@{checkpoint}:note", tmp_path)
    assert (tmp_path / "note").read_text() == "text"
    host.api.fork(box, Fork(names=[fork := f"{box}-fork"]))
    try:
        assert host.sh(fork, WHO) == expected
    finally:
        host.api.delete(fork, purge=True)


def test_entrypoint_and_cmd_run_as_a_service_even_after_a_build(host, imported):
    image = imported(
        User="1234:staff",
        WorkingDir="/not/there",
        Entrypoint=["sh", "-c", f'{WHO}; echo "$1"; exec sleep 1d', "sh"],
        Cmd=["it's $one word"],
    )
    host.api.build_image("with-defaults-built", BuildImage(image=image, script="test $(id -u) = 0", **SIZES))
    sizes = (f"--{key}={value}" for key, value in SIZES.items())
    host.cli("create", "runner", "--image=with-defaults-built", "--run", *sizes)
    try:
        said = b"1234\n50\n/not/there\nit's $one word\n"
        until(lambda: said in b"".join(host.api.service_logs("runner", "main")), "the service has spoken")
        sftp = ["sftp", *host.ssh_options(), "-b-", "runner@127.0.0.1"]
        assert b"passwd" in subprocess.check_output(sftp, input=b"ls /etc\n")
    finally:
        host.api.delete("runner", purge=True)


def test_defaults_that_cannot_hold_are_refused(host, imported):
    for user, complaint in (("nobody", "'nobody'.*/etc/passwd"), ("app:none", "'none'.*/etc/group")):
        with pytest.raises(errors.Invalid, match=complaint):
            imported(User=user)
    with pytest.raises(errors.Invalid, match="no ENTRYPOINT or CMD"):
        host.create("idle", image=imported(Entrypoint=[""], Cmd=None), run=True)
    with pytest.raises(errors.Invalid, match="copy of a box"):
        host.create("idle", source="other", run=True)
    assert "idle" not in [box.name for box in host.api.boxes()]
