"""The real agent, with stand-ins for the few parts that need a kernel or a disk of its own."""

import asyncio
import contextlib
import ctypes
import encodings.idna  # noqa: F401 - loaded now, while Python's own files can be read
import errno
import json
import os
import resource
import signal
import socket
import threading
import time
from pathlib import Path

from box_guest import (
    activity,
    agent,
    disk,
    files,
    init,
    linux,
    messages,
    modules,
    network,
    page_cache,
    reserves,
)
from box_guest.box import Box, WaitingInit
from box_guest.port import Port
from box_guest.wire.frames import VERSION
from tests.fake.machine import flushes, steps
from tests.fake.machine.places import CLOCK_LEAD, CONTROLS, DISK, HOST_PROGRAMS, MEMORY, TOLD, TOOLS

MS_RDONLY, MS_REMOUNT = 0x1, 0x20
PR_SET_DUMPABLE = 4
MAX_PROCESSES = 1000
HOST_IS_GONE = signal.SIGUSR1


class Keeper:
    """Stands in for `disk.FileSystem`, by asking the keeper."""

    def __init__(self, channel):
        self._file = channel.makefile("rw")
        self._turn = threading.Lock()

    def ask(self, *request):
        with self._turn:
            print(json.dumps(request), file=self._file, flush=True)
            answer = json.loads(self._file.readline())
        if "error" in answer:
            raise OSError(errno.EIO, answer["error"])
        return answer["value"]

    def has_unflushed(self):
        return False  # It has no page cache of its own.

    def changed(self):
        return self.ask("changed")

    async def grow(self, size):
        self.ask("grow", size)

    async def release(self):
        self.ask("eject")

    async def freeze(self):
        return self.ask("freeze")

    def thaw(self):
        self.ask("thaw")
        done = asyncio.get_running_loop().create_future()
        done.set_result(None)
        return done


class ProcessAudit:
    """Only a kernel of its own could say which programs were started."""

    def __init__(self, init_pid):
        pass

    async def hand_over(self, stream, _):
        messages.send(stream, size=0, now=time.monotonic_ns(), dropped=0, kills=[])


class Confinement:
    def add(self, pid):
        pass

    def close(self):
        pass


class Agent(agent.Agent):
    def __init__(self, waiting_init):
        super().__init__(waiting_init)
        self._clock_error = 0
        self._operations["clock"] = self._clock
        self._operations = {name: self._as_step(name, each) for name, each in self._operations.items()}

    async def take_over(self):
        """For saved RAM whose processes are not to be had: starts the box as it had been told to be."""
        if TOLD.exists():
            self._box = await Box.mount(self._waiting_init, request := json.loads(TOLD.read_text()))
            await self._box.start(request)

    def _as_step(self, name, operation):
        async def step(stream, request):
            if failure := await steps.reach(CONTROLS, name):
                raise OSError(errno.EIO, failure)
            if name in ("start", "rename"):
                TOLD.write_text(json.dumps(request))
            elif name == "configure":
                TOLD.write_text(json.dumps(json.loads(TOLD.read_text()) | {"setup": request}))
            await operation(stream, request)

        return step

    async def _hello(self, stream, request):
        self._clock_error = request["time"] - time.time()
        if box := self._box:
            await box.file_system.thaw()
        network.reset_outbound_connections()
        messages.send(
            stream, version=VERSION, machine_id=box and box.machine_id, setup_digest=box and box.setup_digest
        )

    async def _clock(self, stream, _):
        """Programs in the box see the host's clock, whatever the agent is told."""
        messages.send(stream, time=time.time() + self._clock_error)
        self._clock_error += (await messages.receive(stream))["add"]
        messages.send(stream)


class CpuTime:
    """Of the box's processes. One that is running after a jump of the clock has run all that time."""

    def __init__(self):
        self._lead, self._skipped = _clock_lead(), 0

    def seconds(self):
        ticks, is_running = 0, False
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
                own, of_children = sum(map(int, fields[11:13])), sum(map(int, fields[13:15]))
                is_agent = pid == "1"
                ticks += of_children if is_agent else own + of_children
                is_running |= fields[0] == b"R" and not is_agent
        before, self._lead = self._lead, _clock_lead()
        self._skipped += (self._lead - before) * is_running
        return ticks / activity.TICKS_PER_SECOND + self._skipped


def _clock_lead():
    with contextlib.suppress(FileNotFoundError):
        return memoryview((CONTROLS / CLOCK_LEAD).read_bytes()).cast("d")[0]
    return 0


def mount_box():
    root = Path(init.NEW_ROOT)

    def mount(source, target, kind="", options="", is_read_only=False):
        place = root / target
        if place.is_symlink():
            place.unlink()
        if kind or os.path.isdir(source):
            place.mkdir(parents=True, exist_ok=True)
        else:
            place.touch()
        linux.mount(str(source), str(place), kind, 0 if kind else linux.MS_BIND | linux.MS_REC, options)
        if is_read_only:
            kept = os.statvfs(place).f_flag & (linux.MS_NOSUID | linux.MS_NODEV)
            linux.mount("", str(place), flags=MS_REMOUNT | linux.MS_BIND | MS_RDONLY | kept)

    mount(DISK, ".")
    mount(TOOLS, ".box", is_read_only=True)
    mount("/usr", ".box/usr", is_read_only=True)
    if (DISK / HOST_PROGRAMS).exists():
        mount("/usr", "usr", is_read_only=True)
        mount("/etc/alternatives", "etc/alternatives", is_read_only=True)
        mount(DISK / "usr/local", "usr/local")
    mount("proc", "proc", "proc")
    mount("tmpfs", "dev", "tmpfs", "mode=755")
    for name in ("null", "zero", "full", "random", "urandom", "tty"):
        mount(f"/dev/{name}", f"dev/{name}")
    mount("devpts", "dev/pts", "devpts", "gid=5,mode=620,ptmxmode=666")
    links = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx"}
    for name, target in links.items():
        (root / "dev" / name).symlink_to(target)
    mount(MEMORY / "shm", "dev/shm")
    mount(MEMORY / "run", "run")
    linux.become_root_folder(str(root))


def stand_in_for_the_kernel(keeper):
    async def nothing(*_):
        pass

    def run_init(channel, run=init.run):
        # A real VM ends all at once. Here init can see its agent die, in the moment before it is killed too.
        with contextlib.suppress(ConnectionError):
            run(channel)
        os._exit(1)

    for module, name, stand_in in (
        (activity, "cpu_seconds", CpuTime().seconds),
        (activity, "disk_bytes", lambda: keeper.ask("written")),
        (agent, "ProcessAudit", ProcessAudit),
        (disk, "await_size", lambda size: keeper.ask("mount", size)),
        (disk, "FileSystem", lambda root: keeper),
        (files, "LIST", files.LIST.replace(" %C@", "")),  # Every start gives the files new change times.
        (init, "_mount_box", mount_box),
        (init, "run", run_init),
        (modules, "link", lambda: None),
        (modules, "load", nothing),
        (page_cache, "drop", lambda least: asyncio.sleep(0, False)),
        (reserves, "Confinement", Confinement),
        (reserves, "favour_this_thread", lambda: None),
    ):
        assert hasattr(module, name), f"{module.__name__} no longer has {name}"
        setattr(module, name, stand_in)


def run(channel, port):
    """As process 1 of a new PID namespace. From here on it is nobody, as far as the host is concerned."""
    os.chdir("/")
    resource.setrlimit(resource.RLIMIT_NPROC, (MAX_PROCESSES, MAX_PROCESSES))
    os.setgroups([])
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)
    linux.unshare(linux.CLONE_NEWNS)
    linux.mount("proc", "/proc", "proc")
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, ctypes.c_long(1))  # So that it can join its init's namespaces.
    socket.send_fds(channel, [b"."], fds := [flushes.intercept(), os.open("/proc", os.O_RDONLY)])
    for fd in fds:
        os.close(fd)
    if channel.recv(1):  # The VM has been told to run.
        stand_in_for_the_kernel(Keeper(channel))
        asyncio.run(serve(WaitingInit(), port))


async def serve(waiting_init, port):
    def on_host_gone():
        if not link._streams.paused:
            link._end_session()

    answering = Agent(waiting_init)
    await answering.take_over()
    port.setblocking(False)
    link = Port(port.fileno(), answering.on_open, answering.on_link_lost)
    asyncio.get_running_loop().add_signal_handler(HOST_IS_GONE, on_host_gone)
    await asyncio.Future()
