"""A count that the service advances as it starts and stops, in the catalog and beside the disks.

A catalog that is behind its disks has been put back from a backup. Tidying by it would destroy later work.
"""

import asyncio
import contextlib

from sqlalchemy.exc import OperationalError

from box_app.catalog.catalog import Catalog
from box_app.config.home import Home
from box_app.config.settings import Settings
from box_app.host.backends import zfs_root
from box_client.errors import Invalid
from box_storage import durable
from box_storage.errors import VolumeError
from box_storage.volumes import zfs_calls

FACT, PROPERTY = "stamp", "box:stamp"
RECOVER = "To carry on from the bucket, start with an empty BOX_HOME and run `box recover --take-over`."


class Stamps:
    def __init__(self, settings: Settings, home: Home, catalog: Catalog, host_id: str) -> None:
        self._dataset = settings.zfs_dataset and f"{settings.zfs_dataset}/{zfs_root(host_id)}"
        self._file = home.stamp
        self._catalog = catalog
        self._host_id = host_id
        self._changes_stamped = 0

    async def check(self) -> None:
        host_id, _, count = (await asyncio.to_thread(self._read)).partition(" ")
        if host_id == self._host_id and count.isdecimal() and int(count) > await self._count():
            raise Invalid(
                "This BOX_HOME's catalog is a copy, or was restored from a backup: it is older than the "
                f"boxes' disks. Put back the catalog.db that they belong to. {RECOVER}"
            )

    async def advance(self) -> None:
        await self._catalog.set_fact(FACT, str(count := await self._count() + 1))
        with contextlib.suppress(OSError, VolumeError):  # On a full disk it lags, which is safe.
            await asyncio.to_thread(self._write, f"{self._host_id} {count}")

    async def keep_up(self) -> None:
        """A backup of BOX_HOME has no zvols, so it falls behind them while the service runs too."""
        if self._dataset and (changes := self._catalog.changes_to_boxes) != self._changes_stamped:
            with contextlib.suppress(OperationalError):  # Its disk is full.
                await self.advance()
                self._changes_stamped = changes

    async def _count(self) -> int:
        return int(await self._catalog.fact(FACT) or 0)

    def _read(self) -> str:
        if self._dataset:
            return zfs_calls.command("get", "-Ho", "value", PROPERTY, self._dataset)[0][0]
        return self._file.read_text(errors="replace") if self._file.exists() else ""

    def _write(self, stamp: str) -> None:
        if self._dataset:
            zfs_calls.command("set", f"{PROPERTY}={stamp}", self._dataset)
        else:
            durable.write(self._file, stamp.encode())
