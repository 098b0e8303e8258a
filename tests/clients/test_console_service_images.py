"""The console's tab for images."""

import pytest
from playwright.sync_api import expect

from tests.support import containers, small_image
from tests.support.console import MARKUP, button, log_in, row, screenshots, submit

LONG = "long-" + "m" * 58
LAYER = containers.tar_of({"etc/hello": b"hello"})


def archive(content):
    return {"name": "image.tar", "mimeType": "application/x-tar", "buffer": content}


def sources(console):
    return {image.name: image.source for image in console.api.images()}


def test_an_archive_is_uploaded_replaced_and_removed(page, console):
    log_in(page, console, "service/images")
    expect(row(page, "debian")).to_contain_text("built in")
    expect(row(page, "debian").get_by_role("button")).to_have_count(0)
    dialog = page.get_by_role("dialog")

    button(page, "Upload an archive").click()
    dialog.get_by_label("Name", exact=True).fill(LONG)
    dialog.get_by_label("Archive").set_input_files(archive(b"no archive at all"))
    button(dialog, "Upload").click()
    expect(dialog.get_by_role("alert")).to_contain_text("archive")
    expect(dialog.get_by_label("Name", exact=True)).to_have_value(LONG)
    screenshots(page, "service-image-upload")
    dialog.get_by_label("Archive").set_input_files(archive(LAYER))
    submit(page, "Upload")
    expect(row(page, LONG)).to_contain_text("an archive")
    expect(button(page, f"Remove {LONG}")).to_be_in_viewport(ratio=1)
    screenshots(page, "service-images")

    button(page, "Upload an archive").click()
    dialog.get_by_label("Name", exact=True).fill(LONG)
    dialog.get_by_label("Archive").set_input_files(archive(small_image.archive()))
    button(dialog, "Upload").click()
    expect(dialog.get_by_role("alert")).to_contain_text("There is already an image")
    dialog.get_by_label("Replace").check()
    submit(page, "Upload")
    assert next(each.size for each in console.api.images() if each.name == LONG) > 1 << 20

    button(page, f"Remove {LONG}").click()
    submit(page, "Remove")
    expect(row(page, LONG)).to_be_hidden()
    assert LONG not in sources(console)


def test_a_refused_name_is_explained_though_the_archive_is_large(page, console, tmp_path):
    with (large := tmp_path / "large.tar").open("wb") as file:
        file.truncate(64 << 20)
    log_in(page, console, "service/images")
    button(page, "Upload an archive").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name", exact=True).fill("debian")
    dialog.get_by_label("Archive").set_input_files(large)
    button(dialog, "Upload").click()
    expect(dialog.get_by_role("alert")).to_contain_text("debian is a built-in image")


def test_cancel_stops_an_upload(page, console):
    log_in(page, console, "service/images")
    page.route("**/v1/images/held?*", lambda route: None)
    button(page, "Upload an archive").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name", exact=True).fill("held")
    dialog.get_by_label("Archive").set_input_files(archive(LAYER))
    button(dialog, "Upload").click()
    expect(dialog.get_by_role("status")).to_contain_text("Sending 10 KiB")
    with page.expect_event("requestfailed", lambda request: request.method == "PUT"):
        button(dialog, "Cancel").click()
    expect(page.locator("#notices")).to_contain_text("Stopped the upload")
    assert "held" not in sources(console)


def test_an_image_is_pulled_from_a_registry(page, console):
    log_in(page, console, "service/images")
    dialog = page.get_by_role("dialog")
    with containers.registry(containers.oci_layout({"amd64": [LAYER]})) as address:
        button(page, "Pull an image").click()
        dialog.get_by_label("Name", exact=True).fill("tiny")
        dialog.get_by_label("Reference").fill(f"{address}/tiny:missing")
        dialog.get_by_label("Accept plain HTTP").check()
        button(dialog, "Pull").click()
        expect(dialog.locator("form")).to_contain_text("missing")
        expect(dialog.get_by_role("alert")).not_to_be_empty()
        screenshots(page, "service-image-pull")
        submit(page, "Pull", Reference=f"{address}/tiny:latest")
    expect(row(page, "tiny")).to_contain_text(f"docker://{address}/tiny:latest")


def test_a_build_shows_a_failures_output_as_text_and_keeps_what_was_typed(page, console):
    log_in(page, console, "service/images")
    expect(row(page, "debian")).to_be_visible()
    button(page, "Build an image").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name", exact=True).fill("tools")
    dialog.get_by_label("Script").fill(failing := f"echo first\necho '{MARKUP}'\nexit 3")
    dialog.get_by_text("More settings").click()
    dialog.get_by_label("Memory").fill("512M")
    dialog.get_by_label("Variables").fill("MODE=a b\noops")
    button(dialog, "Build").click()
    expect(dialog.get_by_role("alert")).to_have_text("Line 2 of the variables is not NAME=VALUE.")

    dialog.get_by_label("Variables").fill("MODE=a b\n")
    button(dialog, "Build").click()
    expect(dialog.get_by_role("alert")).to_have_text("The set-up script failed with status 3.")
    expect(dialog.locator("samp span")).to_have_text(["first", MARKUP])
    expect(dialog.get_by_label("Script")).to_have_value(failing)
    screenshots(page, "service-image-build")

    dialog.get_by_label("Script").fill('echo "$MODE" > /which')
    with console.holding("start"):
        button(dialog, "Build").click()
        expect(dialog.get_by_role("status")).to_have_text("Building tools: starting a VM")
        button(dialog, "Cancel").click()
        expect(page.locator("#notices")).to_contain_text("cannot be stopped")
    expect(page.locator("#notices")).to_contain_text("Made the image tools.")
    expect(row(page, "tools")).to_contain_text("debian")
    console.create("built", image="tools", disk="10G")
    assert console.sh("built", "cat /which") == "a b"

    button(page, "Build an image").click()
    dialog.get_by_label("Name", exact=True).fill("golden")
    submit(page, "Build", **{"Or from a box": "built"})
    expect(row(page, "golden")).to_contain_text("built@")


@pytest.mark.parametrize("limits", [{"role": "manage"}, {"role": "admin", "boxes": ["team-*"]}])
def test_only_an_operator_gets_buttons(page, console, limits):
    token = console.api.create_token(f"images-{limits['role']}", **limits).token
    log_in(page, console, "service/images", token=token)
    expect(row(page, "debian")).to_be_visible()
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
