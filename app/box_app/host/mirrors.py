"""The host's package mirrors. Asking its package managers takes seconds, so a thread does it at start-up."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from box_images.mirrors import Mirrors


class HostMirrors:
    def __init__(self, discover: Callable[[], Mirrors]) -> None:
        asking = ThreadPoolExecutor(1)
        self._found = asking.submit(discover)
        asking.shutdown(wait=False)

    def result(self) -> Mirrors:
        """Blocks, unless `found` has returned."""
        return self._found.result()

    async def found(self) -> Mirrors:
        if not self._found.done():
            await asyncio.shield(asyncio.wrap_future(self._found))
        return self._found.result()
