"""Routes for sprites, which are boxes."""

from typing import Any, Literal

from litestar import Request, delete, get, post, put
from litestar.params import FromPath, FromQuery, JSONBody
from msgspec import Struct

from box_app.facade.boxes import BoxCalls
from box_app.facade.guard import Rule
from box_app.facade.types import Summary
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.sprites.wire import NDJSON, SPRITE, SPRITES, Fields, Unsupported
from box_client.types import BoxInfo, BoxSettings, CreateBox

MIB, GIB = 1 << 20, 1 << 30
MAX_PAGE = 50
ORGANIZATION = "box"


class Size(Struct, frozen=True):
    ram_mb: int | None = None
    cpus: int | None = None
    storage_gb: int | None = None


class UrlSettings(Struct, frozen=True):
    auth: Literal["sprite", "public", ""] | None = None


class Change(Struct, kw_only=True):
    url_settings: UrlSettings | None = None
    labels: list[str] | None = None
    clear_labels: bool = False

    @property
    def public(self) -> bool | None:
        return self.url_settings.auth == "public" if self.url_settings and self.url_settings.auth else None


class Create(Change, kw_only=True):
    name: str
    config: Size | None = None
    environment: dict[str, str | None] | None = None


@post(SPRITES, needs=BoxCalls.create)
async def create(facade: FacadeDep, caller: CallerDep, data: JSONBody[Create]) -> Fields:
    size = data.config or Size()
    request = CreateBox(
        name=data.name,
        memory=size.ram_mb * MIB if size.ram_mb else None,
        cpus=size.cpus or None,
        disk=size.storage_gb * GIB if size.storage_gb else None,
        public=data.public,
        labels=data.labels,
        env=data.environment,
    )
    made = await facade.boxes.create(caller, request)
    return _describe(Summary(made, made.created_at))


@get(SPRITES, needs=BoxCalls.list_all)
async def list_sprites(
    facade: FacadeDep,
    caller: CallerDep,
    request: Request[Any, Any, Any],
    prefix: FromQuery[str] = "",
    max_results: FromQuery[int] = MAX_PAGE,
    continuation_token: FromQuery[str] = "",
) -> Fields:
    if request.headers.get("accept") == NDJSON:
        raise Unsupported("watching the list of sprites", "Ask for it again instead.")
    size = max_results if 0 < max_results < MAX_PAGE else MAX_PAGE
    rest = await facade.boxes.list_all(caller, prefix, continuation_token, size + 1)
    page, states = rest[:size], await facade.boxes.count(caller, prefix)
    running = states.get("running", 0)
    counts = {"name": ORGANIZATION, "running": running, "warm": sum(states.values()) - running, "cold": 0}
    return {
        "sprites": [_describe(box) for box in page],
        "has_more": len(rest) > len(page),
        "next_continuation_token": page[-1].info.name if len(rest) > len(page) else None,
        "org": counts,
        **counts,
    }


@get(SPRITE, needs=BoxCalls.get)
async def info(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> Fields:
    return _describe(await facade.boxes.get(caller, name))


@put(SPRITE, needs=Rule("manage", names_box=True))
async def change(facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[Change]) -> Fields:
    """All that it can set takes the role `manage`."""
    settings = BoxSettings(public=data.public, labels=[] if data.clear_labels else data.labels)
    await facade.boxes.change(caller, name, settings)
    return _describe(await facade.boxes.get(caller, name))


@delete(SPRITE, needs=BoxCalls.delete)
async def destroy(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> None:
    await facade.boxes.delete(caller, name)


@post([f"{SPRITE}/restart", f"{SPRITE}/upgrade"], status_code=200, needs=BoxCalls.restart)
async def restart(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> Fields:
    """A box gets the host's present kernel and agent when it starts, so a restart is its upgrade."""
    box = await facade.boxes.restart(caller, name)
    return {"sprite_name": box.name, "machine_id": box.id, "message": f"{box.name} was restarted."}


def _status(box: BoxInfo) -> str:
    """Never `cold`: any use wakes a box, but some clients only wait for a cold sprite to warm up."""
    return "running" if box.state == "running" else "warm"


def _describe(box: Summary) -> Fields:
    info = box.info
    return {
        "id": info.id,
        "name": info.name,
        "organization": ORGANIZATION,
        "status": _status(info),
        "url": info.url,
        "url_settings": {"auth": "public" if info.public else "sprite"},
        "labels": info.labels,
        "config": Size(info.memory // MIB, info.cpus, info.disk // GIB),
        "environment": info.env,
        "created_at": info.created_at,
        "updated_at": max(info.created_at, box.rested_at),
    }


ROUTES = [create, list_sprites, info, change, destroy, restart]
