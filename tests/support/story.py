"""Box's main job, from end to end, with stock ssh. The host's bucket must outlive it."""

TICKING = """
import os, signal, time
from pathlib import Path
count = 0
signal.signal(signal.SIGUSR1, lambda *_: Path("/dev/shm/tell").write_text(f"{os.getpid()} {count}"))
Path("/dev/shm/pid").write_text(str(os.getpid()))
while True:
    count += 1
    time.sleep(0.5)
"""
ASK = "cd /dev/shm; until test -s pid; do sleep 0.1; done; sleep 0.6; kill -USR1 $(cat pid); cat tell"


def live_in_a_box_and_lose_its_host(host, *settings, wrecked="/usr"):
    assert host.json("create", "story", *settings)["state"] == "running"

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
    host.ssh("story", f"sudo rm -rf {wrecked}")
    host.ssh("story", "hello", status=127)
    assert "To undo: box restore story@auto-" in host.cli("restore", "story", "--checkpoint", "v1").stdout
    assert host.ssh("story", "hello").stdout == "Hello, world!\n"
    host.wait_for_uploads()
    history = host.json("history", "story")

    host.lose()
    host.erase()
    host.start()
    assert "--take-over" in host.cli("recover", status=1).stderr
    assert host.json("list") == []
    recovered = host.json("recover", "--take-over")
    assert (recovered["keys"], recovered["problems"]) == (1, [])
    assert host.json("history", "story")[: len(history)] == history  # Its last state may follow.
    assert host.json("info", "story")["idle_seconds"] == 600
    (host.folder / "known_hosts").unlink()
    assert host.ssh("story", "hello; cat /workspace/notes").stdout == "Hello, world!\nmy only copy\n"
