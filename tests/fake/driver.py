"""A VM driver whose VMs are namespaces of this machine. It passes the same contract suite as QEMU's."""

import asyncio
import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil

import box_guest
from box_hypervisor import errors, jail
from box_hypervisor.console import Console
from box_hypervisor.errors import HostOverloaded, HypervisorError, SaveAbandoned, StateRejected
from box_hypervisor.launcher import FIRST_SOCKET_FD, TAP_FD, Launcher
from box_hypervisor.network import namespace
from box_hypervisor.process import Process
from box_hypervisor.qemu.monitor import connect_socket
from tests.fake.machine import ids, steps
from tests.fake.machine.places import LINK_SOCKET, MONITOR_SOCKET, PROCESS_SOCKET

PYTHON_PATH = os.pathsep.join([str(Path(__file__).parents[2]), str(Path(box_guest.__file__).parents[1])])
ADDRESSES = namespace.GUEST, namespace.NETMASK, namespace.GATEWAY, namespace.GUEST_MAC
STATE_PREFIX = "fake state "
# What the service knows as the VM. It runs in the real jail, gives the keeper its tap, and ends with it.
VM_PROGRAM = f"""
import _socket
listener = _socket.socket(fileno={FIRST_SOCKET_FD})
keeper = _socket.socket(fileno=listener._accept()[0])
keeper.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, ({TAP_FD}).to_bytes(4, "little"))])
keeper.recv(1)
"""
VM_VIEW = jail.View(programs=["/usr", "/lib", "/lib64"])
PROGRAMS = {
    "/usr/bin/python3": "python3",
    "/usr/bin/busybox": "busybox-static",
    "/usr/bin/setpriv": "util-linux",
    "/usr/lib/openssh/sftp-server": "openssh-sftp-server",
    "qemu-nbd": "qemu-utils",
    **({"newuidmap": "uidmap"} if os.geteuid() != 0 else {}),
}


def why_unavailable():
    """None on a machine that can run fake VMs."""
    if not (ids.first("uid") and ids.first("gid")):
        return "a fake VM needs root, or a range of ids for this user in /etc/subuid and /etc/subgid"
    if missing := [package for program, package in PROGRAMS.items() if not shutil.which(program)]:
        return f"a fake VM needs these packages: {', '.join(missing)}"
    return None


class Controls:
    """The folder through which a test reaches the fake VMs of a service, in whatever process that is."""

    def __init__(self, folder):
        self.shared = folder / "shared"
        self.log = folder / "machines.log"
        self.shared.mkdir(parents=True, exist_ok=True)
        self.shared.chmod(0o777)  # For the guests, which are other users.

    def holding(self, step):
        return steps.arranged(self.shared, step)

    def failing(self, step, error=HypervisorError):
        return steps.arranged(self.shared, step, error.__name__)

    def close(self):
        """Ends the keepers and guests of sleeping boxes, and fails if any has gone wrong."""
        for process in psutil.process_iter(["cmdline"]):
            if str(self.shared) in (process.info["cmdline"] or []):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        log = self.log.read_text() if self.log.exists() else ""
        assert "Traceback" not in log, log

    async def reach(self, step):
        if failure := await steps.reach(self.shared, step):
            kind = getattr(errors, failure)
            raise kind() if kind is HostOverloaded else kind(f"The test made {step} fail.")


class FakeVm:
    def __init__(self, folder, process, listeners, console, controls):
        self.pid, self.exited, self.listeners = process.pid, process.exited, listeners
        self._folder = folder
        self._process = process
        self._console = console
        self._controls = controls
        self._answers = self._requests = None
        self._turn = asyncio.Lock()

    async def connect_link(self):
        await self._controls.reach("connect_link")
        connection = connect_socket(self._folder.path / LINK_SOCKET)
        return await asyncio.open_unix_connection(sock=connection, limit=1 << 20)

    async def run(self):
        await self._controls.reach("run")
        await self.ask("run")

    async def halt(self):
        await self.ask("halt")

    async def writes(self):
        return (await self.ask("status"))["writes"]

    @contextlib.asynccontextmanager
    async def copied_ahead(self):
        await self._controls.reach("copied_ahead")
        yield  # Its processes stay where they are, so there is nothing to copy.

    async def save(self, is_wanted=lambda: False):
        await self._controls.reach("save")
        await self.ask("save", STATE_PREFIX + secrets.token_hex(16))
        if await steps.reach(self._controls.shared, "long_save"):  # One that lasts until it is given up.
            while not is_wanted():
                await asyncio.sleep(steps.POLL)
            raise SaveAbandoned

    async def is_out_of_disk(self):
        return (await self.ask("status"))["is_out_of_disk"]

    async def move_to(self, folder, disk):
        await self._controls.reach("move_to")
        self._folder.path.rename(folder.path)
        self._folder = folder
        self._console.follow(folder)
        await self.ask("use_disk", [str(disk.path), disk.format])

    async def use_disk(self, disk):
        await self._controls.reach("use_disk")
        await self.ask("use_disk", [str(disk.path), disk.format])

    async def use_base(self, base):
        await self._controls.reach("use_base")
        await self.ask("reopen_disk")

    async def resize_disk(self, size):
        await self._controls.reach("resize_disk")
        await self.ask("resize_disk", size)

    async def kill(self):
        await self._controls.reach("kill")
        await self.end()

    async def end(self):
        await self._process.kill()
        await self.release()

    async def release(self):
        await self.disconnect()
        self.listeners.close()
        self._console.close()

    async def connect(self):
        connection = connect_socket(self._folder.path / MONITOR_SOCKET)
        self._answers, self._requests = await asyncio.open_unix_connection(sock=connection)

    async def disconnect(self):
        """Waits until the keeper has seen whether the process has ended, and if so has let go of the disk."""
        with contextlib.suppress(HypervisorError):
            await self.ask("status")
        async with self._turn:
            if self._requests:
                self._requests.close()
                self._answers = self._requests = None

    async def ask(self, *request):
        async def exchange():
            async with self._turn:
                with contextlib.suppress(ConnectionError):
                    if self._requests and not self._requests.is_closing():
                        self._requests.write(json.dumps(request).encode() + b"\n")
                        return await self._answers.readline()

        answer = json.loads(await asyncio.shield(exchange()) or '{"error": "it has ended"}')
        if "error" in answer:
            raise HypervisorError(f"The VM is not answering: {answer['error']}")
        return answer["value"]


class FakeDriver:
    accelerator = "tcg"

    def __init__(self, controls, launcher=None):
        self._controls = controls
        self._launcher = launcher or Launcher()

    def fingerprint(self, shape):
        return f"fake, with {shape.memory} bytes and {shape.cpus} cpus"

    def fit(self, shape, fingerprint):
        return shape if fingerprint == self.fingerprint(shape) else None

    def warm_up(self):
        """Many tests' services never start a VM."""

    async def boot(self, folder, shape, disk):
        with folder.ram.open("wb") as ram:
            ram.truncate(shape.memory)
        return await self._launch(folder, shape, disk, None)

    async def load(self, folder, shape, disk):
        await self._controls.reach("load")
        state = folder.devices.read_bytes().decode(errors="replace")
        if not state.startswith(STATE_PREFIX):
            raise StateRejected("The VM could not be started: its state is not that of a fake one.")
        return await self._launch(folder, shape, disk, state)

    async def adopt(self, folder):
        await self._controls.reach("adopt")
        if (process := Process.recorded_in(folder.process)) is None:
            return None
        try:
            listeners = await self._launcher.listen_beside(process.pid)
        except HypervisorError:
            if await process.has_ended():
                return None
            raise
        vm = FakeVm(folder, process, listeners, Console(folder, is_new=False), self._controls)
        with contextlib.suppress(HypervisorError):
            await vm.connect()
            if (await vm.ask("status"))["pid"] == process.pid:
                return vm
        await vm.end()  # Its service was killed before it had a keeper.
        return None

    async def close(self):
        await self._launcher.close()

    async def _launch(self, folder, shape, disk, state):
        # The last word is how `Host.vms` knows a QEMU.
        argv = ["/usr/bin/python3", "-ISc", VM_PROGRAM, json.dumps({"mem-path": str(folder.ram)})]
        console = Console(folder, is_new=True)
        try:
            process, listeners = await self._launcher.launch(folder, shape, VM_VIEW, argv, [PROCESS_SOCKET])
        except BaseException:
            console.close()
            raise
        vm = FakeVm(folder, process, listeners, console, self._controls)
        attach = "attach", process.pid, [str(disk.path), disk.format], state
        try:
            with contextlib.suppress(HypervisorError):  # There is a keeper only if it was saved right here.
                await vm.connect()
                await vm.ask(*attach)
                return vm
            await vm.disconnect()
            await self._start_keeper(folder, vm)
            await vm.ask(*attach)
        except BaseException:
            await vm.end()
            raise
        return vm

    async def _start_keeper(self, folder, vm):
        with (
            _listening(folder.path / MONITOR_SOCKET) as monitor,
            _listening(folder.path / LINK_SOCKET) as link,
            self._controls.log.open("ab") as log,
        ):
            await vm.connect()  # First, since a keeper that nobody is connected to ends.
            fds = monitor.fileno(), link.fileno()
            await asyncio.to_thread(
                subprocess.run,
                [
                    sys.executable,
                    "-SPm",
                    "tests.fake.machine",
                    *map(str, fds),
                    self._controls.shared,
                    *ADDRESSES,
                ],
                env={"PYTHONPATH": PYTHON_PATH, "PATH": os.defpath, "PYTHONUTF8": "1"},
                cwd=folder.path,
                pass_fds=fds,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )


def _listening(path):
    path.unlink(missing_ok=True)
    listener, folder = socket.socket(socket.AF_UNIX), os.open(path.parent, os.O_PATH)
    listener.bind(f"/proc/self/fd/{folder}/{path.name}")
    os.close(folder)
    listener.listen()
    return listener
