"""The console's tabs for tokens and SSH keys."""

import asyncssh
import pytest
from playwright.sync_api import expect

from box_client import errors, local
from box_client.client import Client
from box_client.types import NetworkPolicy
from tests.support.console import MARKUP, button, log_in, row, screenshots, submit

LONG = "long-" + "m" * 58
EVERYTHING_KEPT = """() => JSON.stringify([{...localStorage}, {...sessionStorage}, location.href,
    document.documentElement.outerHTML, [...document.querySelectorAll("input")].map((each) => each.value)])"""


@pytest.fixture(autouse=True)
def tidy(console):
    yield
    for key in keys_of(console.api):
        console.api.remove_key(key.fingerprint)
    for token in console.api.tokens():
        if token.name != "admin" and token.made_by is None:
            console.api.revoke_token(token.name)


def client(console, text):
    return Client(local.Endpoint(console.url, text))


def keys_of(api):
    return api.keys()


def token_named(console, name):
    return next(token for token in console.api.tokens() if token.name == name)


def public_key(comment):
    return asyncssh.generate_private_key("ssh-ed25519", comment).export_public_key().decode()


def fill(dialog, fields):
    for label, value in fields.items():
        dialog.get_by_label(label, exact=True).fill(value)


def take_text(page):
    dialog = page.get_by_role("dialog", name="The token")
    text = dialog.get_by_label("Token", exact=True).input_value()
    button(dialog, "Done").click()
    expect(dialog).to_be_hidden()
    return text


def test_a_token_is_made_with_all_its_limits_and_its_text_is_shown_once(page, console):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    console.create("team-1")
    log_in(page, console, "service/tokens")
    expect(row(page, "admin")).to_contain_text("yours")
    expect(row(page, "admin").get_by_role("button")).to_have_count(0)

    button(page, "New token").click()
    dialog = page.get_by_role("dialog")
    screenshots(page, "service-token-new")
    for title in ("Quota", "Network limit", "Defaults for new boxes"):
        dialog.get_by_text(title, exact=True).click()
    typed = {
        "Name": LONG,
        "Boxes": f"team-*, {LONG}",
        "Expires after": "30d",
        "Most boxes": "5",
        "Most running boxes": "1",
        "Most running CPUs": "4",
        "Most memory": "lots",
        "Most disk": "100G",
        "May allow": "mirrors *.example.com",
        "Memory": "1536M",
        "Sleeps after": "1h59m",
    }
    fill(dialog, typed)
    button(dialog, "Create").click()
    expect(dialog.get_by_role("alert")).to_contain_text("The network limit has rules, but is not set.")
    dialog.get_by_label("Loosest network").select_option("list")
    button(dialog, "Create").click()
    expect(dialog.get_by_role("alert")).to_contain_text("'lots' is not a size")
    for label, value in typed.items():
        expect(dialog.get_by_label(label, exact=True)).to_have_value(value)
    screenshots(page, "service-token-refused")
    fill(dialog, {"Most memory": "16G"})
    button(dialog, "Create").click()

    button(page, "Copy: Token").click()
    expect(dialog.get_by_role("status")).to_have_text("Copied.")
    screenshots(page, "service-token-text")
    text = take_text(page)
    assert page.evaluate("navigator.clipboard.readText()") == text
    assert text not in page.evaluate(EVERYTHING_KEPT)
    (made,) = client(console, text).tokens()
    assert (made.name, made.role, made.boxes) == (LONG, "manage", ["team-*", LONG])
    assert (made.max_boxes, made.max_running, made.max_cpus, made.max_memory) == (5, 1, 4, 16 << 30)
    assert made.network == NetworkPolicy(mode="list", allow=["mirrors", "*.example.com"])
    assert (made.defaults.memory, made.defaults.idle, made.defaults.cpus) == (1536 << 20, 7140, None)

    for shown in ("1 of 5 boxes", "512 MiB of 16 GiB memory", "in 29 d", "s ago", "*.example.com"):
        expect(row(page, LONG)).to_contain_text(shown)
    expect(button(page, f"Revoke {LONG}")).to_be_in_viewport(ratio=1)
    screenshots(page, "service-tokens")


def test_an_edit_changes_only_what_was_edited(page, console):
    limits = {"max_boxes": 3, "max_memory": "1536M", "defaults": {"cpus": 2, "idle": "1h59m", "disk": "4G"}}
    body = {"name": "ci", "boxes": ["ci-*"], "expires": "1d", "network": {"mode": "off"}, **limits}
    console.http.post("/v1/tokens", json=body).raise_for_status()
    before = token_named(console, "ci")
    log_in(page, console, "service/tokens")
    button(page, "Edit ci").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_label("Most memory")).to_have_value("1536M")
    expect(dialog.get_by_label("Sleeps after")).to_have_value("1h59m")
    fill(dialog, {"Most boxes": "", "Most disk": "20G", "CPUs": "", "Sleeps after": "never"})
    dialog.get_by_label("Role").select_option("use")

    console.http.patch("/v1/tokens/ci", json={"max_memory": "3G"}).raise_for_status()
    expect(row(page, "ci")).to_contain_text("of 3 GiB")
    screenshots(page, "service-token-edit")
    submit(page, "Save")
    after = token_named(console, "ci")
    assert (after.role, after.max_boxes, after.max_disk, after.max_memory) == ("use", None, 20 << 30, 3 << 30)
    assert (after.defaults.cpus, after.defaults.idle, after.defaults.disk) == (None, "never", 4 << 30)
    assert (after.expires_at, after.boxes, after.network) == (before.expires_at, ["ci-*"], before.network)

    button(page, "Edit ci").click()
    fill(dialog, {"Expires after": "never", "Boxes": ""})
    dialog.get_by_label("Loosest network").select_option("")
    submit(page, "Save")
    after = token_named(console, "ci")
    assert (after.expires_at, after.boxes, after.network) == (None, None, None)


def test_a_new_network_limit_names_the_boxes_that_it_puts_out_of_reach(page, console):
    console.create("loose")
    console.api.create_token("bound", boxes=["loose"])
    log_in(page, console, "service/tokens")
    button(page, "Edit bound").click()
    page.get_by_text("Network limit", exact=True).click()
    page.get_by_label("Loosest network").select_option("off")
    submit(page, "Save")
    expect(page.locator("#notices")).to_contain_text("until their policies are tightened: loose.")


def test_a_token_edits_its_own_defaults_but_not_its_limits(page, console):
    log_in(page, console, "service/tokens", token=console.api.create_token("mine", max_boxes=9).token)
    button(page, "Edit mine").click()
    expect(page.get_by_label("Sleeps after")).to_be_visible()
    expect(page.get_by_label("Role")).to_have_count(0)
    submit(page, "Save", Memory="3G")
    mine = token_named(console, "mine")
    assert (mine.defaults.memory, mine.max_boxes) == (3 << 30, 9)


def test_a_tokens_text_is_replaced_and_its_keys_live_on(page, console):
    old = client(console, console.api.create_token("ada").token)
    old.add_keys(public_key("ada@laptop"))
    log_in(page, console, "service/tokens")
    button(page, "Replace ada").click()
    expect(page.get_by_role("dialog")).not_to_contain_text("You are logged in with")
    button(page, "Replace").click()
    assert [key.comment for key in keys_of(client(console, take_text(page)))] == ["ada@laptop"]
    with pytest.raises(errors.Unauthorized):
        old.keys()


@pytest.mark.parametrize("is_slow", [False, True], ids=["quick", "slow"])
def test_replacing_ones_own_token_logs_in_again(page, console, is_slow):
    log_in(page, console, "service/tokens", token=console.api.create_token("ada").token)
    held = []
    if is_slow:
        page.route("**/v1/console/login", lambda route: held.append(route))
    button(page, "Replace ada").click()
    expect(page.get_by_role("dialog")).to_contain_text("You are logged in with this token.")
    button(page, "Replace").click()
    if is_slow:
        expect(page.get_by_role("heading", name="Log in")).to_be_visible()
        held.pop().continue_()
    client(console, take_text(page)).create_token("afterwards")
    expect(row(page, "afterwards")).to_contain_text("made by ada")


def test_a_token_made_after_cancel_still_shows_its_text(page, console):
    log_in(page, console, "service/tokens")
    held = []
    page.route(
        "**/v1/tokens", lambda route: held.append(route) if route.request.post_data else route.continue_()
    )
    button(page, "New token").click()
    fill(page.get_by_role("dialog"), {"Name": "late"})
    button(page, "Create").click()
    button(page, "Cancel").click()
    expect(page.locator("#notices")).to_contain_text("cannot be stopped")
    held.pop().continue_()
    assert [token.name for token in client(console, take_text(page)).tokens()] == ["late"]


def test_a_grant_shows_no_text(page, console):
    console.create("lead")
    log_in(page, console, "service/tokens")
    button(page, "New token").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_text("Grant", exact=True).click()
    fill(dialog, {"Name": "crew", "Boxes": "crew-*", "Grant it to the box": "lead"})
    submit(page, "Create")
    expect(row(page, "crew")).to_contain_text("granted to lead")
    expect(row(page, "crew").get_by_role("button")).to_have_text(["Edit", "Revoke"])
    expect(dialog).to_be_hidden()


def test_revoking_says_what_goes_with_it(page, console):
    ada = client(console, console.api.create_token("ada").token)
    agent = client(console, ada.create_token("agent").token)
    agent.create_token("worker")
    agent.add_keys(public_key(MARKUP))
    client(console, console.api.create_token("bob").token).add_keys(public_key("bob@desk"))
    log_in(page, console, "service/tokens")
    button(page, "Revoke ada").click()
    going = page.get_by_role("dialog").get_by_role("listitem")
    expect(going).to_have_text(["the token agent", "the token worker", f"the key {MARKUP}"])
    screenshots(page, "service-token-revoke")
    submit(page, "Revoke")
    expect(page.get_by_role("rowheader")).to_have_text(["adminyours", "bob"])
    assert [key.comment for key in keys_of(console.api)] == ["bob@desk"]


def test_a_narrow_token_sees_its_own_and_can_give_no_more_than_it_has(page, console):
    console.api.create_token("other")
    log_in(page, console, "service/tokens", token=console.api.create_token("mine", role="use").token)
    expect(page.get_by_role("rowheader")).to_have_text(["mineyours"])
    button(page, "New token").click()
    expect(page.get_by_label("Role").get_by_role("option")).to_contain_text(["read:", "use:"])
    expect(page.get_by_label("Role").get_by_role("option")).to_have_count(2)
    button(page, "Cancel").click()
    button(page, "Revoke mine").click()
    expect(page.get_by_role("dialog")).to_contain_text("This ends your own log-in")
    submit(page, "Revoke")
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()


def test_a_long_list_is_searched_and_a_refresh_keeps_the_search(page, console):
    for number in range(110):
        console.api.create_token(f"many-{number}")
    log_in(page, console, "service/tokens")
    names = page.get_by_role("rowheader")
    expect(names).to_have_count(100)
    button(page, "Show more").click()
    expect(names).to_have_count(111)
    search = page.get_by_role("searchbox")
    search.fill("MANY-77")
    expect(names).to_have_text(["many-77"])
    console.api.create_token("many-777")
    expect(names).to_have_text(["many-77", "many-777"])
    expect(search).to_be_focused()


def test_a_colleagues_key_is_added_to_their_token_and_removed(page, console):
    console.api.create_token(LONG, boxes=["ada-*"], role="use")
    log_in(page, console, "service/keys")
    expect(page.get_by_role("main")).to_contain_text("There are no keys yet.")
    button(page, "Add keys").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("combobox", name="Token", exact=True).select_option(LONG)
    dialog.get_by_label("Public keys").fill(public_key(f"{LONG}@laptop"))
    screenshots(page, "service-key-add")
    submit(page, "Add")
    (key,) = keys_of(console.api)
    assert (key.made_by, key.role, key.boxes) == (LONG, "use", ["ada-*"])
    expect(row(page, key.fingerprint).get_by_role("cell")).to_have_text(
        [LONG, "use", "ada-*", "never", "never", "Remove"]
    )

    button(page, "Add keys").click()
    content = (public_key(MARKUP) + public_key("second")).encode()
    dialog.get_by_label("Or a file").set_input_files(
        {"name": "k", "mimeType": "text/plain", "buffer": content}
    )
    dialog.get_by_label("Role").select_option("read")
    submit(page, "Add", **{"Expires after": "8h"})
    expect(page.get_by_role("row").filter(has_text=MARKUP)).to_contain_text("readallin 7 h")
    expect(button(page, f"Remove {key.comment}")).to_be_in_viewport(ratio=1)
    screenshots(page, "service-keys")

    button(page, f"Remove {key.comment}").click()
    submit(page, "Remove")
    expect(row(page, key.fingerprint)).to_be_hidden()
    assert {each.comment for each in keys_of(console.api)} == {MARKUP, "second"}


def test_what_is_no_public_key_is_refused_and_a_private_one_is_never_sent(page, console):
    log_in(page, console, "service/keys")
    sent = []
    page.on("request", lambda request: request.post_data and sent.append(request.post_data))
    button(page, "Add keys").click()
    dialog = page.get_by_role("dialog")
    private = asyncssh.generate_private_key("ssh-ed25519").export_private_key().decode()
    for text, said in (("", "Paste a public key"), (private, "was not sent"), ("rubbish", "Line 1")):
        dialog.get_by_label("Public keys").fill(text)
        button(dialog, "Add").click()
        expect(dialog.get_by_role("alert")).to_contain_text(said)
        expect(dialog.get_by_label("Public keys")).to_have_value(text)
    assert sent == ['{"keys":"rubbish"}']
