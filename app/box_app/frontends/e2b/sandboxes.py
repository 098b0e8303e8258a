"""Routes that make, find, pause and delete sandboxes."""

import asyncio
import math
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote

from litestar import Request, Response, delete, get, post, put
from litestar.params import FromPath, FromQuery, QueryParameter

from box_app.facade.boxes import BoxCalls
from box_app.facade.network import NetworkCalls
from box_app.facade.sandboxes import SandboxCalls, Wanted
from box_app.facade.types import Sandbox, Summary
from box_app.frontends.e2b import descriptions, network, paging, requests
from box_app.frontends.e2b.errors import AlreadyPaused
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.streaming import notice_disconnect
from box_client.errors import Invalid
from box_client.types import DeleteBoxes, NetworkPolicy

SANDBOX = "/sandboxes/{name:str}"
AnyRequest = Request[Any, Any, Any]


@post(["/sandboxes", "/v2/sandboxes"], needs=SandboxCalls.create)
async def create(facade: FacadeDep, caller: CallerDep, request: AnyRequest) -> object:
    asked = await requests.read(request, requests.Create)
    sandbox = Sandbox(
        template=asked.template,
        metadata=asked.metadata,
        on_timeout=("sleep" if asked.auto_pause_memory else "stop") if asked.auto_pause else "delete",
        timeout=asked.timeout,
        auto_resume=asked.auto_resume.enabled,
        retention=asked.paused_retention_seconds,
    )
    rules, key = asked.network, request.headers.get("idempotency-key") or None
    policy = network.policy_for(rules.allow_out, rules.deny_out, asked.allow_internet_access)
    wanted = Wanted(
        sandbox, asked.env_vars, asked.memory_bytes, asked.cpu_count, policy, rules.allow_public_traffic, key
    )
    leaving = asyncio.create_task(notice_disconnect(request.receive))
    try:
        made = await facade.sandboxes.create(caller, wanted)
        if leaving.done() and key is None:  # Nobody will ever know its name.
            await facade.deletions.delete_many(caller, DeleteBoxes(names=[made.info.name]))
    finally:
        leaving.cancel()
        await asyncio.gather(leaving, return_exceptions=True)
    return descriptions.handle(made)


@get("/v2/sandboxes", needs=SandboxCalls.list_all)
async def list_sandboxes(
    facade: FacadeDep,
    caller: CallerDep,
    request: AnyRequest,
    metadata: FromQuery[str] = "",
    template: FromQuery[str] = "",
    started_after: Annotated[datetime | None, QueryParameter(name="startedAfter")] = None,
) -> Response[list[object]]:
    def is_wanted(box: Summary) -> bool:
        assert isinstance(box.e2b, Sandbox)
        return (
            descriptions.state_of(box.e2b) in states
            and template in ("", box.e2b.template)
            and wanted.items() <= box.e2b.metadata.items()
            and (since is None or box.info.created_at >= since)
        )

    # Clients quote each key and value, then make a query of those, and then put that in the query.
    wanted = {unquote(key): unquote(value) for key, value in parse_qsl(metadata, keep_blank_values=True)}
    if metadata and "=" not in metadata:
        raise Invalid("Give the metadata to look for as KEY=VALUE&KEY=VALUE.")
    states = (",".join(request.query_params.getall("state", [])) or "running,paused").split(",")
    if not set(states) <= {"running", "paused"}:
        raise Invalid("A sandbox's state is running or paused.")
    since = started_after and started_after.replace(tzinfo=started_after.tzinfo or UTC)
    return paging.page(
        request, filter(is_wanted, await facade.sandboxes.list_all(caller)), descriptions.details
    )


@get(SANDBOX, needs=SandboxCalls.get)
async def info(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> object:
    return descriptions.details(await facade.sandboxes.get(caller, name))


@delete(SANDBOX, needs=BoxCalls.delete)
async def kill(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> None:
    await facade.sandboxes.get(caller, name)
    await facade.boxes.delete(caller, name)


@post([f"{SANDBOX}/connect", f"/v2{SANDBOX}/connect"], needs=SandboxCalls.connect)
async def connect(
    facade: FacadeDep, caller: CallerDep, request: AnyRequest, name: FromPath[str]
) -> Response[object]:
    asked = await requests.read(request, requests.Connect)
    found, was_paused = await facade.sandboxes.connect(
        caller, name, asked.timeout, reboot=not asked.memory, memory=asked.memory_bytes, cpus=asked.cpu_count
    )
    return Response(descriptions.handle(found), status_code=201 if was_paused else 200)


@post(f"{SANDBOX}/pause", status_code=204, needs=SandboxCalls.pause)
async def pause(facade: FacadeDep, caller: CallerDep, request: AnyRequest, name: FromPath[str]) -> None:
    asked = await requests.read(request, requests.Pause)
    if not await facade.sandboxes.pause(caller, name, memory=asked.memory):
        raise AlreadyPaused("The sandbox is paused already.")


@post(f"{SANDBOX}/timeout", status_code=204, needs=SandboxCalls.set_timeout)
async def set_timeout(facade: FacadeDep, caller: CallerDep, request: AnyRequest, name: FromPath[str]) -> None:
    asked = await requests.read(request, requests.Timeout)
    await facade.sandboxes.set_timeout(caller, name, asked.timeout)


@put(f"{SANDBOX}/paused-retention", status_code=204, needs=SandboxCalls.set_retention)
async def set_retention(
    facade: FacadeDep, caller: CallerDep, request: AnyRequest, name: FromPath[str]
) -> None:
    asked = await requests.read(request, requests.Retention)
    await facade.sandboxes.set_retention(caller, name, asked.paused_retention_seconds)


@put(f"{SANDBOX}/network", status_code=204, needs=NetworkCalls.set_policy)
async def set_network(facade: FacadeDep, caller: CallerDep, request: AnyRequest, name: FromPath[str]) -> None:
    asked = await requests.read(request, requests.UpdateNetwork)
    policy = network.policy_for(asked.allow_out, asked.deny_out, asked.allow_internet_access)
    await facade.sandboxes.get(caller, name)
    await facade.network.set_policy(caller, name, policy or NetworkPolicy(mode="open"))


@get(f"{SANDBOX}/metrics", needs=BoxCalls.metrics)
async def metrics(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    start: FromQuery[float] = 0,
    end: FromQuery[float] = math.inf,
) -> object:
    await facade.sandboxes.get(caller, name)
    samples = await facade.boxes.metrics(caller, name)
    return [descriptions.metric(each) for each in samples if start <= int(each.at.timestamp()) <= end]


@post(f"{SANDBOX}/fork", needs=SandboxCalls.fork)
async def fork(facade: FacadeDep, caller: CallerDep, request: AnyRequest, name: FromPath[str]) -> object:
    asked = await requests.read(request, requests.Fork)
    forks = await facade.sandboxes.fork(caller, name, asked.count, asked.timeout)
    return [{"sandbox": descriptions.handle(each)} for each in forks]


ROUTES = [
    create,
    list_sandboxes,
    info,
    kill,
    connect,
    pause,
    set_timeout,
    set_retention,
    set_network,
    metrics,
    fork,
]
