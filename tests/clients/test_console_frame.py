"""What every page of the console shares: the login, the bar, dialogs, and how values are written."""

import re

import pytest
from playwright.sync_api import expect

from box_client.units import parse_duration, parse_size
from tests.support.console import button, held, log_in, screenshots, until_in

FORMAT = "async ([name, values]) => values.map((await import('/console/base/format.js'))[name])"


@pytest.fixture(scope="module")
def dev(console):
    return console.create("dev").name


def heading(page, name):
    return page.get_by_role("heading", name=name, exact=True)


def test_the_login_form_keeps_a_wrong_token_and_takes_a_right_one(page, console):
    page.goto(console.console_url)
    page.get_by_label("Token").fill("box_wrong")
    button(page, "Log in").click()
    expect(page.get_by_role("alert")).to_contain_text("wrong, revoked or expired")
    expect(page.get_by_label("Token")).to_have_value("box_wrong")
    screenshots(page, "login")
    page.get_by_label("Token").fill(f" {console.token} ")
    button(page, "Log in").click()
    expect(heading(page, "Boxes")).to_be_visible()
    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["secure"]) == (True, console.way != "plain")


@pytest.mark.parametrize("answer", [None, 502])
def test_a_request_that_fails_during_a_reload_is_tried_again(page, console, dev, answer):
    log_in(page, console, f"boxes/{dev}")
    page.route("**/identity", lambda route: route.fulfill(status=answer) if answer else route.abort())
    page.reload()
    expect(page.get_by_role("main")).to_contain_text("cannot be reached.The console will try again")
    expect(page.get_by_label("Token")).to_be_hidden()
    screenshots(page, "retry")
    page.unroute("**/identity")
    expect(heading(page, dev)).to_be_visible()


def test_a_login_link_outlasts_a_request_that_fails(page, console):
    page.route("**/v1/console/login", lambda route: route.abort(), times=1)
    log_in(page, console)
    expect(page.get_by_role("banner")).to_contain_text("admin (admin)")


@pytest.mark.parametrize("file", ["base/poll.js", "base/base.css"])
def test_a_file_that_fails_to_load_is_tried_again_and_then_reported(page, console, dev, file):
    log_in(page, console, f"boxes/{dev}")
    failed = []
    page.route(f"**/{file}", lambda route: route.abort() or failed.append(route))
    page.reload()
    until_in(page, lambda: len(failed) == 2, "it has reloaded by itself")
    expect(page.get_by_role("main")).to_contain_text("could not be loaded")
    page.unroute(f"**/{file}")
    page.get_by_role("link", name="Try again").click()
    expect(heading(page, dev)).to_be_visible()


def test_a_tab_follows_a_login_in_another_and_closes_its_terminal(page, console, dev):
    log_in(page, console, f"boxes/{dev}/terminal")
    with page.expect_websocket() as terminal:
        button(page, "Open a terminal").click()
    expect(page.locator(".xterm-rows")).to_contain_text("$")
    second = page.context.new_page()
    log_in(second, console, token=console.api.create_token("reader", role="read").token)
    expect(page.get_by_role("banner")).to_contain_text("reader (read)")
    expect(heading(page, dev)).to_be_visible()
    expect(button(page, "Delete")).to_be_hidden()
    until_in(page, terminal.value.is_closed, "the terminal has closed")

    button(second, "Log out").click()
    expect(heading(page, "Log in")).to_be_visible()
    log_in(second, console)
    expect(button(page, "Delete")).to_be_visible()


def test_the_console_follows_a_change_of_its_tokens_scope(page, console):
    log_in(page, console, token=console.api.create_token("promoted", role="read").token)
    expect(button(page, "New box")).to_be_hidden()
    console.http.patch("/v1/tokens/promoted", json={"role": "manage"}).raise_for_status()
    expect(button(page, "New box")).to_be_visible()
    expect(page.locator("#notices")).to_contain_text("The scope of promoted has changed")


def test_cancel_says_that_it_cannot_stop_a_create_and_then_how_that_ended(page, console):
    log_in(page, console)
    button(page, "New box").click()
    page.get_by_label("Name").fill("unstoppable")
    with held(page, "**/v1/boxes"):
        button(page, "Create").click()
        expect(page.get_by_role("progressbar")).to_be_visible()
        button(page, "Cancel").click()
        expect(page.locator("#notices")).to_contain_text("cannot be stopped")
        screenshots(page, "cancelled")
        page.get_by_role("link", name="Service", exact=True).click()
    expect(page.locator("#notices span")).to_have_text(["Created unstoppable."])
    assert page.url.endswith("#/service")


@pytest.mark.parametrize("leave", ["escape", "back"])
def test_work_that_fails_after_its_dialog_has_gone_is_reported(page, console, dev, leave):
    log_in(page, console, "service")
    page.get_by_role("link", name="Boxes", exact=True).click()
    button(page, "New box").click()
    page.get_by_label("Name").fill(dev)
    with held(page, "**/v1/boxes"):
        button(page, "Create").click()
        page.keyboard.press("Escape") if leave == "escape" else page.go_back()
        expect(page.locator("#notices")).to_contain_text("cannot be stopped")
    expect(page.locator("#notices .failure")).to_contain_text(re.compile(f"New box: .*{dev}"))
    expect(page.locator("#notices")).not_to_contain_text("cannot be stopped")


def test_values_that_were_set_are_shown_exactly_and_can_be_typed_back(page, console):
    log_in(page, console)
    times, sizes = [7140, 90, 0, 0.5, 86401, 3600], [1536 << 20, 4 << 30, 1025, 1 << 50]
    shown = ["1 h 59 min", "1 min 30 s", "0 s", "0.5 s", "1 d 1 s", "1 h"]
    assert page.evaluate(FORMAT, ["duration", times]) == shown
    assert page.evaluate(FORMAT, ["exactSize", sizes]) == ["1536 MiB", "4 GiB", "1025 B", "1024 TiB"]
    assert list(map(parse_duration, page.evaluate(FORMAT, ["durationText", times]))) == times
    assert list(map(parse_size, page.evaluate(FORMAT, ["sizeText", sizes]))) == sizes


def test_a_url_with_nothing_listening_is_a_page_that_says_what_to_do(page, console, dev):
    page.goto(console.api.info(dev).url)
    expect(heading(page, "You are not logged in to this URL")).to_be_visible()
    screenshots(page, "url-private")
    log_in(page, console, f"boxes/{dev}")
    with page.context.expect_page() as opened:
        button(page, "Open URL").click()
    expect(heading(opened.value, "Nothing is listening here")).to_be_visible()
    expect(opened.value.locator("body")).to_contain_text(f"Nothing in {dev} is listening on port 8080.")
    screenshots(opened.value, "url-not-listening")


def test_a_bucket_on_the_same_disk_is_called_no_backup(page, console, dev):
    console.api.checkpoint(dev)
    console.wait_for_uploads()
    log_in(page, console)
    expect(page.get_by_role("banner")).to_contain_text("No backup: same disk")
    expect(page.get_by_role("row", name=dev)).to_contain_text("no backup")
    expect(page.locator(".badge.good")).to_have_count(0)


def test_nothing_is_green_while_the_bucket_lacks_a_write_or_the_service_is_silent(
    page, new_console, s3, proxy
):
    host = new_console(**{**s3.new_bucket(), "AWS_ENDPOINT_URL": proxy.url}).start()
    host.create("busy", idle="never")
    log_in(page, host)
    bar, listed = page.get_by_role("banner"), page.get_by_role("row", name="busy")
    expect(bar.locator(".good")).to_have_text("All backed up")
    expect(listed.locator(".good")).to_have_text("backed up")

    proxy.refuse = lambda request: (403, "AccessDenied")
    host.sh("busy", "echo precious > note; sync")
    expect(listed).to_contain_text(re.compile(r"\d+ (s|min) behind"))
    expect(page.locator(".badge.good")).to_have_count(0)
    page.get_by_label("Backup", exact=True).select_option("behind")
    expect(listed).to_be_visible()
    screenshots(page, "list-behind")

    proxy.refuse = lambda request: None
    host.clock.advance_until(lambda: host.api.info("busy").behind_seconds == 0, "the bucket has it", 15)
    expect(bar.locator(".good")).to_have_text("All backed up")
    expect(listed).to_be_hidden()
    host.kill()
    expect(page.get_by_role("alert")).to_have_text("The service cannot be reached.")
    expect(bar.locator(".good")).to_be_hidden()
