"""A pytest plugin that deals the heavy tests out into shares, of which CI runs one."""

import subprocess
from collections import Counter

import pytest

SHARES = 15
# The first two need no image, which may still be being built. The small files of those that are not named
# come last, and keep every core busy to the end.
FOLDERS = ("contract", "service", "upgrade", "e2e", "clients")
# Every test that was found, before any was left out.
COLLECTED = pytest.StashKey()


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


def deal(seconds):
    """The share of each part. The longest part goes first, each to the share that has least so far."""
    totals, shares = dict.fromkeys(range(1, SHARES + 1), 0), {}
    for name in sorted(seconds, key=lambda name: (-seconds[name], name)):
        shares[name] = min(totals, key=totals.get)
        totals[shares[name]] += seconds[name]
    return shares


def _keep_share(config, items, share):
    parts = {item: part for item in items if (part := _heavy_part(item))}
    shares = deal(dict(parts.values()))
    others = {item for item, (name, _) in parts.items() if shares[name] != share}
    config.hook.pytest_deselected(items=list(others))
    items[:] = [item for item in items if item not in others]


def _put_long_files_first(items):
    """So that no core is left to finish one alone. The lab's is the longest of all."""
    seconds = Counter()
    for path, (_, cost) in {(item.path, part) for item in items if (part := _heavy_part(item))}:
        seconds[path] += cost

    def place(item):
        folder = item.path.parent.name
        rank = FOLDERS.index(folder) if folder in FOLDERS else len(FOLDERS)
        return folder != "lab", -seconds[item.path], rank

    items.sort(key=place)


def _heavy_part(item):
    """The name and seconds of the test, class or module that has the marker. It is dealt out whole."""
    for node, marker in item.iter_markers_with_node("heavy"):
        return node.nodeid, marker.kwargs["seconds"]
    return None
