"""Has a guest drop its page cache before a sleep that nobody is in a hurry for. Its disk has all that too."""

import contextlib

from box_app.boxes.box import Box
from box_app.boxes.running import Running
from box_app.vms.control import HELD_UP, unless_held_up
from box_hypervisor import mappings, ram
from box_hypervisor.errors import GuestRefused, HypervisorError

# A cache is worth dropping from this size on: in a box that is idle, and in one that is being archived.
LARGE, SMALL = 256 << 20, 16 << 20
# About the most that a guest holds with no cache to speak of.
BARE_RAM = 192 << 20
# The guest's kernel gives free pages back in rounds, two seconds apart.
ROUND, MAX_ROUNDS, PROGRESS = 2.5, 30, 2 << 20


def may_hold(box: Box, least: int) -> bool:
    """From outside, so that a small box is neither asked nor woken."""
    return _size(box, box.running) > BARE_RAM + least


async def drop(box: Box, least: int) -> None:
    """Returns once the host has the pages back. Not for operations, since that takes up to half a minute."""
    running, guest = box.running, box.guest
    if running is None or guest is None or not box.is_answering:
        return
    running.is_dropping_cache = True
    try:
        with contextlib.suppress(HypervisorError, GuestRefused, *HELD_UP):  # An older agent refuses.
            for _ in range(MAX_ROUNDS if await unless_held_up(box, guest.drop_cache(least)) else 0):
                before = _size(box, running)
                await box.clock.sleep(ROUND)
                if box.running is not running or before - _size(box, running) < PROGRESS:
                    break
    finally:
        running.is_dropping_cache = False
        running.counters, running.load = None, []  # This work keeps nothing awake.


def _size(box: Box, running: Running | None) -> int:
    return ram.size(box.folder) + (mappings.footprint(running.vm.pid).anonymous if running else 0)
