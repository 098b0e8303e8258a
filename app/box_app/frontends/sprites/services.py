"""Routes for a sprite's services."""

import asyncio
import codecs
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated, Literal

from litestar import Response, delete, get, post, put
from litestar.params import FromPath, FromQuery, JSONBody
from litestar.response import Stream
from msgspec import Meta, Struct

from box_app.base.error_mapping import explain
from box_app.facade import Facade
from box_app.facade.services import ServiceCalls
from box_app.facade.types import Caller, Log, seconds
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.streaming import streamed
from box_app.frontends.sprites.wire import NDJSON, SPRITE, Fields, line, report
from box_client.errors import NotFound
from box_client.types import DefineService, ServiceInfo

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


@get(f"{SPRITE}/services", needs=ServiceCalls.list_all)
async def list_services(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> list[Fields]:
    return [_describe(each) for each in await facade.services.list_all(caller, name)]


@get(ONE, needs=ServiceCalls.get)
async def info(facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]) -> Fields:
    return _describe(await facade.services.get(caller, name, id))


@put(ONE, needs=ServiceCalls.start_and_follow)
async def define(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    id: FromPath[str],
    data: JSONBody[Definition],
    duration: FromQuery[str] = WATCH,
) -> Stream:
    request = DefineService(
        command=[data.cmd, *(data.args or [])],
        cwd=data.dir or None,
        env=data.env or {},
        needs=data.needs or [],
        http_port=data.http_port or None,
    )
    return await _watch(facade, caller, name, id, request, duration)


@delete(ONE, needs=ServiceCalls.remove)
async def remove(facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]) -> None:
    await facade.services.remove(caller, name, id)


@post(f"{ONE}/start", status_code=200, needs=ServiceCalls.start_and_follow)
async def start(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    id: FromPath[str],
    duration: FromQuery[str] = WATCH,
) -> Stream:
    return await _watch(facade, caller, name, id, "start", duration)


@post(f"{ONE}/restart", status_code=200, needs=ServiceCalls.start_and_follow)
async def restart(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    id: FromPath[str],
    duration: FromQuery[str] = WATCH,
) -> Stream:
    return await _watch(facade, caller, name, id, "restart", duration)


@post(f"{ONE}/stop", needs=ServiceCalls.stop)
async def stop(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]
) -> Response[bytes]:
    stopping = _event("stopping")
    await facade.services.stop(caller, name, id, must_run=True)
    return report(stopping, _event("stopped"), _event("complete"))


@post(ONE, status_code=204, needs=ServiceCalls.signal)
async def send_signal(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str], data: JSONBody[Signal]
) -> None:
    """At `services/signal`. With a route of its own, it would hide a service of that name."""
    if id != "signal":
        raise NotFound("To signal a service, POST to services/signal. To define one, use PUT.")
    await facade.services.signal(caller, name, data.name, data.signal)


@get(f"{ONE}/logs", needs=ServiceCalls.log)
async def logs(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    id: FromPath[str],
    lines: FromQuery[int] = RECENT_LINES,
    duration: FromQuery[str] = "0",
) -> Stream:
    async def content() -> AsyncGenerator[bytes]:
        async with facade.services.log(caller, name, id, lines, follow=length > 0) as log:
            yield b""
            async for event in _output(log, length or None):
                yield event
        yield _event("complete")

    length = seconds(duration, "The duration", most=MAX_WATCH)
    return await streamed(content(), NDJSON)


async def _watch(
    facade: Facade,
    caller: Caller,
    name: str,
    id: str,
    how: DefineService | Literal["start", "restart"],
    duration: str,
) -> Stream:
    """Starts the service, and streams what it writes for a while."""

    async def content() -> AsyncGenerator[bytes]:
        async with facade.services.start_and_follow(caller, name, id, how) as log:
            yield b""
            yield _event("started")
            async for event in _output(log, length):
                yield event
        with contextlib.suppress(NotFound):
            if (seen := await facade.services.get(caller, name, id)).error and seen.status != "running":
                yield _event("error", data=f"{seen.name} {seen.error}")
        yield _event("complete")

    length = seconds(duration, "The duration", most=MAX_WATCH)
    return await streamed(content(), NDJSON)


async def _output(log: Log, length: float | None) -> AsyncIterator[bytes]:
    deadline = None if length is None else asyncio.get_running_loop().time() + length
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
