import os
import shutil

from tests.support.host import COUNTER, NEXT_COUNT, copy_of_cache
from tests.support.other_qemu import other_qemu

TICKING = """
import os, signal, time
from pathlib import Path
count = 0
signal.signal(signal.SIGUSR1, lambda *_: Path("/dev/shm/tell").write_text(f"{os.getpid()} {count}"))
Path("/dev/shm/pid").write_text(str(os.getpid()))
while True:
    count += 1
    time.sleep(0.2)
"""
ASK = "cd /dev/shm; until test -s pid; do sleep 0.1; done; sleep 0.3; kill -USR1 $(cat pid); cat tell"


def test_a_box_is_lived_in_rewound_and_recovered_after_its_host_is_lost(new_host, s3, tmp_path, shared):
    cache = copy_of_cache(tmp_path / "cache")
    host = new_host(**s3.new_bucket(), BOX_CACHE=cache).start()
    assert host.json("create", "story")["state"] == "running"

    host.ssh("story", "sudo apt-get update && sudo apt-get install -y hello")
    host.ssh("story", "echo 'my only copy' > /workspace/notes; cat > count.py", input=TICKING)
    host.ssh("story", "mkfifo /dev/shm/tell; python count.py >/dev/null 2>&1 &")
    pid, count = host.ssh("story", ASK).stdout.split()

    host.cli("set", "story", "--idle", "2s")
    host.wait_for_state("story", "asleep")
    assert host.vms() == []
    host.cli("set", "story", "--idle", "10m")
    same_pid, later_count = host.ssh("story", ASK).stdout.split()
    assert same_pid == pid
    assert int(later_count) > int(count)

    made = host.json("checkpoint", "story", "-m", "all is well", "--wait")
    assert (made["id"], made["durable"]) == ("v1", True)
    host.ssh("story", "sudo rm -rf /usr")
    host.ssh("story", "hello", status=127)
    assert "To undo: box restore story@auto-" in host.cli("restore", "story", "--checkpoint", "v1").stdout
    assert host.ssh("story", "hello").stdout == "Hello, world!\n"
    host.wait_for_uploads()
    history = host.json("history", "story")

    host.lose()
    shutil.rmtree(host.home)
    shutil.rmtree(cache)
    host.start()
    assert "--take-over" in host.cli("recover", status=1).stderr
    assert host.json("list") == []
    recovered = host.json("recover", "--take-over")
    assert (recovered["keys"], recovered["problems"]) == (1, [])
    assert host.json("history", "story") == history
    assert host.json("info", "story")["idle_seconds"] == 600
    (host.folder / "known_hosts").unlink()
    assert host.ssh("story", "hello; cat /workspace/notes").stdout == "Hello, world!\nmy only copy\n"


def test_the_other_supported_qemu_runs_boxes_and_takes_over_their_disks(new_host):
    folder, version = other_qemu()
    host = new_host().start()
    host.create("moved")
    host.sh("moved", f"echo kept > file; {COUNTER}")
    host.api.sleep("moved")
    host.stop()

    host.env["PATH"] = f"{folder}{os.pathsep}{host.env['PATH']}"
    assert f"version {version}" in host.cli("doctor").stdout
    host.start()
    assert host.sh("moved", "cat file") == "kept"
    assert "QEMU" in host.api.info("moved").notice

    host.sh("moved", COUNTER)
    for round in range(1, 12):
        assert host.sh("moved", f"echo {round} > file; {NEXT_COUNT}") == str(round)
        host.api.checkpoint("moved")
        if round % 5 == 0:
            host.api.sleep("moved")
    host.kill()
    host.start()
    host.cli("set", "moved", "--disk", "3G")
    assert host.sh("moved", f"getent hosts localhost >/dev/null; {NEXT_COUNT}") == "12"
    assert str(folder.parent) in host.vm_of("moved").exe()
    host.api.restore("moved", "v3")
    assert host.sh("moved", "cat file") == "3"
    host.wait_for_uploads()
    assert "failed" not in host.log.read_text()
