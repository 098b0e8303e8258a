"""The console's tabs for deleted boxes and for the bucket."""

import re

from playwright.sync_api import expect

from tests.support.console import button, log_in, row, screenshots, submit

LONG = "long-" + "m" * 58


def deleted_box(console, name, content="kept"):
    box = console.create(name)
    console.sh(name, f"echo {content} > file")
    console.api.delete(name)
    return box


def test_whoever_could_delete_a_box_brings_it_back(page, console):
    box, hidden = deleted_box(console, LONG), deleted_box(console, "not-theirs")
    log_in(page, console, "service/deleted", token=console.api.create_token("ada", boxes=["long-*"]).token)
    expect(row(page, box.id)).to_contain_text(re.compile("in [67] d"))
    expect(row(page, hidden.id)).to_be_hidden()
    expect(row(page, box.id).get_by_role("button")).to_have_text(["Bring back"])
    expect(button(page, f"Bring back {LONG}")).to_be_in_viewport(ratio=1)
    screenshots(page, "service-deleted")
    button(page, f"Bring back {LONG}").click()
    screenshots(page, "service-bring-back")
    submit(page, "Bring back")
    expect(page.get_by_role("heading", level=1)).to_have_text(LONG)
    assert console.sh(LONG, "cat file") == "kept"


def test_a_reader_sees_deleted_boxes_but_gets_no_buttons(page, console):
    token = console.api.create_token("reader", role="read", boxes=["seen"]).token
    log_in(page, console, "service/deleted", token=token)
    expect(page.get_by_role("main")).to_contain_text("There are no deleted boxes.")
    box = deleted_box(console, "seen")
    button(page, "Refresh").click()
    expect(row(page, box.id)).to_be_visible()
    expect(row(page, box.id).get_by_role("button")).to_have_count(0)


def test_a_name_that_is_in_use_again_is_neither_taken_nor_purged(page, console):
    older, newer = deleted_box(console, "twin", "older"), deleted_box(console, "twin", "newer")
    living = console.create("twin")
    log_in(page, console, "service/deleted")
    dialog = page.get_by_role("dialog")
    button(row(page, older.id), "Bring back twin").click()
    button(dialog, "Bring back").click()
    expect(dialog.get_by_role("alert")).to_contain_text("twin")
    submit(page, "Bring back", Name="twin-older")
    expect(page.get_by_role("heading", level=1)).to_have_text("twin-older")
    assert console.sh("twin-older", "cat file") == "older"

    page.go_back()
    button(row(page, newer.id), "Purge twin").click()
    expect(dialog).to_contain_text("There are 2 deleted boxes of this name.")
    submit(page, "Purge")
    expect(page.locator("#notices")).to_contain_text("Purged twin.")
    assert console.api.info("twin").id == living.id
    expect(row(page, newer.id)).to_be_hidden()
    expect(row(page, older.id)).to_be_hidden()


def test_a_bucket_that_cannot_be_read_says_so_and_is_tried_again(page, console):
    box = deleted_box(console, "awaited")
    failure = {"error": "bucket_failed", "message": "The bucket does not answer."}
    page.route("**/v1/deleted", lambda route: route.fulfill(status=502, json=failure), times=1)
    log_in(page, console, "service/deleted")
    expect(page.get_by_role("main").get_by_role("alert")).to_have_text(failure["message"])
    button(page, "Refresh").click()
    expect(row(page, box.id)).to_be_visible()


def test_a_lost_hosts_boxes_are_listed_recovered_verified_and_pruned(page, new_console, s3):
    bucket = s3.new_bucket()
    lost = new_console(**bucket, BOX_HOST_NAME="lost").start()
    box = lost.create(LONG)
    lost.sh(LONG, "echo kept > file")
    lost.api.checkpoint(LONG)
    lost.wait_for_uploads()
    lost.lose()
    host = new_console(**bucket, BOX_HOST_NAME="new").start()
    log_in(page, host, "service/bucket")
    expect(row(page, box.id).get_by_role("cell")).to_contain_text(["lost", "owned", "1"])
    expect(button(page, f"Recover {LONG}")).to_be_in_viewport(ratio=1)
    expect(button(page, "Change the passphrase")).to_be_hidden()
    screenshots(page, "service-bucket")
    dialog = page.get_by_role("dialog")

    button(page, f"Recover {LONG}").click()
    dialog.get_by_label("As a copy").fill("drill")
    button(dialog, "Recover").click()
    expect(dialog).to_contain_text("Recovered drill.")
    button(dialog, "Close").click()

    button(page, "Recover all").click()
    button(dialog, "Recover").click()
    expect(dialog.locator("li.problem")).to_contain_text(LONG)
    screenshots(page, "service-recovery")
    button(dialog, "Close").click()
    button(page, "Recover all").click()
    dialog.get_by_label("Take over").check()
    button(dialog, "Recover").click()
    expect(dialog).to_contain_text(f"Recovered {LONG}.")
    button(dialog, "Close").click()
    expect(row(page, box.id).get_by_role("cell").first).to_have_text("new")
    assert host.sh(LONG, "cat file") == "kept"

    button(page, "Verify").click()
    dialog.get_by_label("Download every chunk").check()
    button(dialog, "Verify").click()
    expect(page.get_by_role("dialog", name="The bucket is whole")).to_contain_text("Checked ")
    button(dialog, "Close").click()
    button(page, "Prune").click()
    submit(page, "Prune")
    expect(page.locator("#notices")).to_contain_text("Pruned ")


def test_the_passphrase_is_changed(page, new_console, s3):
    host = new_console(**s3.new_bucket() | {"BOX_PASSPHRASE": "the old phrase", "BOX_ENCRYPTION": ""}).start()
    log_in(page, host, "service/bucket")
    button(page, "Change the passphrase").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("New passphrase").fill("the new phrase")
    dialog.get_by_label("Once more").fill("the new prhase")
    button(dialog, "Change").click()
    expect(dialog.get_by_role("alert")).to_have_text("The two passphrases differ.")
    dialog.get_by_label("Once more").fill("the new phrase")
    button(dialog, "Change").click()
    expect(dialog).to_contain_text("Now set BOX_PASSPHRASE")
    host.stop()
    host.env["BOX_PASSPHRASE"] = "the new phrase"
    assert host.start().api.status().bucket_is_encrypted
