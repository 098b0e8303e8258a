"""A box, as callers are told it. This never wakes it."""

import asyncio

from msgspec.structs import replace

from box_app.boxes import policies
from box_app.boxes.box import Box
from box_app.host.usage import Usage
from box_app.power import activity
from box_app.vms import outcomes
from box_client.types import BoxInfo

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
        notice="It is paused until the host's disk has room."
        if box.running and box.running.out_of_disk
        else outcomes.notice(box),
        url=box.url,
        public=config.public,
        http_port=box.http_port,
        before_sleep=config.before_sleep,
        after_wake=config.after_wake,
        labels=config.labels,
        env=config.env,
        network=policies.describe(config.network),
        user=config.user,
        workdir=config.workdir,
    )


async def inspect(box: Box, usage: Usage) -> BoxInfo:
    """With its size, and a fresh look at what it is doing."""
    if box.is_ready:
        await asyncio.wait([box.spawn("look", activity.look(box))], timeout=LOOK_DEADLINE)
    size = await usage.size_on_host(box)
    return replace(describe(box), size_on_host=size)
