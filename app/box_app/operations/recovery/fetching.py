"""Downloads what a box needs to start here, and works around what is damaged in the bucket."""

from msgspec.structs import asdict, replace

from box_app.base.clock import Clock
from box_app.catalog.records import BoxRecord, CheckpointRecord, Machine
from box_app.host.image_library import ImageLibrary
from box_app.host.vm_files import VmFiles
from box_app.operations.recovery import shortfall
from box_app.power.saved_vms import SavedVms
from box_app.replication.archives import Archives
from box_app.replication.downloads import Downloads
from box_client.types import Problem
from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Owner
from box_storage.errors import Damaged
from box_storage.volumes.interface import Volumes


class Fetcher:
    def __init__(
        self,
        volumes: Volumes,
        vm_files: VmFiles,
        images: ImageLibrary,
        saved_vms: SavedVms,
        archives: Archives,
        downloads: Downloads,
        clock: Clock,
    ) -> None:
        self._volumes = volumes
        self._vm_files = vm_files
        self._images = images
        self._saved_vms = saved_vms
        self._archives = archives
        self._downloads = downloads
        self._clock = clock

    async def read_history(
        self, archive: Archive, box_id: str, new_id: str, owner: Owner, problems: list[Problem]
    ) -> dict[str, CheckpointRecord]:
        history = {
            name: CheckpointRecord(
                box_id=new_id,
                id=name,
                position=position,
                parent=entry.parent if entry.parent in owner.checkpoints else None,
                kind="manual",
                comment="",
                created_at=entry.created_at,
                written=0,
                snapshot=None,
                manifest=entry.manifest,
                stored_in=self._archives.location,
                stored_under=box_id,
            )
            for position, (name, entry) in enumerate(owner.checkpoints.items())
        }

        async def read(name: str) -> None:
            try:
                manifest = await archive.manifest(box_id, owner.checkpoints[name].manifest)
            except Damaged as error:
                problems.append(Problem(f"{owner.settings.name}@{name}", str(error)))
                history[name] = replace(history[name], damage=str(error))
                return
            machine = Machine(vm.memory, vm.cpus, vm.disk, vm.fingerprint) if (vm := manifest.vm) else None
            history[name] = replace(
                history[name],
                kind=manifest.kind,
                comment=manifest.comment,
                written=manifest.written,
                machine=machine,
            )

        await disks.each(owner.checkpoints, read)
        return history

    async def fetch_disk(
        self,
        volume: str,
        name: str,
        owner: Owner,
        history: dict[str, CheckpointRecord],
        problems: list[Problem],
    ) -> BoxRecord:
        """Downloads the box's current checkpoint or, if that is damaged, the newest whole one."""
        parent, notice = None, None
        readable = [each for each in history.values() if not each.damage]
        for checkpoint in sorted(readable, key=lambda each: (each.id != owner.current, -each.position)):
            try:
                snapshot = await self._downloads.fetch_disk(checkpoint, volume, name)
            except Damaged as error:
                problems.append(Problem(f"{name}@{checkpoint.id}", str(error)))
                history[checkpoint.id] = replace(checkpoint, damage=str(error))
                continue
            history[checkpoint.id], parent = replace(checkpoint, snapshot=snapshot), checkpoint.id
            notice = shortfall.age(owner, parent, self._clock.now())
            if owner.current not in (parent, None):
                damage = f"It was recovered from {parent}: {owner.current} is damaged in the bucket."
                notice = f"{damage} {notice or ''}".strip()
            head = await self._volumes.branch(volume, snapshot)
            break
        else:
            if history:
                raise Damaged(f"No checkpoint of {name} is whole. {problems[0].message}")
            notice = "No checkpoint of it had reached the bucket, so its disk is new."
            problems.append(Problem(name, notice))
            with self._images.using(owner.settings.image) as image:
                head = await self._images.new_head(image, volume, owner.settings.disk)
        return BoxRecord(
            **{**asdict(owner.settings), "name": name},
            id=volume,
            intent="restart" if owner.settings.idle_seconds is None else None,
            head=head,
            parent=parent,
            next_version=owner.next_version,
            next_automatic=owner.next_automatic,
            rested_at=self._clock.now(),
            notice=notice,
        )

    async def fetch_memory(
        self, record: BoxRecord, owner: Owner, history: dict[str, CheckpointRecord], problems: list[Problem]
    ) -> Machine | None:
        """A box that was archived asleep moves with its processes."""
        if not (owner.asleep and record.parent and record.parent == owner.current):
            return None
        checkpoint, folder = history[record.parent], self._vm_files.folder(record.id)
        try:
            if checkpoint.machine and self._saved_vms.fits(checkpoint.machine):
                await self._downloads.fetch_memory(checkpoint, folder, record.name)
        except Damaged as error:
            problems.append(Problem(record.name, f"It came back without its processes. {error}"))
            await self._vm_files.remove(folder)
            return None
        return checkpoint.machine
