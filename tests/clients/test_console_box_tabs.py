"""What the tabs of a box's page change: its settings, network, secrets, services and timed wakes."""

import contextlib
import itertools
import re

import pytest
from playwright.sync_api import expect

from box_client.types import BoxSettings, DefineService, NetworkPolicy
from tests.fake.host import FakeHost
from tests.support.console import MARKUP, button, log_in, row, screenshots, submit
from tests.support.fleet import Fleet
from tests.support.postgres import Postgres
from tests.support.relay import BUSYBOX, GATEWAY
from tests.support.waiting import until

_numbers = itertools.count(1)


@pytest.fixture
def name(console):
    """As long as a name can be."""
    yield console.create(f"box{next(_numbers)}".ljust(63, "w"), network=NetworkPolicy(mode="off")).name
    for box in console.api.boxes():
        console.api.delete(box.name, purge=True)


def refused(page, verb, reason, **fields):
    """The dialog stays, says why, and keeps what was typed."""
    dialog = page.get_by_role("dialog")
    for label, value in fields.items():
        dialog.get_by_label(label).fill(value)
    button(dialog, verb).click()
    expect(dialog.get_by_role("alert")).to_contain_text(reason)
    for label, value in fields.items():
        expect(dialog.get_by_label(label)).to_have_value(value)


def saved(page, **fields):
    with page.expect_request(lambda request: request.method == "PATCH") as sent:
        submit(page, "Save", **fields)
    return sent.value.post_data_json


def test_settings_send_only_what_was_changed(page, console, name):
    log_in(page, console, f"boxes/{name}/settings")
    settings = page.get_by_role("region", name="Settings")
    button(page, "Change Size").click()
    refused(page, "Save", "not a size", Memory="lots")
    console.api.change(name, BoxSettings(cpus=2))
    expect(settings.locator('[data-key="CPUs"] dd')).to_have_text("2")
    expect(page.get_by_role("dialog").get_by_label("Memory")).to_have_value("lots")
    assert saved(page, Memory="768M") == {"memory": "768M"}
    expect(page.locator(".summary")).to_contain_text("wait for a restart")

    button(page, "Change Sleep and expiry").click()
    page.get_by_label("Wake for its own").uncheck()
    screenshots(page, "box-settings-dialog")
    assert saved(page, Expires="3d") == {"auto_wake": False, "expires": "3d"}
    expect(settings.locator('[data-key="Expires"]')).to_contain_text(re.compile("in [23] d"))
    button(page, "Change URL").click()
    page.get_by_label("Public").check()
    assert saved(page, Port=3000) == {"http_port": 3000, "public": True}
    button(page, "Change Hooks").click()
    assert saved(page, Before="true\ntrue", After="date") == {
        "before_sleep": "true\ntrue",
        "after_wake": "date",
    }
    expect(settings).to_contain_text("date")
    button(page, "Change Hooks").click()
    assert saved(page, After="") == {"after_wake": ""}
    box = console.api.info(name)
    assert (box.memory, box.cpus, box.public, box.after_wake) == (768 << 20, 2, True, None)


def test_labels_and_variables(page, console, name):
    log_in(page, console, f"boxes/{name}/settings")
    for label in ("team=red", "team=blue", "spare"):
        button(page, "Add a label").click()
        submit(page, "Add", Label=label)
    button(page, "Add a variable").click()
    refused(page, "Save", "A=B", Name="A=B", Value=f" {MARKUP}\nsecond")
    submit(page, "Save", Name="GREETING")
    expect(row(page, "GREETING")).to_contain_text(MARKUP)
    assert console.api.info(name).env == {"GREETING": f" {MARKUP}\nsecond"}
    screenshots(page, "box-settings")
    button(page, "Remove the label spare").click()
    expect(page.get_by_role("list", name="Labels").locator("code")).to_have_text(["team=blue"])
    button(page, "Change GREETING").click()
    assert saved(page, Value="") == {"env": {"GREETING": ""}}
    button(page, "Remove GREETING").click()
    submit(page, "Remove")
    assert console.api.info(name).env == {}


def test_hold_rename_and_archive(page, console, name):
    log_in(page, console, f"boxes/{name}/settings")
    button(page, "Hold").click()
    submit(page, "Hold", For="2h")
    expect(page.locator(".reasons")).to_contain_text("it is held until")
    button(page, "Rename").click()
    refused(page, "Rename", "not a valid name", name="no spaces")
    submit(page, "Rename", name="shorter")
    expect(page.locator(".summary h1")).to_have_text("shorter")
    button(page, "Archive").click()
    submit(page, "Archive")
    expect(page.locator("#state")).to_contain_text("archived")
    expect(button(page, "Move")).to_be_hidden()


@pytest.mark.heavy(seconds=15)
def test_a_box_of_a_fleet_is_moved_without_waiting_for_the_pages_own_terminal(page, tmp_path, s3):
    with (
        contextlib.closing(Postgres()) as postgres,
        contextlib.closing(Fleet(tmp_path, FakeHost, postgres.start(), s3, BOX_FLEET_LEASE="30s")) as fleet,
    ):
        a, _ = fleet.start("a", "b")
        a.create("roving", host="a")
        log_in(page, a, "boxes/roving")
        button(page, "Open a terminal").click()
        expect(page.locator(".xterm-rows")).to_contain_text("$")
        page.get_by_role("link", name="Settings").click()
        button(page, "Move").click()
        expect(page.get_by_role("dialog").locator("option")).to_have_text(["Wherever there is room", "b"])
        submit(page, "Move")
        expect(page.locator('[data-key="Host"] dd')).to_have_text("b")
        assert a.api.info("roving").host == "b"


def test_network_rules_are_added_and_removed(page, console, name):
    def policy():
        found = console.api.info(name).network
        return found.mode, found.allow, found.deny

    log_in(page, console, f"boxes/{name}/network")
    button(page, "Add rules").click()
    refused(page, "Add", "bad!", Rules="fine.test bad!")
    submit(page, "Add", Rules="*.example.test:443, fine.test")
    button(page, "Add rules").click()
    page.get_by_label("Effect").select_option("deny")
    submit(page, "Add", Rules="ads.example.test")
    # The service itself refuses the name, so no name server is asked.
    console.run(name, [BUSYBOX, "nslookup", "unlisted.test", GATEWAY])
    expect(button(page, "Allow unlisted.test")).to_be_visible()
    screenshots(page, "box-network")
    button(page, "Allow unlisted.test").click()
    expect(row(page, "allow unlisted.test")).to_be_visible()
    button(page, "Remove fine.test").click()
    submit(page, "Remove")
    assert policy() == ("list", ["*.example.test:443", "unlisted.test"], ["ads.example.test"])
    button(page, "Change the mode").click()
    page.get_by_role("dialog").get_by_label("Mode").select_option("off")
    submit(page, "Save")
    expect(page.get_by_role("region", name="Network")).to_contain_text("It has no rules")
    assert policy() == ("off", [], [])


def test_a_secret_is_set_replaced_and_removed_and_its_value_is_not_kept(page, console, name):
    log_in(page, console, f"boxes/{name}/secrets")
    button(page, "Add a secret").click()
    refused(page, "Save", "bad!", Variable="API_KEY", Value="hush-hush", Hosts="bad!")
    screenshots(page, "box-secret-dialog")
    page.get_by_label("Header", exact=True).fill("x-api-key")
    submit(page, "Save", Hosts="api.site.test site.test")
    expect(row(page, "API_KEY")).to_contain_text("x-api-key")
    screenshots(page, "box-secrets")
    assert "hush" not in page.content() + page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    button(page, "Replace API_KEY").click()
    expect(page.get_by_label("Value")).to_have_value("")
    page.get_by_label("Put it in the URL").check()
    submit(page, "Save", Value="another")
    (secret,) = console.api.secrets(name)
    assert (secret.in_url, len(secret.hosts)) == (True, 2)
    button(page, "Remove API_KEY").click()
    submit(page, "Remove")
    assert console.api.secrets(name) == []


def test_a_box_is_given_a_shared_secret(page, console, name):
    console.http.put(
        "/v1/secrets/TEAM_KEY", json={"value": "hush", "hosts": ["site.test"]}
    ).raise_for_status()
    log_in(page, console, f"boxes/{name}/secrets")
    button(page, "Use a shared secret").click()
    expect(page.get_by_role("dialog").locator("option")).to_contain_text("site.test")
    submit(page, "Save", Variable="KEY")
    expect(row(page, "KEY")).to_contain_text(re.compile("shared: TEAM_KEY", re.IGNORECASE))
    expect(button(page, "Replace KEY")).to_be_hidden()
    assert [each.name for each in console.api.secrets(name)] == ["KEY"]


def test_a_service_is_defined_controlled_and_its_log_followed(page, console, name):
    script = 'printf "$WORD\\033[1m\\n"; until rm /tmp/go 2>&-; do sleep 0.1; done; echo later; sleep 999'
    log_in(page, console, f"boxes/{name}/services")
    button(page, "Add a service").click()
    refused(page, "Save", "Write NAME=VALUE", Name="web", Command=script, Variables="nonsense")
    screenshots(page, "box-service-dialog")
    submit(page, "Save", Variables=f"WORD={MARKUP}")
    expect(row(page, "web").locator(".badge")).to_have_text("running")
    screenshots(page, "box-services")
    button(page, "Logs web").click()
    log = page.get_by_role("region", name="Log")
    expect(log).to_have_text(f"{MARKUP}\\x1b[1m")
    console.sh(name, "touch /tmp/go")
    expect(log).to_contain_text("later")
    screenshots(page, "box-log")
    with page.expect_event("requestfailed", lambda request: "/logs" in request.url):
        submit(page, "Close")

    pid = console.api.service(name, "web").pid
    button(page, "Restart web").click()
    until(lambda: console.api.service(name, "web").pid not in (pid, None), "it has restarted")
    button(page, "Stop web").click()
    expect(row(page, "web").locator(".badge")).to_have_text("stopped")
    button(page, "Start web").click()
    expect(row(page, "web").locator(".badge")).to_have_text("running")
    button(page, "Remove web").click()
    submit(page, "Remove")
    assert console.api.services(name) == []


def test_changing_a_service_keeps_what_was_left_alone(page, console, name):
    defined = DefineService(command=["sh", "-c", "sleep 999"], env={"TEXT": "two\nlines"}, cwd="/tmp")
    console.api.define_service(name, "db", defined)
    log_in(page, console, f"boxes/{name}/services")
    button(page, "Change db").click()
    expect(page.get_by_label("Command")).to_have_value("sh -c 'sleep 999'")
    submit(page, "Save", Port=8000)
    found = console.api.service(name, "db")
    assert (found.command, found.env, found.cwd, found.http_port) == (
        defined.command,
        defined.env,
        "/tmp",
        8000,
    )


def test_a_timed_wake_is_added_shows_its_failure_and_is_cancelled(page, new_console):
    host = new_console().start()
    host.create("timed")
    log_in(page, host, "boxes/timed/wakes")
    button(page, "Add a wake").click()
    refused(page, "Add", "whenever", When="whenever", Command="exit 7")
    submit(page, "Add", When="*/5 * * * *", zone="Europe/Paris")
    (wake,) = host.api.wakes("timed")
    expect(row(page, wake.id)).to_contain_text("*/5 * * * * Europe/Paris")
    host.clock.advance_until(lambda: host.api.wakes("timed")[0].last_error, "it has failed", 60)
    expect(row(page, wake.id)).to_contain_text(re.compile("failed.*7"))
    screenshots(page, "box-wakes")
    button(page, f"Cancel {wake.id}").click()
    submit(page, "Remove")
    assert host.api.wakes("timed") == []
