"""Lists and finds a box's checkpoints."""

from box_app.boxes.box import Box
from box_app.boxes.validation import LATEST
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.replication import origins
from box_app.replication.archives import Archives
from box_client.errors import NameTaken, NotFound
from box_client.types import CheckpointInfo


class History:
    def __init__(self, catalog: Catalog, archives: Archives) -> None:
        self._catalog = catalog
        self._archives = archives

    async def list_all(self, box: Box) -> list[CheckpointInfo]:
        return [self.describe(each) for each in await self._catalog.checkpoints(box.id) if not each.is_point]

    async def find(self, box: Box, checkpoint_id: str) -> CheckpointRecord:
        """By its id or its name. The latest is one that a user took, since a mere diff takes one too."""
        checkpoint = await self._catalog.checkpoint(box.id, wanted := checkpoint_id.lower())
        if checkpoint and not checkpoint.is_point:
            return checkpoint
        history = [each for each in await self._catalog.checkpoints(box.id) if not each.is_point]
        if wanted == LATEST:
            found = [each for each in history if each.kind == "manual"]
            found = found or [each for each in history if each.kind == "automatic"]
        else:
            found = [each for each in history if each.name == wanted]
        if found:
            return found[-1]
        raise NotFound(
            f"{box.name} has no checkpoint {checkpoint_id[:80]!r}. `box history {box.name}` lists them."
        )

    async def require_unused(self, box: Box, name: str) -> None:
        """A name never passes to another checkpoint unseen, so `BOX@NAME` stays what its taker meant."""
        if holder := next(
            (each for each in await self._catalog.checkpoints(box.id) if each.name == name), None
        ):
            raise NameTaken(
                f"{box.name}@{holder.id} is named {name} already. Pick another name, or forget that one."
            )

    async def parent(self, box: Box) -> CheckpointRecord | None:
        """The one that the box's disk was last the same as."""
        return await self._catalog.checkpoint(box.id, box.record.parent) if box.record.parent else None

    async def lineage_of_a_fork(self, box: Box, checkpoint: CheckpointRecord) -> list[str]:
        return origins.lineage_of_a_fork(box.record, await self._catalog.checkpoints(box.id), checkpoint)

    def describe(self, checkpoint: CheckpointRecord) -> CheckpointInfo:
        return CheckpointInfo(
            id=checkpoint.id,
            parent=checkpoint.parent,
            comment=checkpoint.comment,
            created_at=checkpoint.created_at,
            automatic=checkpoint.kind != "manual",
            memory=checkpoint.machine is not None,
            size=checkpoint.written,
            durable=self._archives.is_durable(checkpoint),
            damage=checkpoint.damage,
            name=checkpoint.name,
        )
