"""Routes for sprites, which are boxes."""

from typing import Any, Literal

from litestar import Request, delete, get, post, put
from msgspec import Struct

from box_app.boxes.box import Box
from box_app.boxes.validation import MIB
from box_app.daemon.service import Service
from box_app.frontends.http.current import asking, visible
from box_app.frontends.sprites.wire import NDJSON, SPRITE, SPRITES, Fields, Unsupported
from box_app.operations.descriptions import describe
from box_client.types import BoxSettings, CreateBox

GIB = 1024 * MIB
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


@post(SPRITES, needs="manage")
async def create(service: Service, data: Create) -> Fields:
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
    return _describe(await service.tasks.finish(service.creator.create(asking(), request), "create"))


@get(SPRITES, needs="read")
async def list_sprites(
    service: Service,
    request: Request[Any, Any, Any],
    prefix: str = "",
    max_results: int = MAX_PAGE,
    continuation_token: str = "",
) -> Fields:
    if request.headers.get("accept") == NDJSON:
        raise Unsupported("watching the list of sprites", "Ask for it again instead.")
    boxes = [box for box in visible(service.registry) if box.name.startswith(prefix.lower())]
    rest = [box for box in boxes if box.name > continuation_token]
    page = rest[: max_results if 0 < max_results < MAX_PAGE else MAX_PAGE]
    statuses = [_status(box) for box in boxes]
    counts = {"name": ORGANIZATION} | {each: statuses.count(each) for each in ("running", "warm", "cold")}
    return {
        "sprites": [_describe(box) for box in page],
        "has_more": len(rest) > len(page),
        "next_continuation_token": page[-1].name if len(rest) > len(page) else None,
        "org": counts,
        **counts,
    }


@get(SPRITE, needs="read")
async def info(service: Service, name: str) -> Fields:
    return _describe(service.registry.get(name, asking().sees))


@put(SPRITE, needs="manage")
async def change(service: Service, name: str, data: Change) -> Fields:
    settings = BoxSettings(public=data.public, labels=[] if data.clear_labels else data.labels)
    await service.configurator.change_settings(
        asking(), box := service.registry.get(name, asking().sees), settings
    )
    return _describe(box)


@delete(SPRITE, needs="manage")
async def destroy(service: Service, name: str) -> None:
    box = service.registry.get(name, asking().sees)
    await service.tasks.finish(service.deleter.delete(box, purge=False), "delete", box=box.name)


@post([f"{SPRITE}/restart", f"{SPRITE}/upgrade"], status_code=200)
async def restart(service: Service, name: str) -> Fields:
    """A box gets the host's present kernel and agent when it starts, so a restart is its upgrade."""
    await service.controls.restart(box := service.registry.get(name, asking().sees))
    return {"sprite_name": box.name, "machine_id": box.id, "message": f"{box.name} was restarted."}


def _status(box: Box) -> str:
    """Never `cold`: any use wakes a box, but some clients only wait for a cold sprite to warm up."""
    return "running" if box.state == "running" else "warm"


def _describe(box: Box) -> Fields:
    info = describe(box)
    return {
        "id": info.id,
        "name": info.name,
        "organization": ORGANIZATION,
        "status": _status(box),
        "url": info.url,
        "url_settings": {"auth": "public" if info.public else "sprite"},
        "labels": info.labels,
        "config": Size(info.memory // MIB, info.cpus, info.disk // GIB),
        "environment": info.env,
        "created_at": info.created_at,
        "updated_at": max(info.created_at, box.record.rested_at),
    }


ROUTES = [create, list_sprites, info, change, destroy, restart]
