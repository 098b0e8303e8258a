"""`box recover --fetch`: brings all of a box onto this host, so that it needs the bucket no more."""

import asyncio
from functools import partial

from box_app.base.error_mapping import explain
from box_app.base.progress import Progress
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.operations.restoring import Restorer
from box_app.power.power import Power
from box_app.replication.downloads import Downloads
from box_app.replication.fills import Fills
from box_client.errors import BucketFailed, NotFound
from box_client.types import Problem

POLL_INTERVAL = 0.1
# For a download that keeps failing. It carries on in the background afterwards.
PATIENCE = 60


class Fetcher:
    def __init__(
        self,
        catalog: Catalog,
        fills: Fills,
        downloads: Downloads,
        power: Power,
        restorer: Restorer,
        progress: Progress,
    ) -> None:
        self._catalog = catalog
        self._fills = fills
        self._downloads = downloads
        self._power = power
        self._restorer = restorer
        self._progress = progress

    async def fetch(self, box: Box, problems: list[Problem]) -> None:
        """Its present disk comes first. Each checkpoint then takes only the room in which it differs."""
        try:
            await box.operate("download", partial(self._power.make_reachable, box))
            await self._wait_for(box, None)
        except Exception as error:
            problems.append(Problem(box.name, str(explain(error))))
        for checkpoint in reversed(await self._catalog.checkpoints(box.id) if box.record.head else []):
            try:
                if not checkpoint.is_point:
                    source = await self._restorer.locate(box, checkpoint)
                    await box.operate(
                        "download", partial(self._restorer.snapshot_of, box, checkpoint.id, source)
                    )
                    await self._wait_for(box, checkpoint.id)
                    if checkpoint.machine:
                        await self._downloads.ensure_memory(box, checkpoint)
            except NotFound:
                continue  # It has been forgotten meanwhile.
            except Exception as error:
                problems.append(Problem(f"{box.name}@{checkpoint.id}", str(explain(error))))

    async def _wait_for(self, box: Box, checkpoint_id: str | None) -> None:
        """Until that checkpoint, or else the head, is on an ordinary volume."""
        went_well_at = box.clock.monotonic()
        with self._progress.reporting() as report:
            while True:
                box.require_present()
                checkpoint = await self._catalog.checkpoint(box.id, checkpoint_id) if checkpoint_id else None
                name = (checkpoint and checkpoint.snapshot) if checkpoint_id else box.record.head
                if (fill := self._fills.under(box.id, name or "")) is None:
                    return
                self._fills.start(fill, at_once=True)
                report(
                    f"Fetching {box.name}{f'@{checkpoint_id}' if checkpoint_id else ''}: {fill.fetched:.0%}"
                )
                if fill.trouble is None:
                    went_well_at = box.clock.monotonic()
                elif fill.disk.damage or box.clock.monotonic() - went_well_at > PATIENCE:
                    raise BucketFailed(str(fill.trouble))
                await asyncio.sleep(POLL_INTERVAL)
