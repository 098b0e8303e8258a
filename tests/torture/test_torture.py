"""A short run, with each kind of fault once. `tests/run --torture` makes a long one."""

import os

import pytest

from tests.torture.run import ALWAYS_FETCHING, Torture

pytestmark = pytest.mark.heavy(seconds=180)

FAULTS = int(os.environ.get("TORTURE_FAULTS", "17"))
SEED = int(os.environ.get("TORTURE_SEED", "1"))


@pytest.mark.timeout(600 + 60 * FAULTS)
def test_no_fault_loses_a_write_or_a_checkpoint_sticks_a_box_or_leaks(new_host, s3, proxy, decoy):
    torture = Torture(new_host, s3, proxy, decoy, SEED)
    try:
        torture.run(FAULTS)
    finally:
        for name in ("faults", "done", "interrupted", "while_fetching"):
            counts = getattr(torture, name)
            print(f"\n{name}: {counts.total()}, {dict(counts.most_common())}")
    assert torture.interrupted, "no fault met an operation"
    assert all(torture.while_fetching[fault] for fault in ALWAYS_FETCHING), "no box was fetching its disk"
    assert torture.done["found its RAM as it was"], "no box kept anything in its RAM"
