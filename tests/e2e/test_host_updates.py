"""Sleepers and memory checkpoints, when QEMU or the CPU changes under them."""

import os
import re

import pytest

from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.other_qemu import qemu_of
from tests.support.qemu_stand_in import QemuStandIn


@pytest.mark.heavy(seconds=70)
def test_processes_resume_wherever_qemu_can_load_them_and_the_cpu_can_run_them(new_host, tmp_path):
    qemu = QemuStandIn(tmp_path / "qemu")
    host = new_host(PATH=qemu.path).start()
    host.create_small("old")
    host.sh("old", COUNTER)
    saved = host.api.checkpoint("old", memory=True).id
    host.api.sleep("old")

    qemu.install(revision="+security1")
    assert (host.run("old", NEXT_COUNT).stdout, host.api.info("old").notice) == ("1\n", None)
    host.api.sleep("old")

    qemu.install(revision="+security2", options="-global x86_64-cpu.aes=off")
    assert "without its processes" in host.cli("restore", f"old@{saved}").stderr

    # This one saves a device that the first does not know, which only a load can show.
    qemu.install(revision="+security3", devices="-device i8042")
    host.api.restore("old", saved)
    assert host.sh("old", f"echo unflushed > file; {NEXT_COUNT}") == "1"
    host.api.sleep("old")
    qemu.install()
    assert host.sh("old", "cat file; test ! -e /dev/shm/ask") == "unflushed"
    assert "another QEMU" in host.api.info("old").notice
    assert "load of migration failed" in host.log.read_text()


@pytest.mark.heavy(seconds=120)
def test_the_newest_qemu_saves_and_resumes_boxes(new_host):
    host = new_host(PATH=f"{qemu_of('unstable')}{os.pathsep}{os.environ['PATH']}")
    assert int(re.search(r"QEMU emulator version (\d+)", host.cli("doctor").stdout)[1]) >= 11
    host.start().create_small("new")
    host.sh("new", COUNTER)
    saved = host.api.checkpoint("new", memory=True).id
    assert host.sh("new", NEXT_COUNT) == "1"
    host.api.restore("new", saved)
    assert host.sh("new", NEXT_COUNT) == "1"
