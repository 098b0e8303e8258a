"""The check `fleet` of `box doctor`."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest

from box_app.config import settings
from box_app.daemon import fleet_check
from box_app.fleet.tables import survey
from tests.support.fleet import wait_for_states
from tests.support.ports import free_port
from tests.support.waiting import until


@pytest.fixture
def check(monkeypatch):
    """The one check alone, since the others take seconds."""

    def run(host, **variables):
        with monkeypatch.context() as patch:
            for name, value in (host.env | variables).items():
                patch.setenv(name, value)
            return ": ".join(asyncio.run(fleet_check.check(settings.load({}))))

    return run


def test_it_says_what_the_database_holds_and_changes_nothing(fleet, check):
    a, b = fleet.new_host("a", BOX_FLEET_LEASE="5m"), fleet.new_host("b", BOX_FLEET_LEASE="5m")
    assert check(a, BOX_FLEET="") == "ok: none"
    assert check(a).endswith("empty: the service will start a fleet in it")
    assert fleet.sql("SELECT to_regnamespace('box')") == "" and not a.home.exists()
    a.start()
    assert check(b).endswith("with a fleet of 1 host, which the service will join as it starts")
    assert check(b, BOX_HOST_NAME="a").startswith("failed: The fleet has another host named a.")
    assert check(b, BOX_BUCKET="").startswith("failed: A fleet needs a bucket")
    assert fleet.sql("SELECT name FROM hosts") == "a" and not b.home.exists()
    b.start()
    assert check(a).startswith("ok: PostgreSQL") and check(a).endswith("this host's fleet of 2 hosts")

    elsewhere = fleet.postgres.new_database()
    assert check(a, BOX_FLEET=elsewhere).endswith("run `box host rebuild`.")
    fleet.start("stranger", BOX_FLEET=elsewhere)
    assert check(a, BOX_FLEET=elsewhere).startswith("failed: The database holds another fleet")


def test_a_home_with_a_fleets_boxes_needs_the_setting(fleet, check):
    (a,) = fleet.start("a")
    assert check(a, BOX_FLEET="") == "ok: none"
    a.create("bound")
    assert check(a, BOX_FLEET="").startswith("failed: This host is in a fleet")
    a.stop()
    assert check(a, BOX_FLEET="").startswith("failed: This host is in a fleet")


def test_a_database_that_cannot_be_used_is_explained_without_the_password(fleet):
    host = fleet.new_host("a", BOX_ACCELERATOR="tcg")
    for url, cause in [
        (fleet.url.replace("hush%2Fhush", "wrong-secret"), "password authentication failed"),
        (fleet.url.replace("hush%2Fhush", "secret/word"), "with percent signs"),
        (f"postgresql://127.0.0.1:{free_port()}/box?user=box&password=a@secret", "connection refused"),
    ]:
        said = host.cli("doctor", "--json", status=1, env={"BOX_FLEET": url})
        found = {each["check"]: each for each in json.loads(said.stdout)}["fleet"]
        assert found["result"] == "failed" and cause in found["detail"]
        assert "secret" not in said.stdout + said.stderr


def test_hosts_that_are_unreachable_or_late_are_named(fleet, check):
    a, b = fleet.start("a", "b", BOX_FLEET_LEASE="5m")
    b.stop()
    assert "warning: Host b cannot be reached at 127.0.0.1, port" in check(a)
    fleet.sql("UPDATE hosts SET renewed = renewed - 100e6 WHERE name = 'b'")
    assert "late in renewing their leases: b." in check(a)
    assert check(b) == "warning: These hosts are late in renewing their leases: b (this one)."


def test_a_host_that_is_down_is_named_until_it_is_back(fleet, check):
    (a,), (b,) = fleet.start("a", BOX_FLEET_LEASE="5m"), fleet.start("b")
    b.lose()
    wait_for_states(a, b="down")
    assert check(a) == "warning: These hosts are down: b."
    b.start()
    until(lambda: check(a).startswith("ok"), "all is well again")


def test_other_versions_and_a_wrong_clock_are_warned_of(fleet, check, monkeypatch):
    a, _ = fleet.start("a", "b", BOX_FLEET_LEASE="5m")
    for lead, saying in [(20, "ok: "), (600, "s ahead of the database's"), (-600, "s behind the database's")]:
        with monkeypatch.context() as patch:
            patch.setattr(survey, "time", SimpleNamespace(time=lambda lead=lead: time.time() + lead))
            assert saying in check(a)
    fleet.sql("UPDATE hosts SET version = '0.0.1' WHERE name = 'b'")
    assert check(a).endswith(f"different versions of Box: {a.api.status().version} on a; 0.0.1 on b.")


def test_a_postgresql_that_is_too_old_is_refused(fleet, check, monkeypatch):
    present = int(fleet.sql("SHOW server_version_num")) // 10_000
    monkeypatch.setattr(fleet_check, "OLDEST_POSTGRES", present + 1)
    assert check(fleet.new_host("a")).startswith(f"failed: The database is PostgreSQL {present}.")
