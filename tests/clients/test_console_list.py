"""The console's list of boxes, and the dialog that makes one."""

import contextlib
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from box_client.types import BoxSettings
from tests.fake.host import FakeHost
from tests.support.console import MARKUP, button, held, log_in, screenshots, submit, until_in
from tests.support.fleet import Fleet
from tests.support.postgres import Postgres
from tests.support.sleepers import crowded

LONGEST = "w" * 63


@pytest.fixture
def make(console):
    """Makes boxes. The service has none afterwards."""
    yield console.create
    for box in console.api.boxes():
        console.api.delete(box.name, purge=True)


def names(page):
    return page.get_by_role("table", name="Boxes").get_by_role("link")


def tick(page, *boxes):
    for name in boxes:
        page.get_by_label(f"Select {name}", exact=True).check()


def do(page, verb, **fields):
    button(page, f"{verb} the selection").click()
    submit(page, verb, **fields)


def test_it_searches_filters_and_sorts_and_keeps_that_in_the_address(page, console, make):
    make("box-10", labels=["team=web", MARKUP])
    make("box-2", labels=["team=data"])
    make("api")
    console.api.sleep("box-2")
    log_in(page, console)
    expect(names(page)).to_have_text(["api", "box-2", "box-10"])
    expect(page.get_by_label("Host", exact=True)).to_be_hidden()
    expect(button(page, MARKUP)).to_be_visible()
    screenshots(page, "list")
    button(page, "State").click()
    expect(names(page)).to_have_text(["api", "box-10", "box-2"])
    button(page, "Name").click()
    button(page, "Name").click()
    expect(names(page)).to_have_text(["box-10", "box-2", "api"])

    page.get_by_label("Find a box").fill("X- data")
    expect(names(page)).to_have_text(["box-2"])
    page.get_by_label("Find a box").fill("")
    page.get_by_label("Label", exact=True).fill("team")
    expect(names(page)).to_have_text(["box-10", "box-2"])
    page.get_by_label("State", exact=True).select_option("asleep")
    page.reload()
    expect(names(page)).to_have_text(["box-2"])
    expect(page.get_by_label("Label", exact=True)).to_have_value("team")
    names(page).click()
    expect(page.locator("#state")).to_contain_text("asleep")
    page.go_back()
    page.get_by_label("State", exact=True).select_option("stopped")
    button(page, "Show all").click()
    button(page, "team=web").click()
    expect(names(page)).to_have_text(["box-10"])

    page.goto(f"{console.console_url}/#/?sort=constructor&page=-1&state=odd")
    expect(names(page)).to_have_text(["api", "box-2", "box-10"])
    console.api.rename("api", "zed")
    console.api.delete("box-2")
    expect(names(page)).to_have_text(["box-10", "zed"])


def test_each_action_reaches_the_selection_and_no_other_box(page, console, make):
    for name in ("a", "b", "spared"):
        make(name)
    log_in(page, console)
    for verb, state in {"Sleep": "asleep", "Wake": "running", "Stop": "stopped"}.items():
        tick(page, "a", "b")
        do(page, verb)
        assert [box.state for box in console.api.boxes()] == [state, state, "running"]
        expect(page.locator(f".state.{state}").nth(1)).to_be_visible()
        expect(page.get_by_label("Select a", exact=True)).not_to_be_checked()
    tick(page, "a", "b")
    do(page, "Checkpoint", Comment="both")
    histories = [console.http.get(f"/v1/boxes/{box.name}/checkpoints").text for box in console.api.boxes()]
    assert ['"both"' in each for each in histories] == [True, True, False]

    tick(page, "a", "b")
    button(page, "Label the selection").click()
    page.get_by_label("Add").fill("x" * 201)
    button(page.get_by_role("dialog"), "Label").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("200")
    submit(page, "Label", Add="old\nteam=web")
    assert [box.labels for box in console.api.boxes()] == [["old", "team=web"]] * 2 + [[]]

    page.reload()
    page.get_by_label("Select this page").check()
    screenshots(page, "list-selection")
    page.get_by_label("Find a box").fill("old")  # What it hides is no longer selected.
    button(page, "Delete the selection").click()
    expect(page.get_by_role("dialog")).to_contain_text("Delete 2 boxes?a, b")
    screenshots(page, "list-delete")
    submit(page, "Delete")
    assert [box.name for box in console.api.boxes()] == ["spared"]
    expect(page.get_by_role("main")).to_contain_text("There are no such boxes")


def test_a_box_that_fails_is_named_and_stays_selected(page, console, make):
    for name in ("gone", "fine"):
        make(name)
    log_in(page, console)
    tick(page, "gone", "fine")
    failure = {"error": "busy", "message": "It is busy."}
    page.route("**/gone/sleep", lambda route: route.fulfill(status=409, json=failure))
    do(page, "Sleep")
    expect(page.locator("#notices .failure")).to_contain_text("Put to sleep 1 of 2 boxes.gone: It is busy.")
    expect(page.get_by_label("Select gone")).to_be_checked()
    expect(page.get_by_label("Select fine")).not_to_be_checked()
    screenshots(page, "list-failure")


def test_a_reader_can_select_nothing(page, console, make):
    make("seen")
    log_in(page, console, token=console.api.create_token("reader", role="read").token)
    expect(names(page)).to_have_text(["seen"])
    expect(page.locator("tbody :is(input, button)")).to_have_count(0)


def test_the_longest_name_pushes_no_button_out_of_view(page, console, make):
    make(LONGEST, labels=["k=" + "v" * 198, "a", "b", "c"])
    make("short")
    log_in(page, console, token=console.api.create_token("t" * 63).token)
    expect(page.get_by_role("meter")).to_have_count(4)
    assert page.locator(".scrolls").evaluate("card => card.scrollWidth <= card.clientWidth")
    screenshots(page, "list-long-name")
    for width in (1280, 800, 390):
        page.set_viewport_size({"width": width, "height": 900})
        for name in (LONGEST, "short"):
            expect(button(page, f"Sleep {name}")).to_be_in_viewport(ratio=1)


def test_a_long_list_has_pages_is_never_polled_whole_and_can_be_cancelled(page, new_console):
    crowded(host := new_console(), [f"box-{number}" for number in range(1, 1201)])
    log_in(page, host.start())
    expect(page.get_by_role("main")).to_contain_text(re.compile(r"50 of 1,201 boxes\s*Next"))
    asked = []
    page.on("request", lambda request: "/v1/boxes?" in request.url and asked.append(request.url))
    button(page, "Next").click()
    expect(names(page)).to_have_text([f"box-{number}" for number in range(51, 101)])
    expect(page.get_by_role("meter")).to_have_count(100)
    host.api.change("box-77", BoxSettings(labels=["in-view"]))
    expect(button(page, "in-view")).to_be_visible()
    page.get_by_label("State", exact=True).select_option("running")
    host.create("newcomer")
    expect(names(page)).to_have_text(["newcomer"])
    queries = [parse_qs(urlsplit(url).query) for url in asked]
    assert all(query.get("state") == ["running"] or int(query["limit"][0]) < 1000 for query in queries)

    page.get_by_label("State", exact=True).select_option("asleep")
    button(page, "Disk on host").click()
    expect(names(page).first).to_have_text("original")  # Its copies share their files.
    page.get_by_label("Select this page").check()
    button(page, "Select all 1,201").click()
    button(page, "Label the selection").click()
    page.get_by_label("Add").fill("reached")
    with held(page, "**/v1/boxes/*", "PATCH") as begun:
        button(page.get_by_role("dialog"), "Label").click()
        until_in(page, lambda: len(begun) == 4, "four are under way")
        button(page, "Cancel").click()
        expect(page.locator("#notices")).to_contain_text("No more will be begun")
    expect(page.locator("#notices")).to_contain_text("Labelled 4 of 1,201 boxes. Cancelled for 1,197.")
    assert len(host.http.get("/v1/boxes?label=reached").json()) == 4


def test_the_create_dialog_shows_the_defaults_and_sends_only_what_was_given(page, console, make):
    log_in(page, console)
    expect(page.get_by_role("main")).to_contain_text("There are no boxes yet")
    button(page, "New box").click()
    expect(page.get_by_label("Sleeps after")).to_have_attribute("placeholder", "2m")
    expect(page.get_by_label("Disk")).to_have_attribute("placeholder", "100G")
    expect(page.get_by_label("Network")).to_contain_text("Default: open")
    screenshots(page, "create")
    with page.expect_request(lambda request: request.method == "POST") as sent:
        submit(page, "Create", Name="plain")
    assert sent.value.post_data_json == {"name": "plain"}
    expect(page.locator("#state")).to_have_text("running")


def test_the_create_dialog_takes_what_the_command_does_and_keeps_it_after_a_mistake(page, console, make):
    log_in(page, console)
    button(page, "New box").click()
    page.get_by_text("More", exact=True).click()
    page.get_by_label("Network").select_option("list")
    page.get_by_label("Wake for its own").uncheck()
    given = {"Name": "full", "Memory": "768M", "CPUs": "1", "Disk": "3G", "Sleeps after": "1h59m"}
    given |= {"Deleted after": "2d", "Allow": "a.test\nmirrors", "Labels": "x=1\ny", "After it wakes": "true"}
    for label, value in {**given, "Variables": "no value"}.items():
        page.get_by_role("dialog").get_by_label(label).fill(value)
    button(page, "Create").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Write it as K=V")
    screenshots(page, "create-full")
    submit(page, "Create", Variables="A=b=c")
    box = console.api.info("full")
    assert (box.memory, box.cpus, box.disk, box.idle_seconds) == (768 << 20, 1, 3 << 30, 7140)
    assert (box.labels, box.env, box.after_wake, box.auto_wake) == (["x=1", "y"], {"A": "b=c"}, "true", False)
    assert (box.network.mode, box.network.allow) == ("list", ["a.test", "mirrors"]) and box.expires_at


@pytest.mark.heavy(seconds=12)
def test_in_a_fleet_it_chooses_a_host_and_explains_an_error_from_another(page, tmp_path, s3):
    with (
        contextlib.closing(Postgres()) as postgres,
        contextlib.closing(Fleet(tmp_path, FakeHost, postgres.start(), s3, BOX_FLEET_LEASE="30s")) as fleet,
    ):
        a, _ = fleet.start("a", "b")
        a.create("near", host="a")
        log_in(page, a)
        button(page, "New box").click()
        page.get_by_text("More", exact=True).click()
        submit(page, "Create", Name="far", Memory="512M", Host="b")
        page.get_by_role("link", name="Boxes", exact=True).click()
        expect(names(page)).to_have_text(["far", "near"])
        screenshots(page, "list-fleet")
        page.get_by_label("Host", exact=True).select_option("b")
        expect(names(page)).to_have_text(["far"])
        tick(page, "far")
        do(page, "Sleep")
        expect(button(page, "Wake far")).to_be_visible()

        visit = {"Host": urlsplit(a.api.info("far").url).netloc, "Accept": "text/html"}
        assert "<h1>Nothing is listening here" in a.http.get("/", headers=visit).text
