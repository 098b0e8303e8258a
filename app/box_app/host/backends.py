"""Opens the volume backend that the settings name, if the boxes here are on it."""

import asyncio

from box_app.catalog.catalog import Catalog
from box_app.config.home import Home
from box_app.config.settings import Settings
from box_client.errors import Invalid
from box_storage.volumes.interface import Volumes
from box_storage.volumes.qcow2 import Qcow2Volumes
from box_storage.volumes.zfs import ZfsVolumes

# Empty for qcow2.
DATASET_FACT = "zfs_dataset"


async def open_volumes(settings: Settings, home: Home, catalog: Catalog, host_id: str) -> Volumes:
    wanted, present = settings.zfs_dataset or "", await catalog.fact(DATASET_FACT)
    boxes = await catalog.boxes() if present not in (None, wanted) else []
    if local := sorted(box.name for box in boxes if box.state not in ("archived", "deleted")):
        setting = f"BOX_ZFS_DATASET={present}" if present else "no BOX_ZFS_DATASET"
        raise Invalid(
            f"This BOX_HOME has boxes on {_describe(present)} ({', '.join(local)}), but the settings ask for "
            f"{_describe(wanted)}. To move them, start with {setting}, run `box archive NAME` for each, and "
            "then change the setting: they come back on the new volumes."
        )
    volumes = (
        await asyncio.to_thread(ZfsVolumes, wanted, zfs_root(host_id))
        if wanted
        else Qcow2Volumes(home.volumes)
    )
    for box in boxes:
        await catalog.drop_local_copies(box.id)
    if present != wanted:
        await catalog.set_fact(DATASET_FACT, wanted)
    return volumes


def zfs_root(host_id: str) -> str:
    """Named for one BOX_HOME, so that a reinstalled host never takes an earlier one's zvols for its own."""
    return f"home-{host_id[:12]}"


def _describe(dataset: str | None) -> str:
    return f"ZFS under {dataset}" if dataset else "qcow2"
