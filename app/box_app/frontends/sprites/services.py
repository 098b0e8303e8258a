"""Routes for a sprite's services."""

import asyncio
import codecs
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Annotated

from litestar import Response, delete, get, post, put
from litestar.response import Stream
from msgspec import Meta, Struct

from box_app.base.error_mapping import explain
from box_app.boxes import validation
from box_app.boxes.box import Box
from box_app.daemon.service import Service
from box_app.frontends.http.current import asking
from box_app.frontends.http.streaming import streamed
from box_app.frontends.sprites.wire import NDJSON, SPRITE, Fields, line, report
from box_client.errors import Busy, NotFound
from box_client.types import DefineService, ServiceInfo
from box_hypervisor.guest import Channel

ONE = f"{SPRITE}/services/{{id:str}}"
WATCH, MAX_WATCH = "5s", 3600
RECENT_LINES = 100
# One that sleeps with its box is there for whoever calls on it.
STATUSES = {"waiting": "starting", "paused": "running"}


class Definition(Struct):
    cmd: str
    args: list[str] | None = None
    env: dict[str, str] | None = None
    dir: str | None = None
    needs: list[str] | None = None
    http_port: Annotated[int, Meta(ge=0, le=65535)] | None = None


class Signal(Struct):
    name: str
    signal: str


@get(f"{SPRITE}/services", needs="read")
async def list_services(service: Service, name: str) -> list[Fields]:
    return [
        _describe(each) for each in await service.services.list_all(service.registry.get(name, asking().sees))
    ]


@get(ONE, needs="read")
async def info(service: Service, name: str, id: str) -> Fields:
    return _describe(await service.services.get(service.registry.get(name, asking().sees), id))


@put(ONE)
async def define(service: Service, name: str, id: str, data: Definition, duration: str = WATCH) -> Stream:
    box = service.registry.get(name, asking().sees)
    request = DefineService(
        command=[data.cmd, *(data.args or [])],
        cwd=data.dir or None,
        env=data.env or {},
        needs=data.needs or [],
        http_port=data.http_port or None,
    )
    return await _watch(service, box, id, duration, partial(service.services.define, box, id, request))


@delete(ONE)
async def remove(service: Service, name: str, id: str) -> None:
    await service.services.remove(service.registry.get(name, asking().sees), id)


@post(f"{ONE}/start", status_code=200)
async def start(service: Service, name: str, id: str, duration: str = WATCH) -> Stream:
    box = service.registry.get(name, asking().sees)
    return await _watch(service, box, id, duration, partial(service.services.start, box, id))


@post(f"{ONE}/restart", status_code=200)
async def restart(service: Service, name: str, id: str, duration: str = WATCH) -> Stream:
    box = service.registry.get(name, asking().sees)
    return await _watch(service, box, id, duration, partial(service.services.restart, box, id))


@post(f"{ONE}/stop")
async def stop(service: Service, name: str, id: str) -> Response[bytes]:
    if not (await service.services.get(box := service.registry.get(name, asking().sees), id)).enabled:
        raise Busy(f"The service {id} is not running.")
    stopping = _event("stopping")
    await service.services.stop(box, id)
    return report(stopping, _event("stopped"), _event("complete"))


@post(ONE, status_code=204)
async def send_signal(service: Service, name: str, id: str, data: Signal) -> None:
    """At `services/signal`. With a route of its own, it would hide a service of that name."""
    if id != "signal":
        raise NotFound("To signal a service, POST to services/signal. To define one, use PUT.")
    await service.services.signal(service.registry.get(name, asking().sees), data.name, data.signal)


@get(f"{ONE}/logs", needs="read")
async def logs(
    service: Service, name: str, id: str, lines: int = RECENT_LINES, duration: str = "0"
) -> Stream:
    async def content() -> AsyncGenerator[bytes]:
        async with service.services.log(
            service.registry.get(name, asking().sees), id, lines, follow=seconds > 0
        ) as log:
            yield b""
            async for event in _output(log, seconds or None):
                yield event
        yield _event("complete")

    seconds = validation.seconds(duration, "The duration", most=MAX_WATCH)
    return await streamed(content(), NDJSON)


async def _watch(
    service: Service, box: Box, name: str, duration: str, begin: Callable[[], Awaitable[ServiceInfo]]
) -> Stream:
    """Starts the service, and streams what it writes for a while."""

    async def content() -> AsyncGenerator[bytes]:
        async with contextlib.AsyncExitStack() as stack:
            following = partial(service.services.log, box, name, follow=True)
            if any(each.name == name.lower() for each in box.record.config.services):
                log = await stack.enter_async_context(following(0))
                await begin()
            else:  # Its log can be opened only once it exists, by when it may have written.
                await begin()
                log = await stack.enter_async_context(following(RECENT_LINES))
            yield b""
            yield _event("started")
            async for event in _output(log, seconds):
                yield event
        with contextlib.suppress(NotFound):
            if (seen := await service.services.get(box, name)).error and seen.status != "running":
                yield _event("error", data=f"{seen.name} {seen.error}")
        yield _event("complete")

    seconds = validation.seconds(duration, "The duration", most=MAX_WATCH)
    return await streamed(content(), NDJSON)


async def _output(log: Channel, seconds: float | None) -> AsyncIterator[bytes]:
    deadline = None if seconds is None else asyncio.get_running_loop().time() + seconds
    decoders = {kind: codecs.getincrementaldecoder("utf-8")("replace") for kind in ("stdout", "stderr")}
    try:
        while deadline is None or asyncio.get_running_loop().time() < deadline:
            async with asyncio.timeout_at(deadline):
                chunk = await log.read()
            if not chunk:
                return
            kind = "stderr" if chunk.is_stderr else "stdout"
            yield _event(kind, data=decoders[kind].decode(chunk.data))
    except TimeoutError:
        return
    except Exception as error:
        yield _event("error", data=str(explain(error)))


def _event(kind: str, **fields: object) -> bytes:
    return line(type=kind, timestamp=time.time_ns() // 1_000_000, **fields)


def _describe(info: ServiceInfo) -> Fields:
    program, *arguments = ["sh", "-c", info.command] if isinstance(info.command, str) else info.command
    return {
        "name": info.name,
        "cmd": program,
        "args": arguments,
        "env": info.env,
        "dir": info.cwd,
        "needs": info.needs,
        "http_port": info.http_port,
        "state": {
            "name": info.name,
            "status": STATUSES.get(info.status, info.status),
            "pid": info.pid,
            "started_at": info.started_at,
            "error": info.error,
            "restart_count": info.restarts,
            "next_restart_at": info.next_restart_at,
        },
    }


ROUTES = [list_services, info, define, remove, start, restart, stop, send_signal, logs]
