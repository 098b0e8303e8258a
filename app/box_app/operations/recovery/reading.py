"""Makes a box's rows from its owner record, and works around the manifests that are damaged."""

from msgspec.structs import asdict, replace

from box_app.base.clock import Clock
from box_app.catalog.records import BoxRecord, CheckpointRecord, Machine
from box_app.operations.recovery import shortfall
from box_app.replication.archives import Archives
from box_app.replication.origins import lineage_at
from box_client.types import Problem
from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.documents import POINT, Owner, Summary
from box_storage.errors import Damaged

LAST_STATE = "its last state in the bucket"


def with_point_kept(owner: Owner) -> Owner:
    """If its disk is a recovery point, that becomes a checkpoint like any other."""
    kept = {name: entry for name, entry in owner.checkpoints.items() if not name.startswith(POINT)}
    if owner.current in kept or (point := owner.checkpoints.get(owner.current or "")) is None:
        return replace(owner, checkpoints=kept)
    kept[name := f"auto-{owner.next_automatic}"] = replace(
        point, summary=point.summary and replace(point.summary, comment=LAST_STATE)
    )
    return replace(owner, checkpoints=kept, current=name, next_automatic=owner.next_automatic + 1)


class Reader:
    def __init__(self, archives: Archives, clock: Clock) -> None:
        self._archives = archives
        self._clock = clock

    async def read(
        self, archive: Archive, box_id: str, new_id: str, name: str, owner: Owner, problems: list[Problem]
    ) -> tuple[BoxRecord, list[CheckpointRecord]]:
        """The box is archived at its current checkpoint or, if that cannot be read, the newest that can."""
        summaries = {each: entry.summary for each, entry in owner.checkpoints.items()}
        damage: dict[str, str | None] = {}

        async def check(each: str) -> None:
            try:
                manifest = await archive.manifest(box_id, owner.checkpoints[each].manifest)
            except Damaged as error:
                problems.append(Problem(f"{name}@{each}", str(error)))
                damage[each] = str(error)
                return
            machine = Machine(vm.memory, vm.cpus, vm.disk, vm.fingerprint) if (vm := manifest.vm) else None
            summary = Summary(manifest.kind, manifest.written, manifest.comment, machine)
            summaries[each], damage[each] = summaries[each] or summary, None

        await disks.each([each for each, summary in summaries.items() if summary is None], check)
        parent = None
        for each in sorted(owner.checkpoints, key=lambda each: each == owner.current)[::-1]:
            if each not in damage:
                await check(each)
            if damage[each] is None:
                parent = each
                break
        if owner.checkpoints and parent is None:
            raise Damaged(f"No checkpoint of {name} is whole. {problems[0].message}")
        history = {
            each: CheckpointRecord(
                box_id=new_id,
                id=each,
                position=position,
                parent=entry.parent if entry.parent in owner.checkpoints else None,
                created_at=entry.created_at,
                snapshot=None,
                manifest=entry.manifest,
                stored_in=self._archives.location,
                stored_under=box_id,
                damage=damage.get(each),
                **asdict(summaries[each] or Summary("manual", 0)),
            )
            for position, (each, entry) in enumerate(owner.checkpoints.items())
        }
        record = BoxRecord(
            **{**asdict(owner.settings), "name": name},
            id=new_id,
            state="archived",
            intent="restart" if owner.settings.idle_seconds is None else None,
            parent=parent,
            # A box that was archived asleep moves with its processes.
            machine=history[parent].machine if parent and owner.asleep and parent == owner.current else None,
            next_version=owner.next_version,
            next_automatic=owner.next_automatic,
            next_point=owner.next_point,
            rested_at=self._clock.now(),
            notice=self._notice(owner, parent) if parent else None,
        )
        # The box may have been forked at a later checkpoint than the one that it comes back at.
        checkpoints = list(history.values())
        lineage = lineage_at(replace(record, parent=owner.current), checkpoints, parent) if parent else []
        return replace(record, lineage=lineage), checkpoints

    def _notice(self, owner: Owner, parent: str) -> str | None:
        notice = shortfall.age(owner, parent, self._clock.now())
        if owner.current in (parent, None):
            return notice
        damage = f"It was recovered from {parent}: {owner.current} is damaged in the bucket."
        return f"{damage} {notice or ''}".strip()
