"""Keeps the box's services running. The host holds their definitions, and sends them all at each change."""

import asyncio
import errno
import signal
import time

from box_guest import messages, network
from box_guest.commands import Commands
from box_guest.inside import Inside
from box_guest.messages import Message
from box_guest.news import News
from box_guest.process import Process, pid_in_box
from box_guest.service_logs import Log
from box_guest.wire.streams import Stream

FIRST_DELAY, LONGEST_DELAY = 1, 60
# A service counts as running once it has lasted this long and, if it has a port, listens there.
SETTLING_TIME = 1
STOP_GRACE = 10
# After this, those that are left are stopped together, whatever they need.
ORDERLY_STOP_DEADLINE = 10


class Services:
    def __init__(self, inside: Inside, commands: Commands) -> None:
        self.commands = commands
        self.news = News()
        self.is_shutting_down = False
        self._inside = inside
        self._by_name: dict[str, _Service] = {}
        self._logs: dict[str, Log] = {}
        self._changing = asyncio.Lock()

    def is_running(self, name: str) -> bool:
        return name in self._by_name and self._by_name[name].status == "running"

    def pids(self) -> list[int]:
        return [each.process.pid for each in self._by_name.values() if each.process]

    async def configure(self, definitions: list[Message]) -> None:
        """Those whose definition is unchanged carry on."""
        async with self._changing:
            await self._stop([each for each in self._by_name.values() if each.definition not in definitions])
            for definition in definitions:
                if definition["name"] not in self._by_name:
                    self._start(definition)

    async def list_all(self, stream: Stream, _: Message) -> None:
        messages.send(stream, services=[service.describe() for service in self._by_name.values()])

    async def restart(self, stream: Stream, request: Message) -> None:
        async with self._changing:
            await self._stop([service := self._find(request["name"])])
            self._start(service.definition)
        messages.send(stream)

    async def signal(self, stream: Stream, request: Message) -> None:
        if (process := self._find(request["name"]).process) is None:
            raise OSError(errno.EBUSY, f"the service {request['name']} is not running")
        process.signal(request["signal"])
        messages.send(stream)

    async def show_log(self, stream: Stream, request: Message) -> None:
        await self._log(request["name"]).show(stream, request["lines"], request["follow"])

    def _find(self, name: str) -> "_Service":
        if name not in self._by_name:
            raise OSError(errno.EBUSY, f"the service {name} is not running")
        return self._by_name[name]

    def _log(self, name: str) -> Log:
        return self._logs.setdefault(name, Log(self._inside, name))

    def _start(self, definition: Message) -> None:
        self._by_name[definition["name"]] = _Service(self, definition, self._log(definition["name"]))

    async def _stop(self, unwanted: list["_Service"]) -> None:
        """Each stops before those that it needs."""

        async def stop(service: _Service) -> None:
            needing = [each for each in unwanted if service.name in each.definition["needs"]]
            await self.news.until(
                lambda: all(each.name not in self._by_name for each in needing), ORDERLY_STOP_DEADLINE
            )
            await service.stop()
            del self._by_name[service.name]
            self.news.announce()

        if unwanted:
            await asyncio.gather(*map(stop, unwanted))


class _Service:
    def __init__(self, services: Services, definition: Message, log: Log) -> None:
        self.name: str = definition["name"]
        self.definition = definition
        self.status = "waiting"
        self.process: Process | None = None
        self._services = services
        self._news = services.news
        self._log = log
        self._must_stop = False
        self._facts: Message = {"restarts": 0}
        self._supervising = asyncio.create_task(self._supervise())

    def describe(self) -> Message:
        return {"name": self.name, "status": self.status, **self._facts}

    async def stop(self) -> None:
        self._must_stop = True
        self._become("stopping")
        await asyncio.wait([self._supervising], timeout=2 * STOP_GRACE)

    def _is_unwanted(self) -> bool:
        return self._must_stop or self._services.is_shutting_down

    def _become(self, status: str, **facts: object) -> None:
        self.status = "stopping" if self._must_stop else status
        self._facts |= facts
        self._news.announce()

    async def _supervise(self) -> None:
        delay, needs = FIRST_DELAY, self.definition["needs"]
        while True:
            await self._news.until(lambda: self._is_unwanted() or all(map(self._services.is_running, needs)))
            if self._is_unwanted():
                return
            began = time.monotonic()
            ending = await self._run()
            if self._is_unwanted():
                return await self._log.note(f"{self.name} was stopped")
            delay = FIRST_DELAY if time.monotonic() - began > LONGEST_DELAY else delay
            self._become("failed", pid=None, error=ending, next_restart_at=time.time() + delay)
            await self._log.note(f"{self.name} {ending}; trying again in {delay} s")
            await self._news.until(self._is_unwanted, delay)
            delay = min(2 * delay, LONGEST_DELAY)
            self._become("waiting", next_restart_at=None, restarts=self._facts["restarts"] + 1)

    async def _run(self) -> str:
        """Returns how it ended."""
        self._become("starting")
        try:
            child = await self._services.commands.start(self.definition)
        except (OSError, ValueError) as error:
            return f"could not be started: {messages.error_text(error)}"[:200]
        self._become("starting", pid=pid_in_box(child), started_at=time.time())
        self.process = process = Process(child, self._log.add)
        process.exited.add_done_callback(lambda _: self._news.announce())
        await process.close_stdin()

        def is_over() -> bool:
            return self._must_stop or process.exited.done()

        port, pause = self.definition["port"], SETTLING_TIME / 4
        while not await self._news.until(is_over, pause if port else SETTLING_TIME):
            pause = min(1.2 * pause, 5)
            if port is None or network.is_listening(port):
                self._become("running")
                await self._news.until(is_over)
        await process.terminate(signal.SIGTERM, STOP_GRACE)
        await process.exited
        process.signal_group(signal.SIGKILL)  # Its children would hold the port against the next try.
        self.process = None
        await process.drain()
        outcome = process.outcome()
        await process.release(keep_reading=False)
        if outcome["out_of_memory"]:
            return "was killed for lack of memory"
        if outcome["signal"]:
            return f"was ended by signal {outcome['signal']}"
        return f"exited with status {outcome['code']}"
