"""A short run, with each kind of fault once. `tests/run --fleet-torture` makes a long one."""

import contextlib
import os

import pytest

from tests.fake.host import FakeHost
from tests.support.fleet import Site
from tests.support.host import Host
from tests.support.skew import Skews
from tests.support.witness import Witness
from tests.torture.fleet import FleetTorture

pytestmark = pytest.mark.heavy(seconds=120)

FAULTS = int(os.environ.get("TORTURE_FAULTS", "9"))
SEED = int(os.environ.get("TORTURE_SEED", "1"))
# Emulated VMs leave the services less of the CPU, so their hosts need longer leases.
KIND, LEASE = {"fake": (FakeHost, 3), "qemu": (Host, 8)}[os.environ.get("TORTURE_VMS", "fake")]


@pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces for the hosts need root")
@pytest.mark.timeout(600 + 90 * FAULTS)
def test_no_fault_runs_a_box_twice_or_loses_what_was_durable_or_flushed(tmp_path, request):
    if KIND is Host:
        request.getfixturevalue("shared")  # It has the images built, which these hosts could not do.
    settings = {"BOX_FLEET_LEASE": f"{LEASE}s", "BOX_SYNC_INTERVAL": "2s", "BOX_ACCELERATOR": "tcg"}
    with (
        contextlib.closing(Skews()) as skews,
        contextlib.closing(Site(tmp_path, KIND, skews.variables("database"), **settings)) as site,
        contextlib.closing(Witness(site.hub)) as witness,
    ):
        torture = FleetTorture(site, witness, skews, LEASE, SEED)
        try:
            torture.run(FAULTS)
        finally:
            for name in ("faults", "done", "failed"):
                counts = getattr(torture, name)
                print(f"\n{name}: {counts.total()}, {dict(counts.most_common())}")
        starts, users = sum(map(len, witness.writers.values())), torture.users
        print(f"failovers: {torture.failovers}; starts that the witness heard: {starts}")
        print(f"lines heard: {sum(len(each) for its in witness.writers.values() for each in its.values())}")
        print(f"durable checkpoints: {sum(len(user.checkpoints) for user in users)}")
        print(f"writes found only in what a host kept: {sum(len(user.kept) for user in users)}")
        print(f"timed wakes heard: {len(witness.wakes)} of {sum(len(user.wakes) for user in users)}")
    assert torture.failovers and starts > len(users), "no box started elsewhere"
