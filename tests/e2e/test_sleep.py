import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from box_client.types import BoxSettings, ExecStart
from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.waiting import throughout, until


@pytest.mark.heavy(seconds=15)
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


@pytest.mark.heavy(seconds=15)
def test_the_first_command_after_a_wake_sees_the_hosts_time(host, box):
    host.api.sleep(box)
    throughout(3, lambda: host.state(box) == "asleep", "it sleeps")  # More than the error allowed.
    before = time.time()
    seen = float(host.sh(box, "echo $EPOCHREALTIME"))
    assert before - 1 < seen < time.time() + 1


@pytest.mark.heavy(seconds=35)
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
