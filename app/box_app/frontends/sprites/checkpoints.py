"""Routes for a sprite's checkpoints."""

from datetime import UTC, datetime
from typing import Annotated

from litestar import Response, get, post
from litestar.params import Parameter
from msgspec import Meta, Struct

from box_app.catalog.records import CheckpointRecord
from box_app.daemon.service import Service
from box_app.frontends.http.current import asking
from box_app.frontends.sprites.wire import SPRITE, Fields, Unsupported, line, report
from box_client.types import MAX_COMMENT, CheckpointInfo

CHECKPOINT = f"{SPRITE}/checkpoints/{{id:str}}"


class Create(Struct):
    comment: Annotated[str, Meta(max_length=MAX_COMMENT)] | None = None


@post(f"{SPRITE}/checkpoint")
async def create(service: Service, name: str, data: Create | None = None) -> Response[bytes]:
    comment = (data and data.comment) or ""
    made = await service.checkpointer.create(
        service.registry.get(name, asking().sees), comment, memory=False, wait=False
    )
    # No field holds the id, so programs look for it in lines of just these forms.
    return report(
        _step("info", f"  ID: {made.id}"), _step("complete", f"Checkpoint {made.id} created successfully")
    )


@get(f"{SPRITE}/checkpoints", needs="read")
async def list_checkpoints(
    service: Service,
    name: str,
    history: str = "",
    include_automatic: Annotated[bool, Parameter(query="includeAuto")] = False,
) -> list[Fields]:
    if history:
        raise Unsupported("the `history` filter", "Each checkpoint's `source_id` is its parent.")
    return [
        _describe(each, each.automatic)
        for each in reversed(await service.history.list_all(service.registry.get(name, asking().sees)))
        if include_automatic or not each.automatic
    ]


@get(CHECKPOINT, needs="read")
async def info(service: Service, name: str, id: str) -> Fields:
    found = await service.history.find(service.registry.get(name, asking().sees), id)
    return _describe(found, found.kind != "manual")


@post(f"{CHECKPOINT}/restore", needs="manage")
async def restore(service: Service, name: str, id: str) -> Response[bytes]:
    restored, undo = await service.restorer.restore(
        service.registry.get(name, asking().sees), id, disk_only=False
    )
    return report(
        _step("info", f"What it replaced is kept as {undo}"), _step("complete", f"Restored {restored}")
    )


def _step(kind: str, text: str) -> bytes:
    return line(type=kind, data=text, time=datetime.now(UTC))


def _describe(checkpoint: CheckpointInfo | CheckpointRecord, is_automatic: bool) -> Fields:
    return {
        "id": checkpoint.id,
        "create_time": checkpoint.created_at,
        "comment": checkpoint.comment,
        "is_auto": is_automatic,
        "source_id": checkpoint.parent,
    }


ROUTES = [create, list_checkpoints, info, restore]
