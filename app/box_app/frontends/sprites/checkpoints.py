"""Routes for a sprite's checkpoints."""

from datetime import UTC, datetime
from typing import Annotated

from litestar import Response, get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from msgspec import Meta, Struct

from box_app.facade.checkpoints import CheckpointCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.sprites.wire import SPRITE, Fields, Unsupported, line, report
from box_client.types import MAX_COMMENT, CheckpointInfo, CreateCheckpoint

CHECKPOINT = f"{SPRITE}/checkpoints/{{id:str}}"


class Create(Struct):
    comment: Annotated[str, Meta(max_length=MAX_COMMENT)] | None = None


@post(f"{SPRITE}/checkpoint", needs=CheckpointCalls.create)
async def create(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[Create | None] = None
) -> Response[bytes]:
    made = await facade.checkpoints.create(
        caller, name, CreateCheckpoint(comment=(data and data.comment) or "")
    )
    # No field holds the id, so programs look for it in lines of just these forms.
    return report(
        _step("info", f"  ID: {made.id}"), _step("complete", f"Checkpoint {made.id} created successfully")
    )


@get(f"{SPRITE}/checkpoints", needs=CheckpointCalls.list_all)
async def list_checkpoints(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    history: FromQuery[str] = "",
    include_automatic: Annotated[bool, QueryParameter(name="includeAuto")] = False,
) -> list[Fields]:
    if history:
        raise Unsupported("the `history` filter", "Each checkpoint's `source_id` is its parent.")
    found = await facade.checkpoints.list_all(caller, name)
    return [_describe(each) for each in reversed(found) if include_automatic or not each.automatic]


@get(CHECKPOINT, needs=CheckpointCalls.get)
async def info(facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]) -> Fields:
    return _describe(await facade.checkpoints.get(caller, name, id))


@post(f"{CHECKPOINT}/restore", needs=CheckpointCalls.restore)
async def restore(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]
) -> Response[bytes]:
    restored = await facade.checkpoints.restore(caller, name, id)
    return report(
        _step("info", f"What it replaced is kept as {restored.undo}"),
        _step("complete", f"Restored {restored.checkpoint}"),
    )


def _step(kind: str, text: str) -> bytes:
    return line(type=kind, data=text, time=datetime.now(UTC))


def _describe(checkpoint: CheckpointInfo) -> Fields:
    return {
        "id": checkpoint.id,
        "create_time": checkpoint.created_at,
        "comment": checkpoint.comment,
        "is_auto": checkpoint.automatic,
        "source_id": checkpoint.parent,
    }


ROUTES = [create, list_checkpoints, info, restore]
