"""The box command, with leases that lapse sooner: each one that a kill leaves would cost the run a minute.

Its downloads in the background are slow, so that faults find them under way, and stand still while the file
that HOLD_FILLS names is there.
"""

import asyncio
import os

from box_app.replication.stored_disks import StoredDisk
from box_cli.main import main
from box_storage.archive import leases

chunk = StoredDisk.chunk


async def slow_chunk(disk, index):
    await asyncio.sleep(0.2)
    while os.path.exists(os.environ.get("HOLD_FILLS", "")):
        await asyncio.sleep(0.1)
    return await chunk(disk, index)


if __name__ == "__main__":
    leases.LIFETIME = 12
    StoredDisk.chunk = slow_chunk
    main()
