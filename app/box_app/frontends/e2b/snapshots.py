"""Routes for snapshots, and for the little that can be done with other templates."""

from typing import Annotated

from litestar import Response, delete, get, post
from litestar.params import FromPath, QueryParameter

from box_app.facade.sandbox_snapshots import SandboxSnapshotCalls
from box_app.facade.types import SandboxSnapshot, Summary
from box_app.frontends.e2b import paging, requests
from box_app.frontends.e2b.errors import Unsupported
from box_app.frontends.e2b.sandboxes import SANDBOX, AnyRequest
from box_app.frontends.http.dependencies import CallerDep, FacadeDep


@post(f"{SANDBOX}/snapshots", needs=SandboxSnapshotCalls.create)
async def create(facade: FacadeDep, caller: CallerDep, request: AnyRequest, name: FromPath[str]) -> object:
    asked = await requests.read(request, requests.Snapshot)
    return _describe(await facade.sandbox_snapshots.create(caller, name, asked.name, memory=asked.memory))


@get("/snapshots", needs=SandboxSnapshotCalls.list_all)
async def list_snapshots(
    facade: FacadeDep,
    caller: CallerDep,
    request: AnyRequest,
    sandbox: Annotated[str, QueryParameter(name="sandboxID")] = "",
    title: Annotated[str, QueryParameter(name="name")] = "",
) -> Response[list[object]]:
    return paging.page(request, await facade.sandbox_snapshots.list_all(caller, sandbox, title), _describe)


@delete("/templates/{template:path}", needs=SandboxSnapshotCalls.remove)
async def remove(facade: FacadeDep, caller: CallerDep, template: FromPath[str]) -> None:
    found = await facade.sandbox_snapshots.find_template(caller, template.removeprefix("/"))
    if isinstance(found, str):
        raise Unsupported("removing an image this way", f"Run `box image remove {found}`.")
    await facade.sandbox_snapshots.remove(caller, found)


@get("/templates/aliases/{template:path}", needs=SandboxSnapshotCalls.find_template)
async def find(facade: FacadeDep, caller: CallerDep, template: FromPath[str]) -> object:
    found = await facade.sandbox_snapshots.find_template(caller, template.removeprefix("/"))
    return {"templateID": found if isinstance(found, str) else found.info.name, "public": False}


def _describe(box: Summary) -> object:
    assert isinstance(box.e2b, SandboxSnapshot)
    return {"snapshotID": box.info.name, "names": [box.e2b.name] if box.e2b.name else []}


ROUTES = [create, list_snapshots, remove, find]
