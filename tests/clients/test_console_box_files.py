"""The tab of a box's files, whose names and contents are not to be trusted."""

import io
import itertools
import tarfile

import pytest
from playwright.sync_api import expect

from tests.support.console import MARKUP, button, log_in, row, screenshots, submit

FOLDER = "/tmp/work"

_numbers = itertools.count(1)


@pytest.fixture
def box(console):
    yield (box := console.api.box(console.create(f"files{next(_numbers)}".ljust(63, "w")).name))
    console.api.delete(box.name, purge=True)


def browse(page, console, box, folder=FOLDER):
    box.make_folder(folder)
    log_in(page, console, f"boxes/{box.name}/files")
    page.get_by_label("Folder").fill(folder)
    button(page, "Browse").click()
    expect(button(page, "Up")).to_be_visible()


def downloaded(page, press):
    with page.expect_download() as download:
        press()
    return download.value.suggested_filename, download.value.path().read_bytes()


def test_folders_are_made_entered_renamed_and_deleted(page, console, box):
    box.write(f"{FOLDER}/taken", "")
    browse(page, console, box)
    button(page, "New folder").click()
    submit(page, "Create", Name="a & b#?")
    button(page, "a & b#?/").click()
    expect(page.get_by_role("heading", name=f"{FOLDER}/a & b#?")).to_be_visible()
    box.write(f"{FOLDER}/a & b#?/inside", "kept")
    button(page, "Up").click()
    button(page, "Rename a & b#?").click()
    page.get_by_label("New name").fill("taken")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("taken")
    submit(page, "Rename", name="plain")
    button(page, "Download plain").click()
    filename, archive = downloaded(page, lambda: submit(page, "Download"))
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert (filename, tar.getnames()[-1].lstrip("./")) == ("plain.tar", "inside")
    button(page, "Delete plain").click()
    submit(page, "Delete")
    expect(row(page, "plain")).to_be_hidden()
    assert [each.name for each in box.list_folder(FOLDER)] == ["taken"]


def test_an_upload_replaces_a_file_only_if_told_to(page, console, box):
    content = bytes(range(256)) * 12_000
    box.write(f"{FOLDER}/data.bin", "old")
    browse(page, console, box)
    button(page, "Upload").click()
    dialog = page.get_by_role("dialog")
    files = [{"name": "data.bin", "buffer": content}, {"name": "empty", "buffer": b""}]
    dialog.get_by_label("Files").set_input_files([each | {"mimeType": "text/plain"} for each in files])
    button(dialog, "Upload").click()
    expect(dialog.get_by_role("alert")).to_have_text("data.bin is there already.")
    screenshots(page, "box-upload")
    assert box.read(f"{FOLDER}/data.bin") == b"old"
    dialog.get_by_label("Replace").check()
    submit(page, "Upload")
    expect(row(page, "empty")).to_contain_text("0 B")
    assert downloaded(page, button(page, "Download data.bin").click) == ("data.bin", content)
    button(page, "data.bin").click()
    expect(dialog).to_contain_text("This is not text")


def test_an_edit_keeps_the_mode_and_line_endings_and_notices_anothers_change(page, console, box):
    box.write(path := f"{FOLDER}/run.sh", "\ufeffone\r\n", mode=0o755)
    browse(page, console, box)
    button(page, "run.sh").click()
    button(page, "Edit").click()
    editor = page.get_by_role("textbox", name="Content")
    editor.press("Control+End")
    page.keyboard.type("  two\n")
    page.keyboard.press("Escape")
    screenshots(page, "box-edit")
    box.write(path, "theirs")
    button(page, "Save").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("has changed")
    assert box.read(path) == b"theirs"
    submit(page, "Save")
    assert (box.read(path).decode(), int(box.stat(path).mode, 8)) == ("\ufeffone\r\n  two\r\n", 0o755)


def test_names_and_contents_are_only_ever_text(page, console, box):
    page_in_box = "<script>document.title = 1</script>\n\x1b[2J\u202e"
    box.write(f"{FOLDER}/{MARKUP}\u202e.html", page_in_box)
    box.write(f"{FOLDER}/{'long' * 60}", "x" * 300_000)
    console.sh(box.name, f"cd {FOLDER}; mkfifo pipe; ln -s /etc link; touch \"$(printf 'odd\\377')\"")
    browse(page, console, box)
    screenshots(page, "box-files")
    for unusable in ("pipe", "odd\ufffd"):
        expect(row(page, unusable)).to_be_visible()
        expect(row(page, unusable).locator(".link")).to_have_count(0)
    shown = f"{MARKUP}\\u202e.html"
    button(page, shown).click()
    expect(page.get_by_role("region", name="Content")).to_contain_text("</script>\n\\x1b[2J\\u202e")
    expect(button(page, "Edit")).to_be_hidden()
    expect(page.locator(":is(main, dialog) :is(img, b, script)")).to_have_count(0)
    screenshots(page, "box-file")
    submit(page, "Close")
    assert downloaded(page, button(page, f"Download {shown}").click)[1] == page_in_box.encode()
    assert (page.title(), page.context.pages) == (f"{box.name} · Box", [page])

    button(page, "long" * 60).click()
    expect(page.get_by_role("dialog")).to_contain_text("only the first 256 KiB")
    expect(button(page, "Edit")).to_be_hidden()
    submit(page, "Close")
    button(page, "link").click()
    expect(row(page, "passwd")).to_be_visible()


def test_a_long_folder_comes_in_pages(page, console, box):
    console.sh(box.name, f"mkdir {FOLDER}; cd {FOLDER}; touch $(seq 1000 2004)")
    browse(page, console, box)
    expect(page.locator("tbody tr")).to_have_count(1000)
    page.get_by_text("Show more").click()
    expect(page.locator("tbody tr")).to_have_count(1005)


def test_a_checkpoints_files_are_read_while_the_box_sleeps(page, console, box):
    box.write("~/note", "early")
    console.api.checkpoint(box.name)
    box.write("~/note", "late")
    console.api.sleep(box.name)
    log_in(page, console, f"boxes/{box.name}/files")
    page.get_by_label("As of").select_option("v1")
    page.get_by_label("Folder").fill("/absent")
    button(page, "Browse").click()
    expect(page.locator("main").get_by_role("alert")).to_contain_text("/absent")
    page.get_by_label("Folder").fill("~")
    button(page, "Browse").click()
    expect(row(page, "note").get_by_role("button")).to_have_text(["note", "Download"])
    button(page, "note").click()
    expect(page.get_by_role("region", name="Content")).to_have_text("early")
    expect(button(page, "Edit")).to_be_hidden()
    assert console.state(box.name) == "asleep"
