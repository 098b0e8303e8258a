"""The console's pages about the service: its overview, its one host, its trail and its shared secrets."""

import pytest
from playwright.sync_api import expect

from tests.support.console import MARKUP, button, log_in, row, screenshots, submit

LONG = "long-" + "m" * 58
OF_EVERYONE = ["Overview", "Images", "Tokens", "Keys", "Secrets", "Deleted"]


def fact(page, name):
    return page.locator(f'[data-key="{name}"] dd')


def new_token(console, name, **fields):
    return console.http.post("/v1/tokens", json={"name": name, **fields}).raise_for_status().json()["token"]


def test_a_bucket_on_the_same_disk_is_not_shown_as_a_backup(page, console):
    log_in(page, console, "service")
    expect(fact(page, "State")).to_have_text("No backup: same disk")
    expect(page.get_by_role("main")).to_contain_text("so it is no backup")
    expect(page.locator(".badge.good")).to_have_count(0)


def test_writes_that_the_bucket_lacks_are_not_shown_as_backed_up(page, new_console, s3):
    host = new_console(**s3.new_bucket(), BOX_SYNC_INTERVAL="never").start()
    host.create("busy", idle="never")
    host.sh("busy", "echo work > file; sync")
    log_in(page, host, "service")
    host.clock.advance_until(lambda: host.api.status().boxes_behind, "the writes are noticed", 5)
    expect(fact(page, "Behind")).to_contain_text("The bucket lacks writes of 1 box")
    expect(page.locator(".badge.good")).to_have_count(0)
    screenshots(page, "service-overview-behind")
    host.api.checkpoint("busy")
    host.api.stop("busy")
    expect(fact(page, "State")).to_have_text("All backed up")
    expect(fact(page, "Behind")).to_be_hidden()


def test_the_overview_shows_the_callers_quota_and_defaults(page, console):
    defaults = {"memory": "1536M", "idle": "1h59m", "expires": "7d"}
    network = {"mode": "list", "allow": ["mirrors"]}
    text = new_token(
        console, LONG, boxes=["own-*"], max_boxes=2, max_cpus=8, defaults=defaults, network=network
    )
    console.create("own-1")
    log_in(page, console, "service", token=text)
    expect(fact(page, "Quota").locator(".quota")).to_have_text(["1 of 2 boxes", "1 of 8 running CPUs"])
    expect(fact(page, "Memory")).to_have_text("1536 MiB")
    expect(fact(page, "Sleeps after")).to_have_text("1 h 59 min")
    expect(fact(page, "Deleted after")).to_have_text("7 d")
    expect(fact(page, "Network")).to_have_text("only mirrors")
    screenshots(page, "service-overview")


def test_a_host_in_no_fleet_lists_itself_and_cannot_be_drained(page, console):
    log_in(page, console, "service/hosts")
    (host,) = console.api.hosts()
    expect(row(page, host.name)).to_contain_text(f"{host.name} (this one)up")
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    screenshots(page, "service-hosts")


@pytest.mark.parametrize("limits", [{"role": "read"}, {"role": "admin", "boxes": ["team-*"]}])
def test_one_who_is_no_operator_gets_only_the_tabs_that_work_for_them(page, console, limits):
    refused = []
    page.on("response", lambda answer: answer.status == 403 and refused.append(answer.url))
    log_in(page, console, "service/trail", token=new_token(console, f"tabs-{limits['role']}", **limits))
    expect(page.get_by_role("main")).to_contain_text("Your token has no right to the page Audit trail.")
    tabs = page.get_by_role("navigation", name="Views").get_by_role("link")
    expect(tabs).to_have_text(OF_EVERYONE)
    for title, shown in zip(
        OF_EVERYONE, ["Your token", "debian", "yours", *["There are no"] * 3], strict=True
    ):
        tabs.filter(has_text=title).click()
        expect(page.get_by_role("region", name=title)).to_contain_text(shown)
    assert refused == []


def test_the_trail_says_who_did_what(page, console):
    maker = new_token(console, "maker")
    log_in(page, console, "service/tokens", token=maker)
    button(page, "New token").click()
    page.get_by_label("Name", exact=True).fill("trailed")
    button(page, "Create").click()
    button(page, "Done").click()
    console.create(LONG)
    page.get_by_role("link", name="Audit trail").click()
    rows = page.get_by_role("table", name="Events").get_by_role("row")
    expect(rows.filter(has_text="trailed")).to_contain_text("token maker from the console")
    expect(rows.filter(has_text=f"box {LONG}")).to_contain_text("created")
    screenshots(page, "service-trail")

    page.get_by_label("By", exact=True).fill("maker")
    expect(rows.filter(has_text=f"box {LONG}")).to_be_hidden()
    expect(rows.filter(has_text="trailed")).to_be_visible()
    page.get_by_label("By", exact=True).clear()

    titles = page.get_by_label("Show").get_by_role("option").all_inner_texts()
    for title in titles[1:]:
        with page.expect_response(lambda answer: "kind=" in answer.url) as filtered:
            page.get_by_label("Show").select_option(label=title)
        assert filtered.value.ok, title
    page.get_by_label("Show").select_option(label="Tokens and keys")
    expect(rows.filter(has_text="trailed")).to_be_visible()
    expect(rows.filter(has_text=f"box {LONG}")).to_be_hidden()


def test_a_shared_secret_is_made_rotated_edited_and_removed_and_its_value_never_shown(page, console):
    def shared():
        return console.http.get("/v1/secrets").json()

    name = "LONG_" + "M" * 58
    log_in(page, console, "service/secrets")
    button(page, "New secret").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Header", exact=True).fill("x-api-key")
    for label, text in {
        "Name": name,
        "Value": "first-value",
        "Hosts": MARKUP,
        "Offered to": "team-*",
    }.items():
        dialog.get_by_label(label).fill(text)
    button(dialog, "Create").click()
    expect(dialog.get_by_role("alert")).to_contain_text("<img")
    expect(dialog.get_by_label("Value")).to_have_value("first-value")
    screenshots(page, "service-secret-new")
    submit(page, "Create", Hosts="api.example.com, b.example.com")
    cells = row(page, name).get_by_role("cell")
    expect(cells).to_contain_text(["api.example.com", "x-api-key", "team-*"])
    expect(button(page, f"Remove {name}")).to_be_in_viewport(ratio=1)
    screenshots(page, "service-secrets")
    (made,) = shared()

    button(page, "New secret").click()
    for label, text in {"Name": name, "Value": "other", "Hosts": "example.com"}.items():
        dialog.get_by_label(label).fill(text)
    button(dialog, "Create").click()
    expect(dialog.get_by_role("alert")).to_contain_text("There is already a secret")
    button(dialog, "Cancel").click()
    assert shared() == [made]

    button(page, f"Rotate {name}").click()
    with page.expect_request(lambda request: request.method == "PUT") as sent:
        submit(page, "Rotate", **{"New value": "second-value"})
    assert sent.value.post_data_json == {"value": "second-value"}
    (rotated,) = shared()
    assert rotated["set_at"] != made["set_at"] and rotated == made | {"set_at": rotated["set_at"]}

    button(page, f"Edit {name}").click()
    expect(dialog.get_by_label("Value")).to_have_value("")
    dialog.get_by_label("Hosts").fill("elsewhere.example.com")
    button(dialog, "Save").click()
    expect(dialog.get_by_role("alert")).to_contain_text("give its value again")
    submit(page, "Save", **{"Hosts": "api.example.com", "Offered to": "team-* ci-*"})
    assert shared() == [rotated | {"hosts": made["hosts"][:1], "boxes": ["team-*", "ci-*"]}]
    assert "-value" not in page.evaluate("JSON.stringify({...localStorage}) + document.body.outerHTML")

    log_in(
        page, console, "service/secrets", token=new_token(console, "offered", boxes=["ci-*"], role="admin")
    )
    expect(row(page, name)).to_be_visible()
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    log_in(page, console, "service/secrets")
    button(page, f"Remove {name}").click()
    submit(page, "Remove")
    expect(page.get_by_role("main")).to_contain_text("There are no shared secrets yet.")
