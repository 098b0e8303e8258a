"""Does for a fake VM what QEMU does for a real one.

The process that the service knows as the VM does nothing. The keeper follows it: if that is stopped, the
guest is halted, and if that is killed, the guest ends. But a guest that has just been saved stays, halted, so
that a load from the same folder finds its processes again. A load from a copy gets only /run and /dev/shm.
"""

import asyncio
import contextlib
import errno
import json
import os
import select
import signal
import socket
import subprocess
from pathlib import Path

from box_guest import linux
from box_guest.port import LOSS_DELAY
from tests.fake.machine import ext4, flushes, guest
from tests.fake.machine.devices import File, Volume
from tests.fake.machine.places import DISK, MEMORY, PROCESS_SOCKET
from tests.fake.machine.store import Store

POLL = 0.1
MAX_FRAME = 1 << 17


class Keeper:
    """Its working folder is the machine's."""

    def __init__(self, guest_pid, channel, tap):
        self._loop = asyncio.get_running_loop()
        self._guest = guest_pid
        self._channel = channel
        self._tap = tap
        self._flushes, self._proc = socket.recv_fds(channel, 1, 2)[1]
        self._held_flushes = []
        self._process = self._pid = self._host_tap = self._volume = self._disk = self._store = None
        self._saved_as = self._at_last_freeze = self._host = None
        self._has_run = self._is_frozen = self._is_out_of_disk = False
        self._is_halted = self._is_to_be_halted = True
        self._may_run = asyncio.Event()
        self._one_host = asyncio.Lock()
        self._connections = 0
        self._used = self._written = 0

    async def serve(self, monitor, link, port):
        self._loop.add_reader(os.pidfd_open(self._guest), self._end)
        self._loop.add_reader(self._flushes, self._on_flush)
        self._loop.add_reader(self._tap, lambda: _copy_frame(self._tap, self._host_tap))
        from_guest, self._to_guest = await asyncio.open_unix_connection(sock=port)
        await asyncio.start_unix_server(self._serve_monitor, sock=monitor)
        await asyncio.start_unix_server(self._serve_link, sock=link)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._pass_to_host(from_guest))
            tasks.create_task(
                self._answer("guest", *await asyncio.open_unix_connection(sock=self._channel.dup()))
            )
            while True:
                await asyncio.sleep(POLL)
                self._follow_process()

    # What the driver may ask.

    def monitor_attach(self, pid, disk, saved_as):
        """Ends instead, if these are not the processes that were saved."""
        if self._has_run and (self._process or saved_as is None or saved_as != self._saved_as):
            self._end()
        self._process, self._pid = socket.socket(socket.AF_UNIX), pid
        self._process.connect(PROCESS_SOCKET)
        (self._host_tap,) = socket.recv_fds(self._process, 1, 1)[1]
        self._loop.add_reader(self._process, self._follow_process)
        self._loop.add_reader(self._host_tap, _copy_frame, self._host_tap, self._tap)
        if saved_as and not self._has_run:
            with open("ram", "rb") as ram:
                Store(File(ram)).load().unpack(MEMORY)
        self.monitor_use_disk(disk)

    def monitor_status(self):
        return {"pid": self._pid, "is_out_of_disk": self._is_out_of_disk, "writes": Volume.writes}

    def monitor_run(self):
        if not self._has_run:
            self._channel.send(b".")
        self._has_run, self._saved_as, self._is_to_be_halted, self._is_out_of_disk = True, None, False, False
        self._follow_process()

    def monitor_halt(self):
        self._is_to_be_halted = True
        self._follow_process()

    def monitor_save(self, saved_as):
        self.monitor_halt()
        if self._store and not self._is_frozen:
            self._store.save(DISK)
        size = os.stat("ram").st_size
        os.unlink("ram")  # Others may have links to it.
        with open("ram", "w+b") as ram:
            ram.truncate(size)
            Store(File(ram)).save(MEMORY)
        Path("devices").write_text(saved_as)
        self._saved_as = saved_as if self._store else None  # A template has no processes worth keeping.

    def monitor_use_disk(self, disk):
        if self._volume:
            self._volume.close()
            self._volume = None
        self._disk, self._volume = disk, Volume(*disk, self._process, self._end)
        if self._store:
            self._store.disk = self._volume

    def monitor_reopen_disk(self):
        self.monitor_use_disk(self._disk)

    def monitor_resize_disk(self, size):
        if size != self._volume.size:
            self._volume.close()
            self._volume, (path, format) = None, self._disk
            resized = subprocess.run(
                ["qemu-img", "resize", "-f", format, path, str(size)],
                capture_output=True,
                cwd=Path(path).parent,
            )
            self.monitor_reopen_disk()
            if resized.returncode != 0:
                raise OSError(errno.EIO, resized.stderr.decode())

    # What the guest may ask.

    def guest_mount(self, size):
        self.guest_grow(size)
        os.chown(DISK, 0, 0)
        DISK.chmod(0o755)
        self._store = Store(self._volume)
        if ext4.is_on(self._volume):
            ext4.unpack(*self._disk, DISK)
            self._store.save(DISK)
        else:
            self._store.load().unpack(DISK)
        return size

    def guest_eject(self):
        self._store = None
        for path in DISK.iterdir():
            subprocess.run(["rm", "-rf", path], user=0, group=0, cwd="/", check=True)

    def guest_grow(self, size):
        if size != self._volume.size:
            raise OSError(errno.ETIMEDOUT, "the disk did not take its new size")
        linux.mount("", str(DISK), flags=guest.MS_REMOUNT, options=f"size={size}")

    def guest_changed(self):
        return not self._is_frozen and self._store.scan(DISK) != self._at_last_freeze

    async def guest_freeze(self):
        """Programs can still write meanwhile, but nothing reaches the disk."""
        while not self._is_frozen:
            await self._may_run.wait()
            self._is_frozen = self._flush()
        before, self._at_last_freeze = self._at_last_freeze, self._store.entries
        return before != self._at_last_freeze

    def guest_thaw(self):
        self._is_frozen = False

    def guest_written(self):
        space = os.statvfs(DISK)
        before, self._used = self._used, (space.f_blocks - space.f_bfree) * space.f_bsize
        self._written += max(self._used - before, 0)
        return self._written

    def _flush(self):
        try:
            self._store.save(DISK)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            self._is_out_of_disk = self._is_to_be_halted = True
            self._set_halted(True)
        return not self._is_out_of_disk

    def _on_flush(self):
        if _is_readable(self._flushes) and (call := flushes.receive(self._flushes)) is not None:
            self._held_flushes.append(call)
        self._follow_process()

    def _follow_process(self):
        if self._process and _is_readable(self._process):
            self._detach()
        if self._process:
            self._set_halted(self._is_to_be_halted or _is_stopped(self._pid))
            if self._held_flushes and not (self._is_halted or self._is_frozen) and self._flush():
                while self._held_flushes:
                    flushes.release(self._flushes, self._held_flushes.pop())
        elif not (self._is_still_saved() if self._has_run else self._connections):
            self._end()

    def _is_still_saved(self):
        with contextlib.suppress(OSError):
            return Path("devices").read_text() == self._saved_as
        return False

    def _set_halted(self, is_halted):
        if is_halted == self._is_halted:
            return
        self._is_halted = is_halted
        (self._may_run.clear if is_halted else self._may_run.set)()
        # Parents stop first and go on last, so that no shell sees its job stopped.
        folder, done = f"/proc/self/fd/{self._proc}", set()
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            while pids := {int(each) for each in os.listdir(folder) if each.isdigit()} - done:
                for pid in sorted(pids, reverse=not is_halted):
                    _signal(f"{folder}/{pid}", signal.SIGSTOP if is_halted else signal.SIGCONT)
                if not is_halted:
                    break
                done |= pids

    def _detach(self):
        if not self._saved_as:
            self._end()
        for fd in (self._process, self._host_tap):
            self._loop.remove_reader(fd)
        self._process.close()
        os.close(self._host_tap)
        if self._volume:
            self._volume.close()
        self._process = self._pid = self._host_tap = self._volume = None
        if self._host:
            self._host.close()

    def _end(self):
        if self._volume:
            self._volume.close()
        os.kill(self._guest, signal.SIGKILL)
        os.waitpid(self._guest, 0)
        os._exit(0)

    async def _serve_monitor(self, reader, writer):
        self._connections += 1
        await self._answer("monitor", reader, writer)
        self._connections -= 1

    async def _answer(self, asker, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while line := await reader.readline():
                self._follow_process()
                name, *arguments = json.loads(line)
                while (self._pid and _is_stopped(self._pid)) or (asker == "guest" and self._is_halted):
                    await asyncio.sleep(POLL)
                try:
                    if not (self._process or name == "attach" or asker == "guest"):
                        raise ProcessLookupError("it has ended")
                    value = getattr(self, f"{asker}_{name}")(*arguments)
                    answer = {"value": await value if asyncio.iscoroutine(value) else value}
                except OSError as error:
                    answer = {"error": str(error)}
                writer.write(json.dumps(answer).encode() + b"\n")

    async def _serve_link(self, reader, writer):
        async with self._one_host:
            self._host = writer
            with contextlib.closing(writer), contextlib.suppress(ConnectionError):
                while data := await reader.read(1 << 18):
                    self._follow_process()
                    self._to_guest.write(data)
        self._loop.call_later(LOSS_DELAY, self._tell_of_loss, writer)

    def _tell_of_loss(self, connection):
        if self._host is connection and self._has_run and not self._saved_as:
            os.kill(self._guest, guest.HOST_IS_GONE)

    async def _pass_to_host(self, reader):
        while data := await reader.read(1 << 18):
            if self._host and not self._host.is_closing():
                self._host.write(data)


def _is_readable(fd):
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return any(events & select.POLLIN for _, events in poll.poll(0))


def _is_stopped(pid):
    """Or about to be."""
    with contextlib.suppress(OSError):
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        return "stopped" in status["State"] or bool(int(status["ShdPnd"], 16) & 1 << signal.SIGSTOP - 1)
    return False


def _signal(process_folder, number):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        process = os.open(process_folder, os.O_RDONLY)
        try:
            signal.pidfd_send_signal(process, number)
        finally:
            os.close(process)


def _copy_frame(source, target):
    with contextlib.suppress(OSError):
        frame = os.read(source, MAX_FRAME)
        if target is not None:
            os.write(target, frame)
