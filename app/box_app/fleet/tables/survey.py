"""Looks at the fleet's database and at a home's place in it, with no service. Nothing is changed."""

import contextlib
import sqlite3
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from box_app.catalog.database import peek_fact
from box_app.fleet.tables.database import DEADLINE, NOW, Connection, Database
from box_app.fleet.tables.hosts import LATE
from box_app.fleet.tables.replica import FACT, Copy
from box_app.host.provenance import HOST_ID


class Standing(NamedTuple):
    """What a home's catalog says."""

    host_id: str | None
    # None until it has joined a fleet.
    fleet_id: str | None
    has_boxes: bool


class SeenHost(NamedTuple):
    id: str
    name: str
    is_down: bool
    is_late: bool
    address: str
    # 0 if it has not registered since a rebuild.
    port: int
    version: str


class Survey(NamedTuple):
    postgres_version: int
    # How many seconds this host's clock is ahead of the database's.
    clock_lead: float
    # None if the database is empty.
    fleet_id: str | None
    hosts: list[SeenHost]


def read_standing(catalog: Path) -> Standing:
    if not (text := peek_fact(catalog, FACT)):
        return Standing(peek_fact(catalog, HOST_ID), None, False)
    with contextlib.closing(sqlite3.connect(f"{catalog.as_uri()}?mode=rw", uri=True)) as connection:
        box = connection.execute("SELECT 1 FROM boxes WHERE displaced_by IS NULL").fetchone()
    return Standing(peek_fact(catalog, HOST_ID), msgspec.json.decode(text, type=Copy).fleet_id, bool(box))


class Surveyor(Database):
    """Connects as the service does, but to a database that may hold any fleet or none."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        # Reports get pasted, and in a mistyped URL any part may be the password.
        self.label = "in BOX_FLEET"
        self.error = ""  # Only a first failure is logged, and the caller reports this one.

    async def survey(self) -> Survey:
        async with self._explained(2 * DEADLINE):
            connection = await self._connect()
            try:
                return await _survey(connection)
            finally:
                connection.terminate()


async def _survey(connection: Connection) -> Survey:
    await connection.execute("BEGIN READ ONLY")
    version = connection.get_server_version().major
    microseconds = await connection.fetchval(f"SELECT {NOW}")
    lead = time.time() - microseconds / 1e6
    if await connection.fetchval("SELECT to_regclass('box.fleet') IS NULL"):
        return Survey(version, lead, None, [])
    rows = await connection.fetch(f"""
        SELECT id, name, is_down, NOT is_down AND {NOW} - renewed > lease * {LATE} * 1e6,
            address, port, version
        FROM hosts WHERE state <> 'removed' ORDER BY name COLLATE "C"
    """)
    fleet_id = await connection.fetchval("SELECT id FROM fleet")
    return Survey(version, lead, fleet_id, [SeenHost(*row) for row in rows])
