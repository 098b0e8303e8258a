"""The console's terminal, through what can happen to its connection and to its box."""

import itertools
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from box_client import errors
from box_client.types import BoxSettings, StartSession
from tests.support.console import SCREENS, button, log_in, screenshots, submit
from tests.support.waiting import until

# Keeps the page's sockets, for a test to break.
WATCH_SOCKETS = """
window.sockets = [];
window.WebSocket = class extends WebSocket {
    constructor(...given) { super(...given); sockets.push(this); }
};"""
# Gives what is shown of each attachment, whose bytes arrive `step` at a time.
REPLAY = """async ([attachments, step]) => {
    const replay = new (await import("/console/box/replay.js")).Replay();
    return attachments.map((text) => {
        replay.expect();
        let shown = "";
        for (let at = 0; at < text.length; at += step) {
            const { fresh, hasGap } = replay.take(new TextEncoder().encode(text.slice(at, at + step)));
            shown += (hasGap ? "!" : "") + new TextDecoder().decode(fresh);
        }
        return shown;
    });
}"""

_numbers = itertools.count(1)


@pytest.fixture
def name(console):
    yield (name := console.create(f"shell-{next(_numbers)}").name)
    console.api.delete(name, purge=True)


def screen(page):
    return page.locator(".xterm-rows")


def state(page):
    return page.locator(".shell-state")


def open_terminal(page, host, name):
    page.add_init_script(WATCH_SOCKETS)
    log_in(page, host, f"boxes/{name}")
    button(page, "Open a terminal").click()
    expect_prompt(page)


def expect_prompt(page):
    expect(state(page)).to_have_attribute("data-state", "open")
    expect(screen(page)).to_have_text(re.compile(r"\$\s*$"))


def type_line(page, line, expected=None):
    page.locator(".xterm").click(position={"x": 20, "y": 20})
    page.keyboard.type(f"{line}\n")
    if expected:
        expect(screen(page)).to_contain_text(expected)


def runs(host, name, command):
    return command.split() in [each.command for each in host.api.processes(name)]


def start_job(page, host, name):
    type_line(page, "kept=$((6 * 7)); echo before-$kept; sleep 999", "before-42")
    until(lambda: runs(host, name, "sleep 999"), "the command runs")


def assert_is_the_same_shell(page, host, name):
    expect(state(page)).to_have_attribute("data-state", "open")
    assert runs(host, name, "sleep 999")
    page.locator(".xterm").click()
    page.keyboard.press("Control+c")
    expect_prompt(page)
    type_line(page, "echo after-$kept", "after-42")
    assert screen(page).inner_text().count("before-42") == 1
    assert len(host.api.sessions(name)) == 1


def drop(page):
    with page.expect_websocket():
        page.evaluate("sockets.at(-1).close()")


def wait_for_polls(page, name):
    for _ in range(2):
        with page.expect_response(lambda answer: urlsplit(answer.url).path == f"/v1/boxes/{name}/events"):
            pass


def restart(host):
    host.stop()
    host.env["BOX_LISTEN"] = host.env["BOX_LISTEN"].replace(":0", f":{urlsplit(host.url).port}")
    host.start()


def test_it_reconnects_after_a_drop_and_shows_what_was_missed_once(page, console, name):
    open_terminal(page, console, name)
    type_line(page, "(until rm /tmp/go 2>&-; do sleep 0.1; done; echo missed-$((1 + 1)); touch /tmp/said) &")
    start_job(page, console, name)
    page.route("**/v1/**", lambda route: route.abort())
    page.evaluate("sockets.at(-1).close()")
    expect(state(page)).to_contain_text("The shell carries on")
    screenshots(page, "terminal-lost")
    console.sh(name, "touch /tmp/go; until rm /tmp/said 2>&-; do sleep 0.1; done")
    page.unroute("**/v1/**")
    expect(screen(page)).to_contain_text("missed-2")
    drop(page)
    assert_is_the_same_shell(page, console, name)
    assert screen(page).inner_text().count("missed-2") == 1


def test_only_what_is_new_of_a_replay_is_shown(page, console):
    log_in(page, console)
    for step in (1, 3, 1000):
        attachments = ["$ aab aab", "$ aab aab", "$ aab aab aac", "ab aac, more", "XYZ"]
        assert page.evaluate(REPLAY, [attachments, step]) == ["$ aab aab", "", " aac", ", more", "!XYZ"]
    long = "y\n" * 300_000 + "$ "
    assert page.evaluate(REPLAY, [[long, long[-250_000:] + "ls"], 4096]) == [long, "ls"]


def test_a_reload_finds_the_shell_and_answers_no_old_question(page, console, name):
    open_terminal(page, console, name)
    type_line(page, r"printf '\033[6n'; read -rsd R; echo asked-$?", "asked-0")
    start_job(page, console, name)
    sent = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda frame: sent.append(frame)))
    page.reload()
    expect(screen(page)).to_contain_text("before-42")
    assert_is_the_same_shell(page, console, name)
    assert next(frame for frame in sent if isinstance(frame, bytes)) == b"\x03"


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_it_reconnects_after_a_restart_of_the_service(page, new_console, how):
    host = new_console().start()
    name = host.create("lasting").name
    open_terminal(page, host, name)
    start_job(page, host, name)
    getattr(host, how)()
    expect(state(page)).to_contain_text("The shell carries on")
    host.start()
    assert_is_the_same_shell(page, host, name)


def test_a_box_sleeps_under_it_and_only_a_key_wakes_it(page, new_console):
    host = new_console().start()
    name = host.create("sleepy", idle="1m").name
    open_terminal(page, host, name)
    type_line(page, "kept=42; echo set-$kept", "set-42")
    host.pass_time_until_state(name, "asleep")
    for lose in (lambda: page.evaluate("sockets.at(-1).close()"), page.reload):
        lose()
        expect(state(page)).to_contain_text("The box is asleep")
        wait_for_polls(page, name)
        assert host.state(name) == "asleep"
    type_line(page, "echo still-$kept", "still-42")


def test_new_shell_asks_before_it_ends_a_command(page, console, name):
    def shells():
        return [each.id for each in console.api.sessions(name) if each.exit_code is None]

    def renew(answer=None):
        with page.expect_websocket():
            button(page, "New shell").click()
            if answer:
                page.get_by_label("What becomes of it").select_option(answer)
                submit(page, "New shell")
        expect_prompt(page)

    open_terminal(page, console, name)
    (first,) = shells()
    renew()
    (second,) = shells()
    assert second != first

    start_job(page, console, name)
    button(page, "New shell").click()
    expect(page.get_by_role("dialog")).to_contain_text("sleep 999")
    screenshots(page, "terminal-new-shell")
    submit(page, "Cancel")
    assert shells() == [second] and runs(console, name, "sleep 999")

    renew("keep")
    assert len(shells()) == 2 and runs(console, name, "sleep 999")
    button(page, "Other shells").click()
    submit(page, "Join")
    expect(screen(page)).to_contain_text("before-42")
    renew("end")
    until(lambda: not runs(console, name, "sleep 999"), "the command has ended")
    assert second not in shells()


def test_it_asks_too_if_the_box_cannot_say_what_is_running(page, console, name):
    open_terminal(page, console, name)
    page.route("**/processes", lambda route: route.fulfill(status=400, json={"error": "invalid"}))
    button(page, "New shell").click()
    expect(page.get_by_role("dialog")).to_contain_text("cannot say")


def test_a_phone_has_buttons_for_the_keys_that_it_lacks(page, console, name):
    page.set_viewport_size(SCREENS["narrow"])
    open_terminal(page, console, name)
    start_job(page, console, name)
    button(page, "Ctrl+C").click()
    expect_prompt(page)
    assert not runs(console, name, "sleep 999")
    button(page, "↑").click()
    page.keyboard.press("Enter")
    until(lambda: runs(console, name, "sleep 999"), "it runs again")


def test_it_follows_a_box_that_is_renamed(page, console, name):
    open_terminal(page, console, name)
    start_job(page, console, name)
    console.api.rename(name, "renamed")
    page.get_by_role("link", name="Open renamed").click()
    assert_is_the_same_shell(page, console, "renamed")
    console.api.rename("renamed", name)


def test_it_says_what_ended_the_shell(page, console, name):
    def renew():
        button(page, "New shell").click()
        expect_prompt(page)

    console.api.checkpoint(name)
    open_terminal(page, console, name)
    undo = console.api.restore(name, "v1").undo
    expect(state(page)).to_contain_text(re.compile(f"restored to v1 by token admin.*{undo}. Press New shell"))
    screenshots(page, "terminal-restored")
    renew()
    console.api.restart(name)
    expect(state(page)).to_contain_text("The box was restarted")
    renew()
    type_line(page, "exit 3")
    expect(state(page)).to_contain_text("The shell ended with status 3")
    renew()
    console.api.stop(name)
    expect(state(page)).to_contain_text("The box was stopped")
    page.reload()
    expect(state(page)).to_contain_text("The box was stopped")
    type_line(page, "")
    wait_for_polls(page, name)
    assert console.state(name) == "stopped"


def test_logging_out_closes_the_socket_and_spares_the_command(page, console, name):
    open_terminal(page, console, name)
    start_job(page, console, name)
    button(page, "Log out").click()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    until(lambda: console.api.sessions(name)[0].clients == 0, "nobody is attached")
    assert page.evaluate("sockets.map((socket) => socket.readyState >= WebSocket.CLOSING)") == [True]
    assert runs(console, name, "sleep 999")
    log_in(page, console, f"boxes/{name}")
    expect(button(page, "Open a terminal")).to_be_visible()


def test_a_shell_that_is_left_ends_unless_it_is_running_something(page, console, name):
    def left(line):
        started = console.api.start_session(name, StartSession(tty=True, idle_linger=2)).id
        console.http.put(f"/v1/boxes/{name}/sessions/{started}/input", content=line).raise_for_status()
        return started

    def running():
        return {each.id for each in console.api.sessions(name) if each.exit_code is None}

    with page.expect_request(lambda request: request.url.endswith("/sessions")) as asked:
        open_terminal(page, console, name)
    assert asked.value.post_data_json["idle_linger"] == "1h"
    busy = {left(line) for line in ("sleep 999\n", "sleep 999 &\n", "exec sleep 999\n")}
    with console.api.attach(name, attached := left("")):
        for _ in range(2):
            idle = left("true\n")
            until(lambda idle=idle: idle not in running(), "the idle shell has ended")
        assert running() >= {*busy, attached}
    with pytest.raises(errors.Invalid, match="login shell"):
        console.api.start_session(name, StartSession(command="true", idle_linger=1))


@pytest.mark.heavy(seconds=60)
def test_it_lasts_on_a_real_vm(page, new_host):
    host = new_host().start()
    name = host.create("real").name
    host.api.checkpoint(name)
    open_terminal(page, host, name)
    start_job(page, host, name)
    drop(page)
    restart(host)
    until(lambda: page.evaluate("sockets.length") > 2, "it has connected again")
    button(page, "New shell").click()
    expect(page.get_by_role("dialog")).to_contain_text("sleep 999")
    submit(page, "Cancel")
    assert_is_the_same_shell(page, host, name)

    left = host.api.start_session(name, StartSession(tty=True, idle_linger=2)).id
    until(lambda: any(each.id == left and each.exit_code for each in host.api.sessions(name)), "it has ended")
    host.api.change(name, BoxSettings(idle="2s"))
    host.wait_for_state(name, "asleep")
    page.reload()
    expect(state(page)).to_contain_text("The box is asleep")
    type_line(page, "echo woken-$kept", "woken-42")
    host.api.restore(name, "v1")
    expect(state(page)).to_contain_text("restored to v1")
