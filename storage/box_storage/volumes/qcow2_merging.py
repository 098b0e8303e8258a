"""Replaces a snapshot with an equal one that skips the layers under it. Calls block."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from box_storage import durable
from box_storage.volumes import layers, qemu_nbd
from box_storage.volumes.extents import pieces
from box_storage.volumes.qcow2_reader import MappedChain, Qcow2Reader

# Snapshots under a head: merging starts above the first figure, and always gets below the second.
COMFORTABLE_DEPTH = 8
MAX_DEPTH = 16
# A merge for the sake of space must free at least one byte in this many of those it reads.
WORTH_MERGING = 4


def shorten(folder: Path, head: str, keep: Collection[str]) -> bool:
    """Keeps the head's chain short. It costs room to skip a layer that is kept, so that is put off."""
    _, *snapshots, _ = chain = layers.chain(folder, head)
    if len(snapshots) <= COMFORTABLE_DEPTH:
        return False
    sizes = [_size(folder, layer) for layer in snapshots]
    unwanted = len(list(itertools.takewhile(lambda layer: layer not in keep, snapshots[1:])))
    is_deep_anyway = len(sizes) - unwanted > COMFORTABLE_DEPTH
    count = _layers_to_merge(sizes, len(sizes) if is_deep_anyway else unwanted + 1)
    if count > 1:
        _skip_to(folder, snapshots[0], chain[count + 1])
    return count > 1


def release_unwanted(folder: Path, head: str, keep: Collection[str]) -> bool:
    """Makes snapshots that nobody wants unreachable, where enough of them has been overwritten since."""
    backing = layers.reachable(folder, [head, *keep])
    children = defaultdict(list)
    for layer, under in backing.items():
        children[under].append(layer)
    merged = False
    for top in keep:
        run, under = [top], backing[top]
        while under and under not in keep and children[under] == run[-1:] and backing[under]:
            run.append(under)
            under = backing[under]
        if under and len(run) > 1 and _is_worth_merging(folder, *run):
            _skip_to(folder, top, under)
            merged = True
    return merged


@functools.lru_cache(maxsize=4096)  # A running box asks every few seconds, about each of its checkpoints.
def _is_worth_merging(folder: Path, *run: str) -> bool:
    with contextlib.closing(MappedChain(folder, run[0])) as chain:
        live = chain.bytes_above(len(run))
    total = sum(_size(folder, layer) for layer in run)
    return (total - live) * WORTH_MERGING >= total


def _skip_to(folder: Path, top: str, backing: str) -> None:
    """Reads only the layers that it skips, so it never waits for the bucket."""
    merged = durable.aside(folder / top)
    try:
        with contextlib.closing(Qcow2Reader(folder, top, backing)) as reader:
            layers.create(folder, merged.name, backing, reader.size)
            with qemu_nbd.editing(folder, merged.name) as editor:
                for start, end, is_hole in pieces(reader):
                    if is_hole:
                        editor.zero(start, end)
                    else:
                        editor.write(start, reader.read(start, end - start))
        durable.publish(merged, folder / top)
    finally:
        merged.unlink(missing_ok=True)


def _layers_to_merge(sizes: list[int], most: int) -> int:
    """Takes in the next layer only while it is about as small as those above, so data is rarely recopied."""
    count = 1
    while count < most and (sizes[count] <= 2 * sum(sizes[:count]) or len(sizes) - count >= MAX_DEPTH - 1):
        count += 1
    return count


def _size(folder: Path, layer: str) -> int:
    return (folder / layer).stat().st_blocks * 512
