"""Callers of a healthy box on an overloaded host wait their turn, or are told to retry."""

import asyncio
import json
import os
import socket
import subprocess
import sys

import psutil
import pytest

from box_app.base.error_mapping import explain
from box_guest.wire.frames import Kind, encode
from box_hypervisor import guest as guest_module
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Exec
from box_hypervisor.qemu import monitor as monitor_module
from tests.support.fake_agent import FakeAgent
from tests.support.waiting import until

DEADLINE = 1
ANSWER = b'{"version": 1, "machine_id": "a", "pid": 7}\n'
# Until its child has opened the pipe, the kernel holds it as it holds a process that waits for a disk.
STARVING = """
import os, sys
opening = (os.POSIX_SPAWN_OPEN, 0, sys.argv[1], os.O_RDONLY, 0)
os.posix_spawn("/bin/true", ["true"], {}, file_actions=[opening])
"""


class SlowVm(FakeAgent):
    """Its agent answers one request at a time, and takes `pace` seconds over each."""

    def __init__(self, pid, pace=0):
        self.pid, self.pace, self.commands = pid, pace, 0

    async def serve(self, requests, writer):
        async for frame in requests:
            self.commands += json.loads(frame.payload)["op"] == "exec"
            await asyncio.sleep(self.pace)
            writer.write(encode(Kind.MESSAGE, frame.stream, ANSWER))


@pytest.fixture(autouse=True)
def short_deadline(monkeypatch):
    monkeypatch.setattr(guest_module, "FLUSH_DEADLINE", DEADLINE)
    monkeypatch.setattr(monitor_module, "COMMAND_DEADLINE", DEADLINE)


@pytest.fixture
def guest():
    return Guest()


@pytest.fixture
def starved(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen([sys.executable, "-c", STARVING, pipe]) as process:
        waiting = psutil.Process(process.pid)
        until(lambda: waiting.children() and waiting.status() == psutil.STATUS_DISK_SLEEP, "it waits")
        yield process.pid
        pipe.open("w").close()


@pytest.fixture
def idle():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING, "it wants nothing")
        yield process.pid


async def test_a_hundred_commands_start_in_turn_or_are_told_to_retry(guest, starved):
    await guest.connect(vm := SlowVm(starved, pace=DEADLINE / 25))
    starts = await asyncio.gather(*(guest.exec(Exec("true")) for _ in range(100)), return_exceptions=True)
    refusals = [explain(each) for each in starts if isinstance(each, Exception)]
    assert {(each.status, each.retry_after) for each in refusals} == {(429, 1)}
    assert vm.commands == 100 - len(refusals) > 0, "one that is told to retry must not have run"


async def test_a_command_that_was_sent_is_waited_for(guest, starved):
    await guest.connect(vm := SlowVm(starved))
    vm.pace = 3 * DEADLINE
    assert await guest.start_detached(Exec("true")) == 7


async def test_a_wake_that_the_host_holds_up_is_to_be_retried(guest, starved):
    with pytest.raises(Exception, match="did not answer") as failure:
        await guest.connect(SlowVm(starved, pace=600), deadline=0.1)
    assert explain(failure.value).status == 429 and "restart" not in str(failure.value)


async def test_a_guest_that_is_silent_by_itself_is_to_be_restarted(guest, idle):
    with pytest.raises(Exception, match="box restart") as failure:
        await guest.connect(SlowVm(idle, pace=600), deadline=0.1)
    assert explain(failure.value).status == 502


@pytest.mark.parametrize(
    ("qemu", "status", "cause"),
    [("starved", 429, "host is too busy"), ("idle", 502, "opening its monitor: it did not finish")],
)
async def test_a_silent_monitor_is_put_down_to_the_host_or_to_qemu(request, tmp_path, qemu, status, cause):
    monitor = monitor_module.Monitor(request.getfixturevalue(qemu))
    with socket.create_server(str(path := tmp_path / "monitor"), family=socket.AF_UNIX):
        with pytest.raises(Exception, match=cause) as failure:
            await monitor.connect(path)
        await monitor.close()
    assert explain(failure.value).status == status
