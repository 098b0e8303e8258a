import contextlib
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from box_client import errors
from box_client.types import BoxSettings, ExecStart
from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.terminal import Terminal
from tests.support.waiting import throughout, until

IDLE = 2


def let_idle(host, box):
    host.api.change(box, BoxSettings(idle=IDLE))


def assert_kept_awake(host, box, reason):
    until(lambda: reason in " ".join(host.api.info(box).awake_because), f"info says {reason!r}")
    let_idle(host, box)
    vm = host.vm_of(box)
    throughout(IDLE * 2.5, vm.is_running, "the box is awake")


@pytest.mark.parametrize("trigger", ["api", "timer"])
def test_files_and_memory_survive_every_sleep(host, box, trigger):
    host.sh(box, COUNTER)
    if trigger == "timer":
        host.api.change(box, BoxSettings(idle=1))
    for round in range(1, 6):
        assert host.sh(box, f"echo {round} > round-{round}; {NEXT_COUNT}") == str(round)
        if trigger == "api":
            assert host.api.sleep(box).state == "asleep"
        host.wait_for_state(box, "asleep")
        assert host.vm_of(box) is None
    assert host.sh(box, f"cat round-*; {NEXT_COUNT}").split() == list("123456")


def test_looking_at_a_sleeping_box_does_not_wake_it(host, box):
    host.api.sleep(box)
    for command in (
        ["info", box],
        ["list"],
        ["history", box],
        ["status"],
        ["checkpoint", box],
        ["ssh-config"],
    ):
        host.cli(*command)
    host.cli("set", box, "--idle", "5m")
    assert host.state(box) == "asleep"


def test_the_first_command_after_a_wake_sees_the_hosts_time(host, box):
    host.api.sleep(box)
    throughout(10, lambda: host.state(box) == "asleep", "it sleeps")
    before = time.time()
    seen = float(host.sh(box, "echo $EPOCHREALTIME"))
    assert before - 1 < seen < time.time() + 1


def test_boxes_and_their_copies_share_no_randomness_or_identity(host, new_box):
    created = [new_box() for _ in range(4)]
    boxes = created + [new_box(source=created[0]) for _ in range(4)]
    ask = "cat /proc/sys/kernel/random/uuid; head -c 16 /dev/urandom | base64; cat /etc/machine-id; hostname"
    answers = [host.sh(box, ask).split() for box in boxes]
    assert all(len(set(column)) == 8 for column in zip(*answers, strict=True))
    assert [answer[3] for answer in answers] == boxes
    host.api.sleep(boxes[-1])
    assert host.sh(boxes[-1], ask).split()[2:] == answers[-1][2:]


@pytest.mark.heavy(seconds=50)
def test_every_command_answers_through_twenty_sleeps_under_traffic(host, box):
    over = threading.Event()
    answered = [0, 0]

    def traffic(worker):
        while not over.is_set():
            text = f"{worker} {answered[worker]} " * 5000
            assert host.sh(box, "cat", stdin=text) == text.strip()
            answered[worker] += 1

    def wait_for_an_answer():
        before = sum(answered)
        until(lambda: sum(answered) > before or any(each.done() for each in workers), "a command answers")

    echo = host.api.start(box, ExecStart(command=["cat"]))
    echoes = echo.output()
    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(traffic, worker) for worker in range(2)]
        try:
            for round in range(20):
                if round % 2:  # Sleeps that only follow each other would leave the commands no time to run.
                    wait_for_an_answer()
                echo.write(b"%d" % round)
                host.api.sleep(box, force=True)
                host.api.wake(box)
                assert next(echoes).data == b"%d" % round
        finally:
            over.set()
            host.api.wake(box)
        for worker in workers:
            worker.result()
    echo.close()


def test_commands_that_arrive_during_a_sleep_all_run_on_one_vm(host, box):
    host.sh(box, f"head -c 150M /dev/zero > /dev/shm/ballast; {COUNTER}")
    devices = host.home / "machines" / host.api.info(box).id / "devices"
    before = devices.stat().st_mtime_ns
    with ThreadPoolExecutor(21) as pool:
        sleeping = pool.submit(host.api.sleep, box)
        until(lambda: devices.stat().st_mtime_ns != before, "the sleep is under way")
        counts = pool.map(lambda _: host.sh(box, f"flock /dev/shm/ballast sh -c '{NEXT_COUNT}'"), range(20))
        assert sorted(map(int, counts)) == list(range(1, 21))
        sleeping.result()


def test_a_silent_attached_command_keeps_it_awake(host, box):
    process = host.api.start(box, ExecStart(command=["cat"]))
    assert_kept_awake(host, box, "a command is running")
    with pytest.raises(errors.Busy, match=r"a command is running.*--force"):
        host.api.sleep(box)
    process.close_stdin()
    assert list(process.output()) == []
    host.wait_for_state(box, "asleep")


@pytest.mark.parametrize(
    ("command", "detach", "reason"),
    [
        ("echo $$ > pid; exec sleep 600", True, "a detached command is running"),
        ("(while :; do :; done) >/dev/null 2>&1 & echo $! > pid", False, "using the CPU"),
        ("tmux new -d 'echo $$ > pid; exec sleep 600'", False, "a terminal is running sleep"),
    ],
)
def test_work_in_the_background_keeps_it_awake(host, box, command, detach, reason):
    host.sh(box, command, detach=detach)
    assert_kept_awake(host, box, reason)
    assert reason in host.cli("info", box).stdout
    host.sh(box, "kill $(cat pid)")
    host.wait_for_state(box, "asleep")


def test_a_hold_keeps_it_awake(host, box):
    host.cli("hold", box, "1h")
    assert_kept_awake(host, box, "held until")
    host.cli("hold", box, "1s")
    host.wait_for_state(box, "asleep")


def test_it_sleeps_under_an_idle_terminal_and_the_next_key_wakes_it(host, box):
    with Terminal(host.ssh_argv(box), host.env) as terminal:
        terminal.type("kept=$((6 * 7)); sleep 600\n")
        assert_kept_awake(host, box, "a terminal is running sleep")
        terminal.type("\x03")
        for _ in range(2):
            host.wait_for_state(box, "asleep")
            assert host.vm_of(box) is None
            terminal.type("echo it is $kept\n")
            terminal.expect("it is 42")
        terminal.type("exit 3\n")
        assert terminal.process.wait(60) == 3


def test_the_least_recently_used_idle_box_makes_room_or_the_start_is_refused(new_host):
    host = new_host(BOX_MEMORY_LIMIT="700M").start()
    for name in ("old", "recent"):
        host.create(name)
    host.sh("old", COUNTER)
    until(lambda: not host.api.info("old").awake_because, "it is idle")
    host.sh("recent", "true")
    until(lambda: not host.api.info("recent").awake_because, "it is idle")
    host.create("new", idle="never")
    assert [host.state(name) for name in ("old", "recent", "new")] == ["asleep", "running", "running"]

    host.cli("hold", "recent", "1h")
    refusal = host.cli("exec", "old", "--", "true", status=255).stderr
    assert "more memory to run old" in refusal
    host.cli("hold", "recent", "0")
    assert host.sh("old", NEXT_COUNT) == "1"
    assert host.state("recent") == "asleep"

    host.sh("new", "truncate -s 1G sparse")
    host.api.checkpoint("new")
    with contextlib.closing(host.api.read_file("new", "sparse", checkpoint="v1")) as unfinished:
        next(unfinished)  # The VM that reads it needs room too.
        host.wait_for_state("old", "asleep")


@pytest.mark.heavy(seconds=40)
def test_a_box_sleeps_through_a_year_of_timers(new_host, bucket):
    host = new_host(BOX_BUCKET=bucket, BOX_CHECKPOINT_INTERVAL="1s").start()
    host.create("sleeper")
    host.sh("sleeper", f"echo kept > file; {COUNTER}")
    host.api.sleep("sleeper")
    host.stop()
    library = subprocess.check_output(
        ["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"], text=True
    ).strip()
    host.env |= {"LD_PRELOAD": library, "FAKETIME": "+365d", "BOX_KEEP_ALL": "1s", "BOX_PRUNE_INTERVAL": "3s"}
    host.start()
    host.wait_for_state("sleeper", "archived")
    assert host.api.history("sleeper")[-1].created_at.timestamp() > time.time() + 364 * 86400
    archived_at = len(host.log.read_text())
    until(lambda: "pruned" in host.log.read_text()[archived_at:], "a prune has run")
    host.stop()
    del host.env["LD_PRELOAD"]
    assert host.start().sh("sleeper", f"cat file; {NEXT_COUNT}").split() == ["kept", "1"]
