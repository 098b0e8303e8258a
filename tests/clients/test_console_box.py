"""A box's page: its summary, its checkpoints, and what it says when the box has gone."""

import itertools
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from box_client.types import BoxSettings, DefineService
from tests.support.console import MARKUP, button, log_in, row, screenshots, submit

TABS = ["checkpoints", "files", "services", "wakes", "network", "secrets", "settings", "trail"]

_numbers = itertools.count(1)


@pytest.fixture
def name(console):
    """As long as a name can be."""
    yield console.create(f"box{next(_numbers)}".ljust(63, "w")).name
    for box in console.api.boxes():
        console.api.delete(box.name, purge=True)


def figure(page, title):
    return page.locator(f'.figures [data-key="{title}"] dd')


def open_tab(page, tab):
    page.locator(f'.tabs a[href$="/{tab}"]').click()
    expect(page.locator(f'.tabs a[href$="/{tab}"]')).to_have_attribute("aria-current", "page")
    expect(page.locator("main > section :is(h2, table, form)").first).to_be_visible()


def assert_polling_has_stopped(page):
    """The bar's own polling is the measure of time."""
    paths = []
    page.on("request", lambda request: paths.append(urlsplit(request.url).path))
    for _ in range(3):
        with page.expect_response("**/v1/status"):
            pass
    assert not [path for path in paths if path.startswith(("/v1/boxes", "/v1/usage"))]
    expect(page.locator("main button, .tabs, dialog")).to_have_count(0)
    expect(page.get_by_role("alert")).to_have_count(1)


def test_a_bucket_on_the_same_disk_is_never_shown_as_a_backup(page, console, name):
    console.api.checkpoint(name, "a long comment " * 20, wait=True)
    log_in(page, console, f"boxes/{name}/checkpoints")
    expect(figure(page, "Backup")).to_have_text("no backup")
    expect(row(page, "v1")).to_contain_text("same disk")
    expect(page.get_by_role("region", name="Checkpoints")).to_contain_text("so it is no backup")
    expect(page.locator("main .good")).to_have_count(0)
    expect(button(page, "Restore v1")).to_be_in_viewport(ratio=1)
    screenshots(page, "box-checkpoints")


def test_a_box_that_never_sleeps_shows_how_far_behind_its_backup_is(page, new_console, s3):
    host = new_console(**s3.new_bucket(), BOX_SYNC_INTERVAL="never").start()
    host.create("busy", idle="never")
    host.sh("busy", "echo unsaved > note; sync")
    log_in(page, host, "boxes/busy/checkpoints")
    expect(figure(page, "Backup")).to_contain_text("behind")
    expect(row(page, "now")).to_contain_text("behind")
    expect(page.locator("main")).to_contain_text("It has no checkpoint yet")
    expect(page.locator("main .good")).to_have_count(0)
    host.api.sleep("busy")
    expect(figure(page, "Backup")).to_have_text("backed up")
    expect(row(page, "auto-1").locator(".good")).to_have_text("durable")


def test_it_shows_the_values_that_were_set(page, console, name):
    console.cli("set", name, "--idle", "1h59m", "--memory", "1100M")
    log_in(page, console, f"boxes/{name}/settings")
    expect(figure(page, "Sleeps after")).to_have_text("1 h 59 min")
    expect(figure(page, "Memory")).to_contain_text("of 1100 MiB")
    button(page, "Change Sleep and expiry").click()
    expect(page.get_by_label("Idle time")).to_have_value("1h59m")


def test_cancelling_a_restore_says_that_it_goes_on_and_how_it_ended(page, console, name):
    console.api.checkpoint(name)
    log_in(page, console, f"boxes/{name}/checkpoints")
    button(page, "Restore v1").click()
    with console.holding("kill") as reached:
        button(page.get_by_role("dialog"), "Restore").click()
        reached()
        submit(page, "Cancel")
        expect(page.locator("#notices")).to_contain_text("cannot be stopped")
    expect(page.locator("#notices")).to_contain_text("Restored v1. To undo that, restore")
    expect(page.locator("#notices")).not_to_contain_text("cannot be stopped")


def test_checkpoints_are_named_compared_and_forgotten(page, console, name):
    log_in(page, console, f"boxes/{name}/checkpoints")
    button(page, "Checkpoint").click()
    submit(page, "Checkpoint", Comment=MARKUP, Name="start")
    console.sh(name, "touch ~/added")
    console.api.checkpoint(name)
    expect(row(page, "v2")).to_be_visible()
    button(page, "Diff v1").click()
    dialog = page.get_by_role("dialog")
    described = re.compile(rf"v1 \(start\) · {re.escape(MARKUP)} · \d+-\d+-\d+ \d+:\d+")
    expect(dialog.get_by_label("From").locator("option:checked")).to_have_text(described)
    dialog.get_by_label("Under").fill("~")
    with console.holding("load") as reached:
        button(dialog, "Compare").click()
        reached()
        expect(dialog.get_by_role("progressbar")).to_be_visible()
        expect(dialog.get_by_role("status")).to_contain_text("Comparing v1 with now")
        screenshots(page, "box-comparing")
        with page.expect_event("requestfailed"):
            button(dialog, "Cancel").click()
        expect(dialog.get_by_role("status")).to_contain_text("Cancelled")
        expect(dialog.get_by_role("progressbar")).to_be_hidden()
    button(dialog, "Compare").click()
    expect(dialog.get_by_role("list", name="Changes")).to_contain_text("/added")
    submit(page, "Close")
    button(page, "Forget v1").click()
    submit(page, "Forget")
    expect(row(page, "v1")).to_be_hidden()
    assert "v1" not in [each.id for each in console.api.history(name)]


@pytest.mark.parametrize("tab", ["terminal", "services"])
def test_a_box_that_is_deleted_elsewhere_gets_one_notice(page, console, name, tab):
    log_in(page, console, f"boxes/{name}/{tab}")
    button(page, {"terminal": "Open a terminal", "services": "Add a service"}[tab]).click()
    expect(page.locator('dialog, [data-state="open"]')).to_have_count(1)
    console.api.delete(name)
    expect(page.locator(".gone")).to_contain_text("This box was deleted by token admin")
    expect(page.get_by_role("link", name="Deleted boxes")).to_have_attribute("href", "#/service/deleted")
    assert_polling_has_stopped(page)
    screenshots(page, "box-deleted")


def test_so_does_one_that_is_renamed_or_replaced(page, console, name):
    log_in(page, console, f"boxes/{name}/settings")
    expect(page.locator("#state")).to_be_visible()
    console.api.rename(name, "renamed")
    expect(page.locator(".gone")).to_contain_text("has been renamed to renamed")
    assert_polling_has_stopped(page)
    page.get_by_role("link", name="Open renamed").click()
    expect(page.locator("#state")).to_be_visible()

    page.route("**/v1/**", lambda route: route.abort())
    console.api.delete("renamed")
    console.create("renamed")
    page.unroute("**/v1/**")
    expect(page.locator(".gone")).to_contain_text("Another box has its name now")
    page.get_by_role("link", name="Open the new renamed").click()
    expect(page.locator("#state")).to_have_text("running")


def test_so_does_one_that_the_token_does_not_cover_or_that_never_was(page, console, name):
    token = console.api.create_token(f"narrow-{next(_numbers)}", boxes=["box*"]).token
    log_in(page, console, f"boxes/{name}/wakes", token=token)
    expect(page.locator("#state")).to_be_visible()
    console.api.rename(name, "hidden")
    expect(page.locator(".gone")).to_contain_text("a name that your token does not cover")
    expect(page.locator("main")).not_to_contain_text("hidden")
    page.evaluate("location.hash = '#/boxes/box-never'")
    expect(page.locator(".gone")).to_contain_text("There is no box named box-never")
    page.evaluate("location.hash = '#/boxes/hidden'")
    expect(page.locator(".gone")).to_contain_text("Your token does not cover hidden")
    assert_polling_has_stopped(page)


def test_whoever_deletes_a_box_can_bring_it_back_as_the_dialog_says(page, console, name):
    token = console.api.create_token(f"manager-{next(_numbers)}", boxes=["box*"], role="manage").token
    console.sh(name, "echo kept > note")
    log_in(page, console, f"boxes/{name}", token=token)
    button(page, "Delete").click()
    promised = page.get_by_role("dialog").locator("code").inner_text().split()
    screenshots(page, "box-delete")
    submit(page, "Delete")
    expect(page.get_by_role("heading", name="Boxes")).to_be_visible()
    console.cli(*promised[1:], env={"BOX_URL": console.url, "BOX_TOKEN": token})
    assert console.sh(name, "cat note") == "kept"


def test_no_tab_wakes_a_box_or_keeps_it_awake(page, new_console):
    host = new_console().start()
    host.create("dozy")
    host.api.define_service("dozy", "worker", DefineService(command=["sleep", "999"]))
    log_in(page, host, "boxes/dozy")
    used_at = host.api.info("dozy").last_used_at
    for tab in TABS:
        open_tab(page, tab)
    open_tab(page, "services")
    assert host.api.info("dozy").last_used_at == used_at
    button(page, "Logs worker").click()
    expect(page.get_by_role("dialog")).to_contain_text("new ones as they come")
    host.api.change("dozy", BoxSettings(idle="1m"))
    host.pass_time_until_state("dozy", "asleep")
    submit(page, "Close")
    for tab in TABS:
        open_tab(page, tab)
    open_tab(page, "services")
    button(page, "Logs worker").click()
    expect(button(page, "Wake it and read")).to_be_visible()
    assert host.http.get("/v1/boxes/dozy/events?kind=woke").json()["events"] == []
    button(page, "Wake it and read").click()
    expect(page.locator("#state")).to_have_text("running")


def test_buttons_follow_the_role(page, console, name):
    def offered(role):
        log_in(page, console, f"boxes/{name}", token=console.api.create_token(role, role=role).token)
        found = set()
        for tab in TABS:
            open_tab(page, tab)
            found |= set(page.locator("main button").all_inner_texts())
        return found

    assert (read := offered("read")) == {"Browse"}
    assert (use := offered("use")) - read == {
        *("Open URL", "Sleep", "Restart", "Stop", "Checkpoint", "Hold"),
        *("Add a service", "Add a wake", "Add a variable", "Change"),
    }
    assert (manage := offered("manage")) - use == {
        *("Delete", "Fork", "Rename", "Archive", "Add a label", "Add rules", "Change the mode")
    }
    expect(page.get_by_role("table", name="Events")).to_be_visible()
    screenshots(page, "box-trail")
    log_in(page, console, f"boxes/{name}/secrets")
    expect(button(page, "Add a secret")).to_be_visible()
    assert "Add a secret" not in manage
