"""Three hosts of real VMs, each in a network namespace, used by the commands of docs/fleet.md."""

import contextlib
import os
import re
from pathlib import Path

import pytest

from tests.support.fleet import Site, wait_for_states
from tests.support.host import Host
from tests.support.manual import blocks_under, follow
from tests.support.waiting import until
from tests.support.witness import Witness

PAGE = (Path(__file__).parents[2] / "docs/fleet.md").read_text()

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces for the hosts need root")


@pytest.fixture
def site(tmp_path, shared):
    """`shared` has had the images built, which these hosts could not do."""
    settings = {"BOX_PASSPHRASE": "a long phrase of your own", "BOX_ENCRYPTION": "", "BOX_FLEET_LEASE": "12s"}
    with contextlib.closing(Site(tmp_path, Host, **settings, BOX_SYNC_INTERVAL="never")) as site:
        for statement in blocks_under("fleet", "Setting up three hosts", "sql")[0].splitlines():
            site.postgres.sql("postgres", statement)
        url = re.search(r"--fleet '(.*)'", PAGE)[1]
        site.url = url.replace("db.example", f"{site.postgres.address}:{site.postgres.port}")
        yield site


def test_boxes_move_outlive_their_host_and_their_database_and_never_run_twice(site):
    a, b, c = site.start("a", "b", "c", BOX_FLEET=site.url)
    assert re.findall(r"(?m)^(\w) +up ", follow(c, "fleet", "Setting up three hosts", 1)) == [
        "a",
        "b",
        "c",
    ]
    follow(b, "fleet", "Where boxes go")
    with contextlib.closing(Witness(site.hub)) as witness:
        witness.start_writer(c, "agent")
        assert follow(c, "fleet", "Moving a box").endswith("agent is on b.\nstill running\n")
        assert "b has no boxes" in follow(a, "fleet", "Upgrading or removing a host")
        follow(a, "fleet", "Upgrading or removing a host", 1)
        assert b.ssh("agent", "kill -0 $(cat pid) && hostname").stdout == "agent\n"

        assert a.api.move("agent", "b").host == "b"
        a.sh("agent", "echo stored > file")
        a.api.checkpoint("agent", wait=True)
        a.sh("agent", "echo unsaved > file; sync")
        until(lambda: witness.hears("agent", b.address), "it writes from b")
        with site.cut_off(b):
            until(lambda: len(witness.writers["agent"]) == 2, "it has started elsewhere, with nobody asking")
            assert a.sh("agent", "cat file") == "stored"
        until(lambda: "is kept as v2" in a.api.info("agent").notice, "b has returned")
        assert re.search(r"its host b was lost(?s:.*)file", follow(a, "fleet", "Getting back lost work"))
        assert witness.violations == []
    assert c.sh("agent", "cat file") == "unsaved"

    site.postgres.replace_with_empty(site.url)
    assert "lists 2 boxes" in follow(c, "fleet", "Losing the database")
    wait_for_states(a, a="up", b="up", c="up")
    follow(a, "fleet", "Upgrading or removing a host", 2)
    assert [host.name for host in b.api.hosts()] == ["a", "b"]
    assert (b.sh("agent", "cat file"), a.sh("dev", "hostname")) == ("unsaved", "dev")
