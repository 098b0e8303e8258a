"""A box, as callers are told it. This never wakes it."""

import asyncio
from typing import Literal

from msgspec.structs import replace

from box_app.boxes import policies
from box_app.boxes.box import Box
from box_app.checkpoints.lags import Lags
from box_app.host.usage import Usage
from box_app.power import activity, alarms
from box_app.vms import outcomes
from box_client.types import BoxInfo, Sample
from box_storage.archive.documents import Config

LOOK_DEADLINE = 2


def describe(box: Box) -> BoxInfo:
    record, machine, config = box.record, box.record.machine, box.record.config
    return BoxInfo(
        name=record.name,
        id=record.id,
        state=box.state,
        image=record.image,
        memory=record.memory,
        cpus=record.cpus,
        disk=record.disk,
        idle_seconds=record.idle_seconds,
        created_at=record.created_at,
        checkpoint=record.parent,
        awake_because=activity.reasons(box),
        restart_needed=machine is not None and (machine.memory, machine.cpus) != (record.memory, record.cpus),
        notice=_notice(box),
        url=box.url,
        public=config.public,
        public_ports=config.public_ports,
        http_port=box.http_port,
        before_sleep=config.before_sleep,
        after_wake=config.after_wake,
        labels=config.labels,
        env=config.env,
        network=policies.describe(config.network),
        user=config.user,
        workdir=config.workdir,
        fetched=0 if record.state == "archived" else box.fetching.fetched if box.fetching else 1,
        host=box.host_name,
        expires_at=config.expires_at,
        created_by=record.created_by,
        parent=record.forked_from,
        last_used_at=box.used_at,
        auto_wake=config.auto_wake,
        next_wake=alarms.next_wake(box),
        all_ports_public=config.all_ports_public,
        e2b=_to_e2b(config),
    )


async def inspect(box: Box, usage: Usage, lags: Lags) -> BoxInfo:
    """With its size, and a fresh look at what it is doing."""
    if box.is_ready:
        looks = [box.spawn("look", look(box)) for look in (activity.look, alarms.refresh)]
        await asyncio.wait(looks, timeout=LOOK_DEADLINE)
    size = await usage.size_on_host(box)
    return replace(describe(box), size_on_host=size, behind_seconds=await lags.of(box))


async def samples(box: Box) -> list[Sample]:
    """With a fresh one, if it is running."""
    if box.is_ready:
        await asyncio.wait([box.spawn("look", activity.look(box))], timeout=LOOK_DEADLINE)
    return list(box.samples)


def _to_e2b(config: Config) -> Literal["sandbox", "paused", "snapshot"] | None:
    if config.sandbox:
        return "paused" if config.sandbox.is_paused else "sandbox"
    return "snapshot" if config.e2b else None


def _notice(box: Box) -> str | None:
    if box.running and box.running.out_of_disk:
        return "It is paused until the host's disk has room."
    fetching = box.fetching.notice if box.fetching else None
    return " ".join(filter(None, [fetching, outcomes.notice(box)])) or None
