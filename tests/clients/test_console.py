import itertools
import os
import re
import shlex
from urllib.parse import unquote, urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from box_client.types import BoxSettings, DefineService, NetworkPolicy
from tests.support.browser import other_site
from tests.support.console import MARKUP, button, log_in, row, submit, until_in
from tests.support.host import SMALL
from tests.support.waiting import until

KEY = "localStorage.getItem('box-console-key')"
# All that a page can try with the cookie of whoever visits it. Gives what it got to read, or to open.
TRESPASS = """async ([console, box, key]) => {
    const got = [];
    const body = JSON.stringify({command: "touch /dev/shm/intruded"});
    const exec = `${console}/v1/boxes/${box}/exec`;
    const post = {method: "POST", credentials: "include", body};
    await fetch(`${exec}?console_key=${key}`, {...post, mode: "no-cors"}).catch(() => {});
    await fetch(exec, {...post, headers: {"x-box-console": key}}).then(() => got.push("post"), () => {});
    await fetch(`${console}/v1/boxes`, {credentials: "include"}).then(() => got.push("list"), () => {});
    const query = `cmd=touch&cmd=/dev/shm/intruded&console_key=${key}`;
    const socket = new WebSocket(`${exec.replace("http", "ws")}?${query}`);
    socket.onopen = () => got.push("socket");
    await new Promise((resolve) => (socket.onclose = resolve));
    const frame = Object.assign(document.createElement("iframe"), {src: console});
    await new Promise((resolve) => (document.body.appendChild(frame).onload = resolve));
    return got;
}"""

_numbers = itertools.count(1)


@pytest.fixture
def mint(host):
    made = []

    def make(**limits):
        made.append(host.api.create_token(f"browser-{next(_numbers)}", **limits))
        return made[-1]

    yield make
    for name in {each.name for each in made} & {each.name for each in host.api.tokens()}:
        host.api.revoke_token(name)


@pytest.fixture
def spare_name(host):
    """For a box that the console makes."""
    yield (name := f"made-{next(_numbers)}")
    if name in [box.name for box in host.api.boxes()]:
        host.api.delete(name, purge=True)


def open_terminal(page, label="Open a terminal"):
    button(page, label).click()
    expect(page.locator(".xterm-rows")).to_have_text(re.compile(r"\$\s*$"))


def type_line(page, line, expected):
    page.locator(".xterm").click()
    page.keyboard.type(f"{line}\n")
    expect(page.locator(".xterm-rows")).to_contain_text(expected)


def test_log_in_create_a_box_type_in_its_terminal_checkpoint_and_restore(page, host, spare_name):
    page.goto(host.cli("console", "--print").stdout.strip())
    button(page, "New box").click()
    assert "code" not in page.url
    page.get_by_label("Name").fill("no spaces")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("no spaces")
    submit(page, "Create", Name=spare_name, Memory=SMALL["memory"], CPUs=SMALL["cpus"], Disk=SMALL["disk"])
    expect(page.locator("#state")).to_have_text("running")

    open_terminal(page)
    type_line(page, "echo first > note; echo wrote-$((6 * 7))", "wrote-42")
    page.set_viewport_size({"width": 900, "height": 700})
    rows = page.locator(".xterm-rows > div")
    until(lambda: rows.count() < 22, "the terminal has shrunk")
    type_line(page, "echo rows=$(tput lines).", f"rows={rows.count()}.")

    page.get_by_role("link", name="Checkpoints", exact=True).click()
    button(page, "Checkpoint").click()
    submit(page, "Checkpoint", Comment="it works")
    expect(row(page, "v1")).to_contain_text("it works")
    page.get_by_role("link", name="Terminal").click()
    type_line(page, "echo second > note; echo now-$(cat note)", "now-second")
    expect(page.locator(".xterm-rows")).to_contain_text("wrote-42")  # It is still the same shell.

    page.get_by_role("link", name="Checkpoints", exact=True).click()
    button(page, "Checkpoint").click()
    submit(page, "Checkpoint")
    button(page, "Restore v1").click()
    submit(page, "Restore")
    expect(page.locator("#notices")).to_contain_text("Restored v1")
    expect(row(page, "now").locator("td").nth(1)).to_have_text("v1")
    lanes = {key: row(page, key).locator("circle").get_attribute("cx") for key in ("now", "v1", "v2")}
    assert lanes["now"] == lanes["v1"] != lanes["v2"]

    page.get_by_role("link", name="Terminal").click()
    open_terminal(page, "New shell")
    type_line(page, "echo now-$(cat note)", "now-first")
    button(page, "Delete").click()
    submit(page, "Delete")
    expect(page.get_by_role("heading", name="Boxes")).to_be_visible()
    assert spare_name not in [box.name for box in host.api.boxes()]


@pytest.mark.heavy(seconds=25)
def test_it_shows_what_a_box_costs_and_looking_neither_keeps_it_awake_nor_wakes_it(page, host, box):
    log_in(page, host)
    listed = row(page, host.api.info(box).id)
    busy = host.run(box, "while :; do :; done", detach=True)
    expect(listed).to_contain_text(re.compile(r"running\D*([2-9]\d|100)% of 1 CPU[1-9]\d+ MiB of 512 MiB"))
    host.sh(box, f"kill {busy.pid}")

    page.goto(f"{host.url}/#/boxes/{box}/trail")
    host.api.change(box, BoxSettings(idle="2s"))
    expect(page.locator("#state")).to_contain_text(re.compile(r"asleep for \d+ (s|min)"))
    seen = host.http.get(f"/v1/boxes/{box}/events").json()["next"]
    for address, sign in {
        "": f"Wake {box}",
        f"boxes/{box}/terminal": "Open a terminal",
        f"boxes/{box}/checkpoints": "Diff auto-1",
    }.items():
        page.goto(f"{host.url}/#/{address}")
        expect(button(page, sign)).to_be_visible()
    page.goto(f"{host.url}/#/boxes/{box}/trail")
    expect(page.get_by_role("table", name="Events")).to_contain_text("why idle")
    page.get_by_role("link", name="Service", exact=True).click()
    expect(page.locator("main")).to_contain_text(host.api.status().bucket)
    assert host.http.get(f"/v1/boxes/{box}/events?after={seen}&kind=woke,started").json()["events"] == []
    assert host.state(box) == "asleep"


@pytest.mark.heavy(seconds=20)
def test_the_keyboard_alone_wakes_a_box_and_gets_into_and_out_of_its_terminal(page, host, box):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(50):
            if target.evaluate("element => element === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail("Tab does not get there")

    host.api.sleep(box)
    log_in(page, host)
    tab_to(button(page, f"Wake {box}"))
    page.keyboard.press("Enter")
    expect(button(page, f"Sleep {box}")).to_be_focused()  # Although its row has been redrawn.
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    tab_to(button(page, "Open a terminal"))
    page.keyboard.press("Enter")
    expect(page.locator(".xterm-rows")).to_contain_text("$")
    host.api.sleep(box)
    page.keyboard.type("echo woken-$((1 + 1))\n")
    expect(page.locator(".xterm-rows")).to_contain_text("woken-2")
    page.keyboard.press("Control+,")
    expect(button(page, "New shell")).to_be_focused()

    tab_to(button(page, "Stop"))
    page.keyboard.press("Enter")
    tab_to(button(page.get_by_role("dialog"), "Stop"))
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_contain_text("stopped")


@pytest.mark.heavy(seconds=15)
def test_it_forks_a_checkpoint(page, host, box, spare_name):
    host.sh(box, "echo early > note")
    host.cli("checkpoint", box)
    host.sh(box, "echo late > note")
    host.api.sleep(box)
    log_in(page, host, f"boxes/{box}/checkpoints")
    button(page, "Fork v1").click()
    submit(page, "Fork", Name=spare_name)
    expect(page.get_by_role("heading", name=spare_name, exact=True)).to_be_visible()
    assert host.sh(spare_name, "cat note") == "early"


@pytest.mark.heavy(seconds=25)
def test_a_diff_shows_paths_as_text_and_leaves_the_box_asleep(page, host, box):
    host.sh(box, "echo 1 > /workspace/kept; touch /workspace/gone")
    host.cli("checkpoint", box)
    host.sh(box, f"cd /workspace; echo 22 > kept; rm gone; touch {shlex.quote(MARKUP)}")
    host.api.sleep(box)
    log_in(page, host, f"boxes/{box}/checkpoints")
    button(page, "Diff v1").click()
    page.get_by_label("Under").fill("/workspace")
    button(page, "Compare").click()
    expect(page.get_by_role("list", name="Changes").get_by_role("listitem")).to_contain_text(
        [f"added/workspace/{MARKUP}", "removed/workspace/gone", "changed/workspace/kept"]
    )
    assert page.locator("dialog :is(img, b)").count() == 0
    assert host.state(box) == "asleep"


@pytest.mark.heavy(seconds=20)
def test_a_refused_connection_is_one_click_from_allowed_and_a_box_cannot_widen_the_rule(page, host, new_box):
    box = new_box(network=NetworkPolicy(mode="list"))
    look_up = "import socket, sys; s = socket.socket(type=socket.SOCK_DGRAM); s.settimeout(30)\n" + (
        "server = open('/etc/resolv.conf').read().split('nameserver')[1].split()[0]\n"
        "for name in sys.argv[1:]:\n"
        " labels = b''.join(bytes([len(each)]) + each.encode() for each in name.split('.'))\n"
        " s.sendto(b'id\\1\\0\\0\\1' + bytes(6) + labels + b'\\0\\0\\1\\0\\1', (server, 53)); s.recv(512)"
    )
    host.sh(box, ["python3", "-c", look_up, "*", "*.test", "mirrors", "10.0.0.1", "api.example.test"])
    assert len(host.http.get(f"/v1/boxes/{box}/events?kind=refused").json()["events"]) == 5
    with other_site() as site:
        private, fetch = f"127.0.0.1:{site.server_port}", f"curl -s http://10.0.2.2:{site.server_port}"
        assert "refused" in host.sh(box, fetch)
        log_in(page, host, f"boxes/{box}/trail")
        refused = page.get_by_role("table", name="Refused connections")
        expect(refused.locator("code")).to_have_text(["api.example.test", private])

        button(page, "Allow api.example.test").click()
        expect(row(page, "api.example.test")).to_contain_text("allowed now")
        button(page, f"Allow {private}").click()
        assert host.api.info(box).network.allow == ["api.example.test"]  # A private address is asked about.
        submit(page, "Allow")
        assert "another site" in host.sh(box, fetch)
    assert [each.allowed for each in host.api.refusals(box)] == [True, True]
    events = page.get_by_role("table", name="Events")
    expect(events).to_contain_text("token admin from the console")
    page.get_by_label("Show").select_option(label="Refusals")
    expect(events.locator(".badge")).to_have_text(["refused"] * 6)
    for kinds in page.locator("option").evaluate_all("all => all.slice(1).map((each) => each.value)"):
        assert host.http.get(f"/v1/boxes/{box}/events?kind={kinds}").status_code == 200, kinds


@pytest.mark.heavy(seconds=20)
def test_what_a_box_says_is_shown_as_text(page, host, box):
    said = f"{MARKUP}\u202e"
    host.sh(box, ["box", "checkpoint", "-m", said])
    host.run(box, ["sh", "-c", "sleep 600", said], detach=True)
    until(lambda: MARKUP in str(host.api.info(box).awake_because), "the box gives it as a reason")
    log_in(page, host)
    for address in ("", f"boxes/{box}/checkpoints", f"boxes/{box}/trail"):
        page.goto(f"{host.url}/#/{address}")
        expect(page.locator("main table").last).to_contain_text(f"{MARKUP}\\u202e")
        assert page.locator("main :is(img, b)").count() == 0
    expect(page.locator("tr", has_text="the guest's own word").filter(has_text=MARKUP).first).to_be_visible()

    page.get_by_role("link", name="Terminal").click()
    open_terminal(page)
    host.api.write_file(box, "said", [f"\x1b]0;a title\x07{MARKUP}\n".encode()])
    type_line(page, "cat said", MARKUP)
    assert page.locator("main :is(img, b)").count() == 0
    assert page.title() == f"{box} · Box"
    # Even a slip in the console's own code could not make markup of it.
    slip = "text => { try { document.body.innerHTML = text } catch (error) { return error.message } }"
    assert "TrustedHTML" in page.evaluate(slip, MARKUP)


@pytest.mark.heavy(seconds=25)
def test_neither_another_site_nor_a_page_from_a_box_can_use_the_login_even_with_its_key(page, host, box):
    server = DefineService(command=["python3", "-m", "http.server", "8000"], http_port=8000)
    host.api.define_service(box, "server", server)
    port = urlsplit(host.url).port
    console = f"http://localhost:{port}"  # The nearest that it can be to a box's URL.
    log_in(page, host, f"boxes/{box}", url=console)
    key = page.evaluate(KEY)
    with page.context.expect_page() as opened:
        button(page, "Open URL").click()
    visitor = opened.value
    expect(visitor.locator("h1")).to_contain_text("Directory listing")
    assert visitor.evaluate(f"[window.opener, {KEY}, document.cookie]") == [None, None, ""]

    with other_site() as site:
        neighbours = [f"http://{name}:{site.server_port}/v1/" for name in ("127.0.0.1", "localhost")]
        for url in (visitor.url, *neighbours):
            visitor.goto(url)
            assert visitor.evaluate(TRESPASS, [console, box, key]) == [], url
            until_in(visitor, lambda: visitor.frames[1].url, "the frame has an address")
            assert visitor.frames[1].url.startswith("chrome-error:")
    assert host.run(box, "test -e /dev/shm/intruded").exit_code == 1

    # As a server behind `box forward` would, the neighbour on another port has been sent the cookie.
    def status(**headers):
        headers = {"Host": f"localhost:{port}", "Cookie": site.cookies[0], **headers}
        return httpx.get(f"{host.url}/v1/boxes", headers=headers, trust_env=False).status_code

    own = {"X-Box-Console": key}
    assert status() == status(**{"X-Box-Console": "a guess"}) == status(**own, Cookie="a=1") == 401
    assert (
        status(**own, Origin=host.api.info(box).url)
        == status(**own, **{"Sec-Fetch-Site": "same-site"})
        == 403
    )
    assert status(**own) == status(**own, Cookie=f"box_console_{port}=planted; {site.cookies[0]}") == 200
    with page.expect_websocket() as terminal:
        open_terminal(page)
    visitor.goto(console)
    with terminal.value.expect_event("close"):  # Although it is in another tab.
        button(visitor, "Log out").click()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    assert status(**own) == 401


@pytest.mark.heavy(seconds=35)
def test_a_login_has_its_tokens_scope_and_ends_with_it(page, host, box, mint):
    def enter(token):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")

    page.goto(host.url)
    enter("box_wrong")
    expect(page.locator(".problem")).to_contain_text("wrong, revoked or expired")
    enter((user := mint(boxes=[box], role="use")).token)
    expect(page.locator("tbody th")).to_have_text([box])
    expect(button(page, "New box")).to_be_hidden()
    failure = "import('/console/base/api.js').then((api) => api.call(...call)).catch((error) => error)"
    for call in (["DELETE", f"/v1/boxes/{box}"], ["GET", "/v1/boxes/another"]):
        assert page.evaluate(f"async (call) => (await {failure}).status", call) == 403

    page.get_by_role("link", name=box).click()
    with page.expect_websocket() as opened:
        open_terminal(page)
    running = ["POST", f"/v1/boxes/{box}/exec", {"command": ["sleep", "600"]}]
    page.evaluate(f"(call) => {{ window.failure = {failure}; }}", running)
    until(lambda: host.run(box, "pgrep -fx 'sleep 600'").exit_code == 0, "a request is under way")
    with opened.value.expect_event("close"):
        host.api.revoke_token(user.name)
    assert "has ended" in page.evaluate("async () => (await window.failure).message")
    expect(page.locator(".problem")).to_contain_text("has ended")

    enter(mint(role="read", expires="20s").token)
    expect(page.get_by_role("table", name="Checkpoints")).to_be_visible()
    expect(page.locator("main button")).to_have_count(0)
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()


def test_box_console_opens_a_link_that_works_once_and_is_on_no_command_line(page, host, tmp_path):
    opener = tmp_path / "browser"
    opener.write_text(f'#!/bin/sh\necho "$1" > {shlex.quote(str(tmp_path))}/link\n')
    opener.chmod(0o755)
    said = host.cli("console", env={"BROWSER": str(opener)}).stdout
    opened, link = (tmp_path / "link").read_text().strip(), said.split()[-1]
    assert "Opened" in said and "code=" not in opened
    assert os.stat(unquote(opened.removeprefix("file://"))).st_mode & 0o077 == 0
    code = {"code": link.partition("#code=")[2]}

    def status(body, **headers):
        return httpx.post(
            f"{host.url}/v1/console/login", json=body, headers=headers, trust_env=False
        ).status_code

    assert status(code, Origin="http://elsewhere.test") == 403
    assert status({}) == status({**code, "token": host.token}) == 400
    page.goto(opened)
    button(page, "Log out").click()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    page.goto(link)
    expect(page.locator(".problem")).to_contain_text("has been used")
    no_display = host.cli("console", env=dict.fromkeys(("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"), ""))
    assert no_display.stdout.startswith(f"{host.url}/#code=") and "no browser" in no_display.stderr


@pytest.mark.heavy(seconds=25)
def test_it_shows_the_backlog_and_keeps_its_login_and_theme_through_a_restart(page, new_host, s3, proxy):
    host = new_host(**{**s3.new_bucket(), "AWS_ENDPOINT_URL": proxy.url}).start()
    proxy.refuse = lambda request: (403, "AccessDenied")
    host.create("patient")
    host.api.checkpoint("patient")
    log_in(page, host, "service")
    expect(page.get_by_role("banner")).to_contain_text("1 checkpoint to upload")
    expect(row(page, "patient")).to_contain_text("v1")
    expect(page.locator(".problem")).to_contain_text("AccessDenied")
    button(page, "Theme").click()

    host.kill()
    expect(page.get_by_role("alert")).to_have_text("The service cannot be reached.")
    host.env["BOX_LISTEN"] = urlsplit(host.url).netloc
    host.start()
    expect(page.get_by_role("alert")).to_be_hidden()
    page.reload()
    expect(row(page, "patient")).to_be_visible()
    expect(page.locator("html")).to_have_css("background-color", "rgb(15, 18, 23)")
