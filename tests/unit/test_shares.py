"""CI's shares of the heavy tests, on a suite that is made up for the purpose."""

import hashlib
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests import shares

ROOT = Path(__file__).parents[2]
SINGLES = """
import pytest

def test_quick(): pass

@pytest.mark.lab
def test_story(): pass

@pytest.mark.heavy(seconds=1, alone=True)
def test_alone(): pass

@pytest.mark.heavy(seconds=5)
@pytest.mark.parametrize("number", range(25))
def test_single(number): pass
"""
TOGETHER = """
import pytest

pytestmark = pytest.mark.heavy(seconds=9)

def test_first(): pass
def test_second(): pass
"""


def test_every_heavy_test_is_in_one_share_and_the_quick_ones_are_in_all(tmp_path):
    (tmp_path / "test_singles.py").write_text(SINGLES)
    (tmp_path / "test_together.py").write_text(TOGETHER)

    def chosen(share):
        argv = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "tests.shares"]
        argv += ["--collect-only", "-q", f"--share={share}"]
        listed = subprocess.check_output(argv, cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}, text=True)
        return re.findall(r"(?m)^\w+\.py::(\S+)$", listed)

    runs = [chosen(share) for share in range(1, shares.SHARES + 1)]
    once = ["test_alone", "test_first", "test_second", *(f"test_single[{number}]" for number in range(25))]
    expected = Counter(once, test_quick=shares.SHARES, test_story=shares.SHARES - 1)
    assert Counter(test for run in runs for test in run) == expected
    assert runs[0] == ["test_quick", "test_alone"]
    assert runs[1][:2] == ["test_first", "test_second"]


def test_shares_take_about_as_long_as_each_other():
    seconds = {f"test {number}": number for number in range(1, 300)}
    totals = Counter()
    for name, share in shares.deal(seconds).items():
        totals[share] += seconds[name]
    assert len(totals) == shares.SHARES
    assert max(totals.values()) - min(totals.values()) < shares.SHARES


def test_commits_choose_every_share():
    commits = (hashlib.sha1(bytes([number])).hexdigest() for number in range(256))
    assert set(map(shares.share_for, commits)) == set(range(1, shares.SHARES + 1))
