"""Routes for a box as one file."""

from typing import Any

from litestar import Request, get, post
from litestar.params import FromPath, FromQuery
from litestar.response import Stream

from box_app.facade.exports import ExportCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.streaming import BYTES, stream_from
from box_app.frontends.rest.boxes import BOX
from box_client import types


@get(f"{BOX}/export", media_type=BYTES, needs=ExportCalls.export)
async def export(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], checkpoint: FromQuery[str | None] = None
) -> Stream:
    """Its disk and settings, as a tar archive compressed with Zstandard. That does not wake the box."""
    return await stream_from(facade.exports.export(caller, name, checkpoint), BYTES)


@post("/v1/import", request_max_body_size=None, needs=ExportCalls.import_box)
async def import_box(
    facade: FacadeDep,
    caller: CallerDep,
    request: Request[Any, Any, Any],
    name: FromQuery[str | None] = None,
    memory: FromQuery[str | None] = None,
    cpus: FromQuery[int | None] = None,
    host: FromQuery[str | None] = None,
) -> types.BoxInfo:
    """The body is an export. The new box has its name, memory and cpus, unless others are given."""
    asked = types.ImportBox(name=name, memory=memory, cpus=cpus, host=host)
    return await facade.exports.import_box(caller, asked, request.stream())


ROUTES = [export, import_box]
