"""Calls into a sandbox that are malformed, break off, or come by another way than the usual one."""

import gzip
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from box_guest.watches import MAX_WATCHES
from tests.support.e2b_wire import Api, frame, messages, send
from tests.support.waiting import throughout, until

START = "/process.Process/Start"
FORM = {"Content-Type": "multipart/form-data; boundary=x"}
PART = b'--x\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n%s\r\n'


@pytest.fixture
def sandbox(host):
    made = Api(host).create()
    yield made
    host.api.delete(made.name, purge=True)


def test_a_malformed_stream_gets_an_error_in_its_last_frame(sandbox):
    good = frame({"process": {"cmd": "touch", "args": ["ran"]}})
    wrong = {
        b"": "holds no message",
        good[:-1]: "in the middle",
        good + good: "only one message",
        b"\1" + good[1:]: "compressed",
        struct.pack("!BI", 0, 1 << 30): "at most 16 MiB",
        frame({"process": {"cmd": 3}}): "$.process.cmd",
        frame({"process": {"cmd": ""}}): "empty",
        frame({"process": {"cmd": "true", "args": ["\0"]}}): "NUL",
    }
    for body, cause in wrong.items():
        answer = sandbox.call("POST", START, content=body)
        [last] = messages(answer.content)
        assert (answer.status_code, last["error"]["code"]) == (200, "invalid_argument")
        assert cause in last["error"]["message"]
    for header in ({"Connect-Timeout-Ms": "soon"}, {"Authorization": "Basic /w=="}):
        [last] = messages(sandbox.call("POST", START, header, content=good).content)
        assert last["error"]["code"] == "invalid_argument"
    assert sandbox.sh("ls") == ""
    assert sandbox.call("POST", "/process.Process/Unknown").status_code == 501


def test_a_pause_ends_the_streams_and_not_the_commands(host, sandbox):
    start = frame({"process": {"cmd": "sleep", "args": ["600"]}})
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(sandbox.call, "POST", START, content=start)
        [session] = until(lambda: host.api.sessions(sandbox.name), "it has started")
        sandbox.post("pause")
        first, last = messages(waiting.result().content)
    assert first["event"]["start"]["pid"] == session.pid
    assert last["error"]["code"] == "unavailable" and "was not found" in last["error"]["message"]
    assert host.state(sandbox.name) == "asleep"
    sandbox.post("connect")
    assert [each["pid"] for each in sandbox.call("POST", "/process.Process/List").json()["processes"]] == [
        session.pid
    ]


def test_a_pause_ends_an_upload_which_does_not_wake_the_box_again(host, sandbox):
    def parts():
        yield PART % (b"first", b"1") + PART % (b"second", b"2")
        until(lambda: sandbox.sh("ls") == "first", "the first has been written")
        sandbox.post("pause")
        yield PART % (b"third", b"3") + b"--x--\r\n"

    host.run(sandbox.name, "sleep 600", detach=True)
    assert "was not found" in sandbox.call("POST", "/files", FORM, content=parts()).json()["message"]
    host.wait_for_state(sandbox.name, "asleep")
    throughout(1, lambda: host.state(sandbox.name) == "asleep", "it stays asleep")


def test_streamed_watches_end_with_their_streams(host, sandbox):
    def watch(_):
        return sandbox.call("POST", "/filesystem.Filesystem/WatchDir", content=frame({"path": "/tmp"}))

    def create():
        return sandbox.call("POST", "/filesystem.Filesystem/CreateWatcher", json={"path": "/tmp"})

    for _ in range(MAX_WATCHES - 2):
        assert create().is_success
    with ThreadPoolExecutor() as pool:
        streams = pool.map(watch, range(2))
        until(
            lambda: len(list(host.api.events(sandbox.name, kinds="transfer"))) == MAX_WATCHES,
            "both have begun",
        )
        sandbox.sh("true")
        sandbox.post("pause")
        assert [next(messages(each.content)) for each in streams] == 2 * [{"start": {}}]
    sandbox.post("connect")
    assert [create().status_code for _ in range(3)] == [200, 200, 429]


def test_an_upload_that_is_cut_short_leaves_the_old_file(sandbox):
    sandbox.sh("echo old > file")
    zipped = {"Content-Encoding": "gzip"}
    for headers, body in (
        (FORM, PART % (b"file", b"new")),
        ({"Content-Type": "multipart/form-data"}, b"new"),
        (FORM, b"--x--\r\n"),
        (zipped, gzip.compress(b"new")[:-4]),
        (zipped, gzip.compress(b"new") * 2),
        (zipped, b"not gzip"),
        ({"Content-Encoding": "br"}, b"new"),
    ):
        assert sandbox.call("POST", "/files?path=file", headers, content=body).status_code == 400
    assert sandbox.call("POST", "/files", content=b"new").status_code == 400
    until(lambda: sandbox.sh("ls -A; cat file") == "file\nold", "only the old file is there")


def test_the_home_folder_is_not_removed_for_want_of_a_path(sandbox):
    sandbox.sh("touch file")
    for path in ("", ".", "./", "~", "/", "..", "a/.."):
        answer = sandbox.call("POST", "/filesystem.Filesystem/Remove", json={"path": path})
        assert answer.json()["code"] == "invalid_argument"
    assert sandbox.sh("ls") == "file"


def test_a_signed_url_writes_only_its_own_path(host, sandbox):
    body = PART % (b"/etc/one", b"1") + PART % (b"/etc/two", b"2") + b"--x--\r\n"
    as_root = FORM | {"Authorization": "Basic cm9vdDo="}
    answer = send(
        host, "POST", "/files", params=sandbox.signed("mine", "write"), headers=as_root, content=body
    )
    assert answer.status_code == 400
    assert sandbox.sh("ls; ls /etc | grep -x -e one -e two; true") == "mine"
    both = [("path", "mine"), ("signature", sandbox.signed("mine")["signature"]), ("path", "/etc/shadow")]
    assert send(host, "GET", "/files", params=both).status_code == 401


def test_a_download_is_nothing_that_a_browser_would_run(host, sandbox):
    sandbox.sh("touch page.html code.js plot.png drawing.svg")
    for name, kind in (
        ("page.html", "application/octet-stream"),
        ("code.js", "application/octet-stream"),
        ("plot.png", "image/png"),
        ("drawing.svg", "image/svg+xml"),
    ):
        headers = send(host, "GET", "/files", params=sandbox.signed(name)).headers
        assert (headers["content-type"], headers["content-security-policy"]) == (kind, "sandbox")
        assert (headers["x-content-type-options"], headers["access-control-allow-origin"]) == ("nosniff", "*")


def test_a_page_anywhere_can_use_a_signed_url(host, sandbox):
    sandbox.sh("echo text > file")
    asking = send(host, "OPTIONS", "/files", params=sandbox.signed("file", "write"))
    assert (asking.status_code, asking.headers["access-control-allow-origin"]) == (204, "*")
    assert send(host, "HEAD", "/files", params=sandbox.signed("file")).status_code == 200


def test_a_client_with_no_sandbox_url_calls_at_a_ports_own(sandbox):
    assert sandbox.visit(49983, "/health", X_Access_Token=sandbox.access).status_code == 200
    assert sandbox.visit(49983, "/health").status_code == 401
    sandbox.post("pause")
    assert "was not found" in sandbox.visit(49999, "/contexts", E2B_Traffic_Access_Token=sandbox.traffic).text
