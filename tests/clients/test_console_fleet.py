import contextlib
import re

import pytest
from playwright.sync_api import expect

from tests.fake.host import FakeHost
from tests.support.console import MARKUP, button, log_in, row, screenshots, submit
from tests.support.fleet import Fleet
from tests.support.postgres import Postgres
from tests.support.waiting import until


@pytest.fixture
def fleet(tmp_path, s3):
    with (
        contextlib.closing(Postgres()) as postgres,
        contextlib.closing(Fleet(tmp_path, FakeHost, postgres.start(), s3, BOX_FLEET_LEASE="30s")) as fleet,
    ):
        yield fleet


def test_a_fleet_shows_its_hosts_to_operators_and_each_boxs_host_to_all(page, fleet):
    a, _ = fleet.start("a", "b")
    box = a.create("far", host="b")
    a.api.drain_host("a")
    fleet.sql(f"UPDATE hosts SET version = '{MARKUP}' WHERE name = 'b'")
    log_in(page, a, "service/hosts")
    room = re.compile(r"[\d.]+ [KMGT]iB")
    cells = row(page, "b").get_by_role("cell")
    expect(cells).to_have_text(["up", "1", "1", room, room, MARKUP, re.compile(r"\d+ s ago"), "Drain"])
    expect(row(page, "a")).to_contain_text("a (this one)draining00")

    button(page, "Log out").click()
    page.get_by_label("Token").fill(a.api.create_token("reader", role="read").token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("main")).to_contain_text("Your token has no right to the page Hosts.")
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("heading", name="Host a")).to_be_visible()
    expect(page.get_by_role("link", name="Hosts")).to_be_hidden()
    page.get_by_role("link", name="Boxes").click()
    expect(row(page, box.id).get_by_role("cell").first).to_have_text("b")
    page.get_by_role("link", name="far").click()
    expect(page.locator('[data-key="Host"] dd')).to_have_text("b")
    expect(page.locator("#trouble")).to_be_hidden()


def test_a_host_is_drained_resumed_and_removed(page, fleet):
    long = "long-" + "m" * 58
    a, _ = fleet.start("a", long)
    a.create("mover", host=long)
    a.api.drain_host("a")
    log_in(page, a, "service/hosts")
    expect(button(page, f"Drain {long}")).to_be_in_viewport(ratio=1)
    expect(button(page, f"Remove {long}")).to_be_hidden()
    screenshots(page, "service-hosts-fleet")

    button(page, f"Drain {long}").click()
    button(page.get_by_role("dialog"), "Drain").click()
    stuck = page.get_by_role("dialog", name="is not empty yet")
    expect(stuck).to_contain_text("mover: ")
    screenshots(page, "service-hosts-stuck")
    button(stuck, "Close").click()
    button(page, f"Remove {long}").click()
    button(page.get_by_role("dialog"), "Remove").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("box")
    button(page, "Cancel").click()

    button(page, f"Resume {long}").click()
    expect(row(page, long).get_by_role("cell").first).to_have_text("up")
    button(page, "Resume a").click()
    expect(row(page, "a").get_by_role("cell").first).to_have_text("up")
    button(page, f"Drain {long}").click()
    submit(page, "Drain")
    expect(page.locator("#notices")).to_contain_text(f"Moved 1 box from {long}.")
    assert a.api.info("mover").host == "a"

    button(page, f"Remove {long}").click()
    submit(page, "Remove")
    expect(row(page, long)).to_be_hidden()
    assert [host.name for host in a.api.hosts()] == ["a"]


def test_boxes_that_were_deleted_on_another_host_are_brought_back_and_purged(page, fleet):
    a, _ = fleet.start("a", "b")
    wanted, unwanted = (a.create(name, host="b") for name in ("wanted", "unwanted"))
    a.sh("wanted", "echo kept > file")
    a.api.delete_many(["wanted", "unwanted"])
    until(lambda: len(a.http.get("/v1/deleted").json()) == 2, "the bucket has both")
    token = a.api.create_token("ada", role="admin", boxes=["wanted", "unwanted"]).token
    log_in(page, a, "service/deleted", token=token)
    button(page, "Purge unwanted").click()
    submit(page, "Purge")
    expect(row(page, unwanted.id)).to_be_hidden()
    button(row(page, wanted.id), "Bring back wanted").click()
    submit(page, "Bring back")
    expect(page.get_by_role("heading", level=1)).to_have_text("wanted")
    assert a.sh("wanted", "cat file") == "kept"


def test_a_lost_database_is_rebuilt(page, fleet):
    (a,) = fleet.start("a")
    a.create("kept")
    a.wait_for_uploads()
    log_in(page, a, "service/hosts")
    expect(row(page, "a")).to_be_visible()
    fleet.postgres.replace_with_empty(fleet.url)
    button(page, "Rebuild the database").click()
    button(page, "Rebuild").click()
    expect(page.get_by_role("dialog", name="Rebuilt")).to_contain_text("It has 1 host and 1 box.")
    assert [box.name for box in a.api.boxes()] == ["kept"]


def test_it_says_that_the_database_is_down_and_goes_on_without_it(page, fleet):
    (a,) = fleet.start("a")
    a.create("near")
    log_in(page, a)
    fleet.postgres.stop()
    page.reload()
    expect(page.get_by_role("link", name="The database is down")).to_be_visible()
    expect(page.get_by_role("main")).to_contain_text("Boxes cannot be listed")
    page.get_by_label("Find a box").fill("near")
    page.get_by_role("link", name="Open near").click()
    page.get_by_role("link", name="Checkpoints", exact=True).click()
    button(page, "Checkpoint").click()
    submit(page, "Checkpoint", Comment="meanwhile")
    expect(row(page, "v1")).to_contain_text("meanwhile")
    button(page, "Sleep near").click()
    expect(page.locator("#state")).to_have_text("asleep")

    page.get_by_role("link", name="The database is down").click()
    expect(page.get_by_role("main")).to_contain_text("cannot be used")
    expect(page.locator("#trouble")).to_be_hidden()
    page.get_by_role("link", name="Hosts").click()
    expect(page.get_by_role("main")).to_contain_text("Hosts cannot be listed")
    expect(page.locator("#trouble")).to_be_hidden()
    fleet.postgres.start()
    expect(row(page, "a")).to_contain_text("up")
    expect(page.get_by_role("link", name="The database is down")).to_be_hidden()
