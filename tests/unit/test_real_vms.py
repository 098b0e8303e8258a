"""Every run of the tests tries each guarantee and each main client on a real VM."""

import re
from pathlib import Path

import pytest

from tests.shares import COLLECTED

ROOT = Path(__file__).parents[2]
LINK = re.compile(r'\(\.\./(tests/\S+) "(\w+)"\)')


def rows_of(page):
    """The rows that link to tests, by their first cell."""
    rows = [line for line in (ROOT / page).read_text().splitlines() if line.startswith("|")]
    return {row.split("|")[1].strip(): links for row in rows if (links := LINK.findall(row))}


def file_of(item):
    return item.nodeid.partition("::")[0]


def is_quick_and_real(item):
    folder, parameters = item.path.parent.name, getattr(item, "callspec", None)
    is_real = folder in ("e2e", "clients", "upgrade") or (parameters and "qemu" in parameters.params.values())
    return is_real and not item.get_closest_marker("heavy")


@pytest.mark.parametrize(("page", "at_least"), [("docs/guarantees.md", 19), ("docs/testing.md", 10)])
def test_each_row_links_to_a_quick_test_on_a_real_vm(request, page, at_least):
    rows = rows_of(page)
    assert len(rows) >= at_least
    items = request.config.stash[COLLECTED]
    if unseen := {path for links in rows.values() for path, _ in links} - {file_of(item) for item in items}:
        pytest.skip(f"needs the whole suite to be collected, and {min(unseen)} was not")
    quick = {(file_of(item), item.originalname) for item in items if is_quick_and_real(item)}
    assert [row for row, links in rows.items() if quick.isdisjoint(links)] == []
