"""Routes that compare checkpoints."""

from typing import Annotated

from litestar import get
from litestar.params import FromPath, FromQuery, QueryParameter

from box_app.facade.diffs import DiffCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.rest.boxes import BOX
from box_app.frontends.rest.checkpoints import CHECKPOINT
from box_client import types


@get(f"{BOX}/diff", needs=DiffCalls.diff)
async def diff_boxes(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    earlier: Annotated[str | None, QueryParameter(name="from")] = None,
    to: FromQuery[str | None] = None,
    other: FromQuery[str | None] = None,
    path: FromQuery[str] = "/",
    patch: FromQuery[bool] = False,
) -> types.Diff:
    """The first 100,000 changes under `path`, from this box's checkpoint `from` to the checkpoint `to`.

    `to` is one of the box `other`, if that is given. A checkpoint that is left out stands for the present.
    """
    return await facade.diffs.diff(caller, name, earlier, to, path, other=other, patch=patch)


@get(f"{CHECKPOINT}/diff", needs=DiffCalls.diff)
async def diff(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    id: FromPath[str],
    to: FromQuery[str | None] = None,
    path: FromQuery[str] = "/",
) -> types.Diff:
    """The first 100,000 changes under `path`: up to the checkpoint `to`, or up to now."""
    return await facade.diffs.diff(caller, name, id, to, path)


ROUTES = [diff_boxes, diff]
