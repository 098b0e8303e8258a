"""A pytest plugin that deals the heavy tests out into shares, of which CI runs one."""

import subprocess
from collections import Counter
from typing import NamedTuple

import pytest

SHARES = 20
# The first three need no image, which may still be being built. The small files of those that are not named
# come last, and keep every core busy to the end.
FOLDERS = ("contract", "service", "fleet", "upgrade", "e2e", "clients")
# Every test that was found, before any was left out.
COLLECTED = pytest.StashKey()


class Part(NamedTuple):
    """The test, class or module that has the marker. It is dealt out whole."""

    name: str
    seconds: int
    # It is too long to fit beside the lab's main story, and runs in its place, in a share of its own.
    alone: bool = False


def pytest_addoption(parser):
    parser.addoption(
        "--share",
        choices=["commit", *map(str, range(1, SHARES + 1))],
        help="run only this share of the heavy tests, or the share that the present commit chooses",
    )


def pytest_configure(config):
    if config.option.share == "commit":
        commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=config.rootpath, text=True)
        config.option.share = str(share_for(commit))


def pytest_report_header(config):
    if share := config.option.share:
        return f"heavy tests: share {share} of {SHARES}. To run the same again: tests/run --ci {share}"


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    config.stash[COLLECTED] = list(items)
    if config.option.share:  # Before -k and -m choose tests, which must not change the shares.
        _keep_share(config, items, int(config.option.share))
    yield
    _put_long_files_first(items)


def share_for(commit):
    """By its hash, which a shallow clone knows too, and which no habit of committing can skew."""
    return int(commit, 16) % SHARES + 1


def deal(seconds, alone=()):
    """The share of each part. The longest part goes first, each to the share that has least so far."""
    shares = {name: number for number, name in enumerate(sorted(alone), 1)}
    totals = dict.fromkeys(range(len(shares) + 1, SHARES + 1), 0)
    for name in sorted(seconds.keys() - shares, key=lambda name: (-seconds[name], name)):
        shares[name] = min(totals, key=totals.get)
        totals[shares[name]] += seconds[name]
    return shares


def _keep_share(config, items, share):
    parts = {item: part for item in items if (part := _heavy_part(item))}
    alone = {part.name for part in parts.values() if part.alone}
    shares = deal({part.name: part.seconds for part in parts.values()}, alone)
    others = {item for item, part in parts.items() if shares[part.name] != share}
    if any(shares[name] == share for name in alone):
        others |= {item for item in items if item.get_closest_marker("lab") and item not in parts}
    config.hook.pytest_deselected(items=list(others))
    items[:] = [item for item in items if item not in others]


def _put_long_files_first(items):
    """So that no core is left to finish one alone. The lab's is the longest of all."""
    seconds = Counter()
    for path, part in {(item.path, part) for item in items if (part := _heavy_part(item))}:
        seconds[path] += part.seconds

    def place(item):
        folder = item.path.parent.name
        rank = FOLDERS.index(folder) if folder in FOLDERS else len(FOLDERS)
        return folder != "lab", -seconds[item.path], rank

    items.sort(key=place)


def _heavy_part(item):
    for node, marker in item.iter_markers_with_node("heavy"):
        return Part(node.nodeid, **marker.kwargs)
    return None
