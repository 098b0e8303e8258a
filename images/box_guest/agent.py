"""Answers the host. Each stream opens with a request that names an operation."""

import asyncio
import contextlib
import fcntl
import struct
import time
from collections.abc import Awaitable, Callable

from box_guest import (
    activity,
    clock,
    file_operations,
    files,
    messages,
    network,
    page_cache,
    process_list,
    terminals,
)
from box_guest.box import Box, WaitingInit
from box_guest.messages import Message
from box_guest.process_audit import ProcessAudit
from box_guest.wire.frames import VERSION
from box_guest.wire.streams import Stream, StreamClosed

RNDADDENTROPY, RNDRESEEDCRNG = 0x40085203, 0x5207


class Agent:
    def __init__(self, waiting_init: WaitingInit) -> None:
        self._waiting_init = waiting_init
        self._box: Box | None = None
        self._starting = asyncio.Lock()
        self._random = open("/dev/urandom", "wb", buffering=0)  # noqa: SIM115 - the box may delete the node
        self._tasks: set[asyncio.Task[None]] = set()
        self._operations: dict[str, Callable[[Stream, Message], Awaitable[None]]] = {
            "hello": self._hello,
            "clock": self._correct_clock,
            "prepare": self._prepare,
            "eject": self._eject,
            "start": self._start,
            "rename": self._rename,
            "configure": self._configure,
            "stop": self._stop,
            "watch": self._watch,
            "freeze": self._freeze,
            "thaw": self._thaw,
            "drop_cache": self._drop_cache,
            "grow": self._grow,
            "activity": self._activity,
            "agenda": lambda stream, request: self.box.agenda.report(stream, request),
            "doings": ProcessAudit(waiting_init.pid).hand_over,
            "exec": lambda stream, request: self.box.commands.run(stream, request),
            "sessions": lambda stream, request: self.box.commands.sessions.list_all(stream, request),
            "attach": lambda stream, request: self.box.commands.sessions.attach(stream, request),
            "kill": lambda stream, request: self.box.commands.sessions.kill(stream, request),
            "feed": lambda stream, request: self.box.commands.sessions.feed(stream, request),
            "processes": self._list_processes,
            "start_watch": lambda stream, request: self.box.watches.start(stream, request),
            "read_watch": lambda stream, request: self.box.watches.read(stream, request),
            "stop_watch": lambda stream, request: self.box.watches.stop(stream, request),
            "services": lambda stream, request: self.box.services.list_all(stream, request),
            "restart_service": lambda stream, request: self.box.services.restart(stream, request),
            "signal_service": lambda stream, request: self.box.services.signal(stream, request),
            "service_log": lambda stream, request: self.box.services.show_log(stream, request),
            "stat": lambda stream, request: files.describe(self.box.inside, stream, request),
            "entry": lambda stream, request: files.entry(self.box.inside, stream, request),
            "read": lambda stream, request: files.read(self.box.inside, stream, request),
            "write": lambda stream, request: files.write(self.box.inside, stream, request),
            "list": lambda stream, request: files.list_all(self.box.root, stream, request),
            "delete": lambda stream, request: file_operations.delete(self.box.inside, stream, request),
            "move": lambda stream, request: file_operations.move(self.box.inside, stream, request),
            "set_mode": lambda stream, request: file_operations.set_mode(self.box.inside, stream, request),
            "connect": lambda stream, request: self.box.sockets.connect(stream, request),
            "listen": lambda stream, request: self.box.sockets.listen(stream, request),
            "offer_api": lambda stream, _: self.box.sockets.offer_api(stream),
        }

    @property
    def box(self) -> Box:
        if self._box is None:
            raise RuntimeError("the box has not been started")
        return self._box

    def on_open(self, stream: Stream) -> None:
        task = asyncio.create_task(self._serve(stream))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def on_link_lost(self) -> None:
        if self._box:
            self._box.file_system.thaw()

    async def _serve(self, stream: Stream) -> None:
        try:
            with contextlib.suppress(StreamClosed):
                request = await messages.receive(stream)
                if request["op"] not in self._operations:
                    raise ValueError("this box's agent is too old for that: restart the box")
                await self._operations[request["op"]](stream, request)
        except Exception as error:
            messages.send_error(stream, error)
        stream.close()

    async def _hello(self, stream: Stream, request: Message) -> None:
        """The first request on every connection: the guest may be a clone, or have slept for a year."""
        time.clock_settime(time.CLOCK_REALTIME, request["time"])
        seed = bytes.fromhex(request["seed"])
        fcntl.ioctl(self._random, RNDADDENTROPY, struct.pack("ii", len(seed) * 8, len(seed)) + seed)
        fcntl.ioctl(self._random, RNDRESEEDCRNG)
        if self._box:
            self._box.agenda.note_clock()
            await self._box.file_system.thaw()
        network.reset_outbound_connections()
        box = self._box
        messages.send(
            stream, version=VERSION, machine_id=box and box.machine_id, setup_digest=box and box.setup_digest
        )

    async def _correct_clock(self, stream: Stream, request: Message) -> None:
        await clock.correct(stream, request)
        if self._box:
            self._box.agenda.note_clock()

    async def _prepare(self, stream: Stream, request: Message) -> None:
        self._box = await Box.mount(self._waiting_init, request)
        await self._box.configure(request["setup"])
        messages.send(stream)

    async def _eject(self, stream: Stream, _: Message) -> None:
        box, self._box = self.box, None
        await box.eject()
        messages.send(stream)

    async def _start(self, stream: Stream, request: Message) -> None:
        async with self._starting:  # A service that restarts halfway through asks again.
            self._box = self._box or await Box.mount(self._waiting_init, request)
            if self._box.machine_id is None:
                await self._box.start(request)
        messages.send(stream)

    async def _rename(self, stream: Stream, request: Message) -> None:
        await self.box.take_identity(request)
        messages.send(stream)

    async def _configure(self, stream: Stream, request: Message) -> None:
        await self.box.configure(request)
        messages.send(stream)

    async def _stop(self, stream: Stream, _: Message) -> None:
        await self.box.stop()
        messages.send(stream)

    async def _watch(self, stream: Stream, _: Message) -> None:
        messages.send(stream, **await self.box.wait_for_shutdown())

    async def _freeze(self, stream: Stream, _: Message) -> None:
        messages.send(stream, changed=await self.box.file_system.freeze())

    async def _thaw(self, stream: Stream, _: Message) -> None:
        await self.box.file_system.thaw()
        messages.send(stream)

    async def _drop_cache(self, stream: Stream, request: Message) -> None:
        messages.send(stream, dropped=await page_cache.drop(request["least"]))

    async def _grow(self, stream: Stream, request: Message) -> None:
        await self.box.file_system.grow(request["size"])
        messages.send(stream)

    async def _list_processes(self, stream: Stream, _: Message) -> None:
        await process_list.send(self.box.inside, self.box.commands.sessions, stream)

    async def _activity(self, stream: Stream, request: Message) -> None:
        # In a thread, since it waits for every CPU.
        is_asked = bool(request.get("with_unflushed"))
        has_unflushed = is_asked and await asyncio.to_thread(self.box.file_system.has_unflushed)
        activity.out_of_memory_kills.count()
        messages.send(
            stream,
            cpu_seconds=activity.cpu_seconds(),
            disk_bytes=activity.disk_bytes(),
            foreground_jobs=terminals.foreground_jobs()[: activity.MAX_JOBS],
            detached_commands=self.box.commands.sessions.busy_commands()[: activity.MAX_JOBS],
            disk_changed=self.box.file_system.changed(),
            has_unflushed=has_unflushed,
            gauges=self.box.gauges.read() if request.get("with_gauges") else None,
        )
