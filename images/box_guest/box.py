"""The user's Linux: brought up on the box's disk, and watched until it shuts down."""

import asyncio
import contextlib
import errno
import os
import signal
import socket

from box_guest import descriptors, disk, init, linux, login_shells, modules, provision, systemd, users
from box_guest.commands import Commands
from box_guest.gauges import Gauges
from box_guest.inside import Inside
from box_guest.messages import Message
from box_guest.schedule.agenda import Agenda
from box_guest.services import Services
from box_guest.sockets import Sockets
from box_guest.watches import Watches

# Longer than the stand-in init's own grace, and enough for most of systemd's units.
STOP_DEADLINE = 20


class WaitingInit:
    """The box's process 1, before it has a disk. Create it while the agent has a single thread."""

    def __init__(self) -> None:
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with open("/proc/self/ns/pid") as own_namespace:
            linux.unshare(linux.CLONE_NEWPID)
            self.pid = os.fork()
            if self.pid == 0:
                self.channel.close()
                own_namespace.close()
                init.run(theirs)
            linux.setns(own_namespace.fileno())
        theirs.close()
        self.channel.setblocking(False)


class Box:
    def __init__(self, started: WaitingInit) -> None:
        self._init_pid = init_pid = started.pid
        self._init_channel = started.channel
        self._shutdown: asyncio.Task[Message] | None = None
        self._systemd: systemd.ShutdownWatch | None = None
        self.inside = Inside(init_pid)
        self.machine_id: str | None = None  # Until it has started.
        self.setup_digest = self._authority = ""
        self._provisioned = provision.Given()
        self.root = f"/proc/{init_pid}/root"
        self.file_system = disk.FileSystem(os.open(self.root, os.O_RDONLY))
        self.commands = Commands(self.inside, self._tell_of_shutdown)
        self.services = Services(self.inside, self.commands)
        self.agenda = Agenda(init_pid, self.inside, self.commands, self.services.pids)
        self.sockets = Sockets(self.inside)
        self.watches = Watches(self.inside)
        self.gauges = Gauges(self.root)
        self.ended = asyncio.create_task(descriptors.wait_for_child(init_pid))

    @classmethod
    async def mount(cls, waiting: WaitingInit, request: Message) -> "Box":
        """All of a start that runs nothing from the disk."""
        must_grow = disk.await_size(request["disk_size"]) != request["disk_size"]
        waiting.channel.send(init.MOUNT)
        answer = await asyncio.get_running_loop().sock_recv(waiting.channel, 1024)
        if answer != init.MOUNTED:
            raise OSError(errno.EIO, f"the disk could not be mounted: {answer.decode()}")
        box = cls(waiting)
        if not request["only_to_look"]:
            with contextlib.suppress(OSError):  # A file system with errors refuses to grow, but can be used.
                if must_grow:
                    await box.file_system.grow(request["disk_size"])
            await box._provision(request)
            await box._provide_modules()
        return box

    async def start(self, request: Message) -> None:
        if not request["only_to_look"]:
            await self._provision(request)
        if request["run_init"] and systemd.is_init(self.root):
            self._systemd = await self.inside.run("root", lambda _: systemd.ShutdownWatch(self._init_pid))
            with systemd.listening() as notices:
                self._init_channel.send(init.START)
                await systemd.wait_until_booted(notices, self.ended)
        else:
            self._init_channel.send(init.START if request["run_init"] else init.STAND_IN)
        await self.configure(request["setup"])
        if request["run_init"]:
            self.agenda.start(has_systemd=self._systemd is not None)
        self.machine_id = request["machine_id"]

    async def eject(self) -> None:
        """Of a box that has not started. Afterwards nothing in the guest has any of the disk."""
        self._init_channel.send(init.EJECT)
        self.ended.cancel()
        self.commands.close()
        self.inside.close()
        await self.file_system.release()

    async def configure(self, setup: Message) -> None:
        if (authority := setup["authority"]) != self._authority:
            with contextlib.suppress(OSError):  # A full disk must not stop the start.
                await self.inside.run(
                    "root", lambda _: provision.trust(provision.SECRETS_AUTHORITY, authority.encode())
                )
                self._authority = authority
        self.inside.default_user, self.inside.workdir = setup["user"] or users.AGENT, setup["workdir"]
        self.commands.environment = environment = setup["environment"]
        with contextlib.suppress(OSError):  # Nor must a full /run.
            await self.inside.run(
                "root",
                lambda _: login_shells.publish(environment, users.default(self.inside.default_user).gid),
            )
        await self.services.configure(setup["services"])
        self.setup_digest = setup["digest"]

    async def take_identity(self, request: Message) -> None:
        self._provisioned = provision.Given()  # The disk may have been changed since.
        await self._provision(request)
        self.machine_id = request["machine_id"]

    async def _provision(self, request: Message) -> None:
        given, before = (
            provision.Given(request["files"], request["machine_id"], request["authorities"]),
            self._provisioned,
        )
        socket.sethostname(request["hostname"])
        if given != before:
            await self.inside.run("root", lambda _: provision.apply(given, before))
            self._provisioned = given

    async def _provide_modules(self) -> None:
        await self.inside.run("root", lambda _: modules.link())
        await modules.load(await self.inside.run("root", lambda _: modules.wanted_at_start()))

    async def wait_for_shutdown(self) -> Message:
        """By the box's own wish or the host's."""
        self._shutdown = self._shutdown or asyncio.create_task(self._hear_shutdown())
        return await asyncio.shield(self._shutdown)

    async def _tell_of_shutdown(self) -> None:
        """Before the command that asked for it is seen to end, so that the host holds back the next."""
        if self._systemd and await self._systemd.has_begun():
            await self.wait_for_shutdown()

    async def _hear_shutdown(self) -> Message:
        if announcement := await asyncio.get_running_loop().sock_recv(self._init_channel, 16):
            self.services.is_shutting_down = True
            return {"restart": announcement == init.RESTARTING, "init_failed": False}
        if self._systemd:
            hearing = asyncio.create_task(self._systemd.is_restart())
            await asyncio.wait([hearing, self.ended], return_when=asyncio.FIRST_COMPLETED)
            if not hearing.cancel():
                self.services.is_shutting_down = True
                return {"restart": hearing.result(), "init_failed": False}
        status = await self.ended  # Any other init announces nothing.
        return {
            "restart": status == -signal.SIGHUP,
            "init_failed": status not in (0, -signal.SIGHUP, -signal.SIGINT),
        }

    async def stop(self) -> None:
        await self.services.configure([])
        for request in (init.POWER_OFF, signal.SIGKILL):
            if not self.ended.done():
                os.kill(self._init_pid, request)
                await asyncio.wait([self.ended], timeout=STOP_DEADLINE)
