"""Fills a fleet's directory, and then asks of its database all that so many idle hosts would.

Arguments: the home of a real host with a box named `model`, the database's URL, and how many boxes and hosts.
"""

import asyncio
import contextlib
import random
import secrets
import sys
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from msgspec.structs import replace

from box_app.catalog.database import peek_fact
from box_app.config.settings import DECLARED
from box_app.fleet import leases, upkeep
from box_app.fleet.tables import Tables
from box_app.fleet.tables.hosts import Introduction, Report
from box_client.errors import DatabaseDown

# They are paused while the baseline is measured, and must not be taken for dead.
LEASE = 3600


def name_of(number):
    return f"agent-{number:06}"


async def open_tables(home, url):
    async def fact(name):
        return peek_fact(Path(home, "catalog.db"), name)

    await (tables := Tables(url, SimpleNamespace(fact=fact))).replica.load()
    return tables


async def time_look_ups(home, url, names):
    """As a host finds where a box is, when it has not had to lately."""
    tables, times = await open_tables(home, url), []
    for name in [names[0]] * 10 + names:  # The first ones connect, and prepare the statement.
        began = time.perf_counter()
        assert (await tables.directory.find(name)).name == name
        times.append(time.perf_counter() - began)
    await tables.database.close()
    return times[10:]


async def simulate(home, url, boxes, count):
    tables = await open_tables(home, url)
    model = (await tables.directory.entry((await tables.directory.find("model")).box_id)).row
    renewed = {secrets.token_hex(16): 0 for _ in range(count)}

    def report():
        return Report(datetime.now(UTC), 1 << 20, 1 << 40, [])  # Too little room to be chosen.

    def row(number):
        info = replace(model.listed.info, name=name_of(number), id=secrets.token_hex(16))
        return model._replace(id=info.id, listed=replace(model.listed, info=info))

    async def renew(host_id):
        renewed[host_id] = (await tables.hosts.renew(host_id, renewed[host_id], report(), 5)).renewed

    async def poll():
        async with tables.database.session() as connection:
            await connection.fetchval("SELECT revision FROM fleet")

    async def every(seconds, job, *arguments):
        await asyncio.sleep(random.uniform(0, seconds))
        while True:
            with contextlib.suppress(DatabaseDown):  # A pause outlasts a deadline.
                await job(*arguments)
            await asyncio.sleep(
                seconds * random.uniform(0.5, 1.5)
            )  # Or all would come at once after a pause.

    for place, host_id in enumerate(renewed):
        host = Introduction(host_id, f"simulated-{place}", LEASE, "127.0.0.1", 1, "", "")
        async with tables.database.transaction(60) as connection:
            renewed[host_id] = (await tables.hosts.register(connection, host, report(), "", 0)).renewed
            await tables.directory.put(connection, host_id, list(map(row, range(place, boxes, count))))
    async with tables.database.session(60) as connection:
        await connection.execute("VACUUM ANALYZE")  # As autovacuum would have, over the time that they took.
    print("ready", flush=True)
    async with asyncio.TaskGroup() as hosts:
        for host_id in renewed:
            hosts.create_task(every(DECLARED["fleet_lease"].default * leases.BEAT, renew, host_id))
            hosts.create_task(every(upkeep.POLL_INTERVAL, poll))
            hosts.create_task(every(upkeep.WATCH_INTERVAL, tables.hosts.late))
            hosts.create_task(
                every(upkeep.WATCH_INTERVAL, partial(tables.directory.on_host, host_id, only_awaited=True))
            )
            hosts.create_task(every(upkeep.WATCH_INTERVAL, tables.directory.take_due, upkeep.DUE_AT_ONCE))
            hosts.create_task(every(upkeep.WATCH_INTERVAL, tables.handovers.leftovers_for, host_id))


if __name__ == "__main__":
    asyncio.run(simulate(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])))
