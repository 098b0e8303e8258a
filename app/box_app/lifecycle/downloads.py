"""Brings a checkpoint's disk from the bucket to this host."""

from box_app.catalog.records import CheckpointRecord
from box_app.lifecycle.archives import Archives
from box_app.progress import Progress
from box_client.units import format_size
from box_storage.archive import disks
from box_storage.errors import Damaged
from box_storage.volumes.interface import Volumes


class Downloads:
    def __init__(self, archives: Archives, volumes: Volumes, progress: Progress) -> None:
        self._archives = archives
        self._volumes = volumes
        self._progress = progress

    async def fetch(self, checkpoint: CheckpointRecord, volume: str, name: str) -> str:
        """Returns the new snapshot."""
        assert checkpoint.stored_in and checkpoint.stored_under and checkpoint.manifest
        archive = self._archives.at(checkpoint.stored_in)
        with self._progress.reporting() as report:

            def on_progress(written: int) -> None:
                report(f"Downloading {name}@{checkpoint.id}: {format_size(written)}")

            try:
                manifest = await archive.manifest(checkpoint.stored_under, checkpoint.manifest)
                async with self._volumes.add_written(volume, manifest.size) as writer:
                    await disks.download(archive.chunks, manifest, writer, on_progress)
            except Damaged as error:
                raise Damaged(f"{name}@{checkpoint.id} cannot be read. {error}") from None
        return writer.snapshot
