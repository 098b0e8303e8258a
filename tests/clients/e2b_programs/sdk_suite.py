"""Every public method of a sandbox and its parts. `tests/clients/test_e2b.py` runs this on each version."""

import io
import os
from datetime import UTC, datetime, timedelta

import e2b
import pytest
from driving import IS_ASYNC, IS_CURRENT, Sandbox, fetch, joined, pieces, stream_input, uncalled, until, visit

HOUR = 3600
only_current = pytest.mark.skipif(not IS_CURRENT, reason="version 2.31 lacks it")
# Counts in memory alone, and tells its count when asked.
COUNTER = """mkfifo /tmp/ask /tmp/tell
n=0; while read -r _ < /tmp/ask; do n=$((n + 1)); echo $n > /tmp/tell; done"""
NEXT_COUNT = "until [ -p /tmp/tell ]; do sleep 0.1; done; echo > /tmp/ask; cat /tmp/tell"


@pytest.fixture(scope="module")
def sandbox():
    made = Sandbox.create(timeout=HOUR, envs={"GREETING": "hello $HOME"}, metadata={"suite": "shared"})
    yield made
    assert made.kill()


@pytest.fixture
def new():
    made = []

    def make(*template, **options):
        made.append(Sandbox.create(*template, **{"timeout": HOUR, **options}))
        return made[-1]

    yield make
    for each in made:
        each.kill()


def output(sandbox, command, **options):
    return sandbox.commands.run(command, **options).stdout.strip()


def listed(**query):
    return [each.sandbox_id for each in Sandbox.list(e2b.SandboxQuery(**query)).next_items()]


def test_a_story(sandbox):
    assert output(sandbox, 'echo "$USER $PWD $GREETING"; sudo id -u') == "user /home/user hello $HOME\n0"
    sandbox.files.write("story/note", "kept")
    assert sandbox.pause() is True
    assert not sandbox.is_running()
    assert Sandbox.connect(sandbox.sandbox_id, timeout=HOUR).files.read("/home/user/story/note") == "kept"
    assert sandbox.is_running()


# Commands


def test_a_command_has_its_own_user_folder_and_variables(sandbox):
    options = {"user": "root", "cwd": "/etc", "envs": {"GREETING": 'it\'s "ü"\n2'}}
    assert output(sandbox, 'id -un; pwd; echo "$GREETING"', **options) == 'root\n/etc\nit\'s "ü"\n2'
    assert output(sandbox, "pwd", cwd="~") == "/home/user"
    assert output(sandbox, "cat; echo ended") == "ended"
    with pytest.raises(e2b.InvalidArgumentException, match="/absent"):
        sandbox.commands.run("true", cwd="/absent")
    with pytest.raises(e2b.InvalidArgumentException, match="no user 'nobody-here'"):
        sandbox.commands.run("true", user="nobody-here")


def test_output_comes_whole_and_a_failure_raises(sandbox):
    heard = []
    done = sandbox.commands.run("yes ü€ | head -n 300000; echo oh >&2", on_stdout=heard.append)
    assert done.stdout == "".join(heard) == "ü€\n" * 300_000
    assert (done.stderr, done.exit_code) == ("oh\n", 0)
    with pytest.raises(e2b.CommandExitException) as failure:
        sandbox.commands.run("echo out; echo err >&2; exit 3")
    assert (failure.value.stdout, failure.value.stderr, failure.value.exit_code) == ("out\n", "err\n", 3)


def test_a_command_is_killed_at_its_deadline_even_if_nobody_is_listening(sandbox):
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 600", timeout=2)
    left = sandbox.commands.run("sleep 600", background=True, timeout=5)
    left.disconnect()
    until(lambda: sandbox.commands.list() == [])


def test_a_background_command_is_listed_fed_and_found_again(sandbox):
    text = "read -r first; echo $$ $first > /tmp/first; cat"
    started = sandbox.commands.run(text, background=True, stdin=True, envs={"A": "b"}, cwd="/tmp", timeout=0)
    [info] = sandbox.commands.list()
    assert (info.pid, info.cmd, info.args) == (started.pid, "/bin/bash", ["-l", "-c", text])
    assert (info.envs, info.cwd) == ({"A": "b"}, "/tmp")
    started.send_stdin("one\n")
    started.disconnect()
    assert until(lambda: output(sandbox, "cat /tmp/first; true")) == f"{started.pid} one"

    again = sandbox.commands.connect(started.pid)
    sandbox.commands.send_stdin(started.pid, "two ")
    again.send_stdin(b"three")
    sandbox.commands.close_stdin(started.pid)
    assert again.wait().stdout == "two three"
    with pytest.raises(e2b.NotFoundException):
        sandbox.commands.connect(started.pid)

    counting = sandbox.commands.run("wc -c", background=True, stdin=True)
    counting.send_stdin("x" * 3_000_000)
    counting.close_stdin()
    assert counting.wait().stdout.strip() == "3000000"


def test_a_command_is_killed_with_its_children(sandbox):
    first = sandbox.commands.run("sleep 601 & sleep 601; wait", background=True)
    second = sandbox.commands.run("sleep 601", background=True)
    with pytest.raises(e2b.InvalidArgumentException, match="takes no input"):
        sandbox.commands.send_stdin(second.pid, "unwanted")
    assert first.kill() and sandbox.commands.kill(second.pid)
    assert not sandbox.commands.kill(second.pid)
    assert sandbox.commands.list() == []
    with pytest.raises(e2b.CommandExitException) as failure:
        first.wait()
    assert failure.value.exit_code == -1
    until(lambda: output(sandbox, "pgrep -xf 'sleep 601'; true") == "")


@only_current
def test_input_is_streamed(sandbox):
    reading = sandbox.commands.run("cat", background=True, stdin=True)
    stream_input(sandbox.commands, reading.pid, "a", b"b", "c" * 100_000)
    reading.close_stdin()
    assert reading.wait().stdout == "ab" + "c" * 100_000

    heard, terminal = open_terminal(sandbox.pty.create, e2b.PtySize(rows=24, cols=80))
    stream_input(sandbox.pty, terminal.pid, b"echo $((6 * ", b"7))\n", b"exit\n")
    assert "42" in finished(heard, terminal)


def open_terminal(opening, *arguments, **options):
    heard = []
    return heard, opening(*arguments, **options, **({"on_data": heard.append} if IS_ASYNC else {}))


def finished(heard, terminal):
    terminal.wait(**({} if IS_ASYNC else {"on_pty": heard.append}))
    return b"".join(heard).decode()


def test_a_terminal_is_resized_found_again_and_killed(sandbox):
    _, first = open_terminal(sandbox.pty.create, e2b.PtySize(rows=20, cols=70), envs={"A": "b"}, cwd="/tmp")
    sandbox.pty.send_stdin(first.pid, b"before=$(stty size); touch /tmp/measured\n")
    until(lambda: sandbox.files.exists("/tmp/measured"))
    first.disconnect()
    heard, second = open_terminal(sandbox.pty.connect, first.pid)
    sandbox.pty.resize(first.pid, e2b.PtySize(rows=30, cols=100))
    sandbox.pty.send_stdin(first.pid, b'echo "$before/$(stty size)/$A/$PWD/$TERM"; exit\n')
    assert "20 70/30 100/b//tmp/xterm-256color" in finished(heard, second)

    _, third = open_terminal(sandbox.pty.create, e2b.PtySize(rows=24, cols=80))
    assert sandbox.pty.kill(third.pid) and not sandbox.pty.kill(third.pid)


# Files


def test_files_are_written_and_read_in_every_form(sandbox):
    files, data = sandbox.files, os.urandom(3 << 20)
    written = files.write("forms/a b/ü.txt", "tëxt")
    assert (written.name, written.path, written.type) == (
        "ü.txt",
        "/home/user/forms/a b/ü.txt",
        e2b.FileType.FILE,
    )
    assert files.read("~/forms/a b/ü.txt") == "tëxt"
    for options in ({}, {"gzip": True}, {"use_octet_stream": True}):
        for content in (data, io.BytesIO(data), b""):
            files.write("forms/data", content, **options)
            assert files.read("forms/data", format="bytes") == (data if content != b"" else b"")
    files.write("forms/data", pieces(data[:5], data[5:]) if IS_CURRENT else data)
    assert joined(files.read("forms/data", format="stream")) == data
    assert files.read("forms/data", format="bytes", gzip=True) == data

    names = ["forms/many/one", "/tmp/back\\slash 100%; x", "forms/many/deeper/three"]
    many = files.write_files([{"path": name, "data": name} for name in names])
    assert len(many) == 3 and [files.read(name) for name in names] == names
    assert files.read(files.write('forms/"%22', "alone").path) == "alone"
    with pytest.raises(e2b.InvalidArgumentException, match="by itself"):
        files.write_files([{"path": name, "data": ""} for name in ("forms/%22", "forms/other")])
    with pytest.raises(e2b.FileNotFoundException):
        files.read("absent")
    with pytest.raises(e2b.InvalidArgumentException):
        files.read("forms")
    with pytest.raises(e2b.SandboxException, match=r"501.*metadata on files"):
        files.write("forms/tagged", "", metadata={"a": "b"})
    assert not files.exists("forms/tagged")


def test_any_path_can_be_reached_and_what_is_made_is_the_users(sandbox):
    sandbox.files.write("/opt/app/src/main.py", "")
    assert sandbox.files.make_dir("/srv/one/two") and not sandbox.files.make_dir("/srv/one/two")
    sandbox.files.write("mine", "secret", user="root")
    owners = output(
        sandbox, "sudo stat -c %U /opt /opt/app /opt/app/src/* /srv /srv/one /srv/one/* /root/mine"
    )
    assert owners.split() == ["root", "user", "user", "root", "user", "user", "root"]
    assert sandbox.files.read("/root/mine") == "secret"


def test_files_are_listed_described_moved_and_removed(sandbox):
    files = sandbox.files
    sandbox.commands.run(
        "mkdir -p tree/a/b && echo 12345 > tree/a/f && touch tree/a/b/g && ln -s a tree/link"
    )
    assert [each.name for each in files.list("tree")] == ["a", "link"]
    deeper = [each.path.removeprefix("/home/user/tree/") for each in files.list("tree", depth=2)]
    assert deeper == ["a", "a/b", "a/f", "link"]
    info = files.get_info("tree/a/f")
    assert (info.type, info.size, info.mode, info.permissions) == (e2b.FileType.FILE, 6, 0o644, "-rw-r--r--")
    assert (info.owner, info.group, info.symlink_target) == ("user", "user", None)
    assert abs(info.modified_time.replace(tzinfo=UTC) - datetime.now(UTC)) < timedelta(minutes=10)
    link = files.get_info("tree/link")
    assert link.symlink_target == "/home/user/tree/a"
    assert (link.symlink_target_type if IS_CURRENT else link.type) == e2b.FileType.DIR

    assert files.rename("tree/a/f", "tree/new/place").path == "/home/user/tree/new/place"
    assert (files.exists("tree/a/f"), files.read("tree/new/place")) == (False, "12345\n")
    for missing in (files.list, files.get_info, lambda path: files.rename(path, "tree/other")):
        with pytest.raises(e2b.FileNotFoundException):
            missing("tree/absent")
    with pytest.raises(e2b.InvalidArgumentException):
        files.make_dir("tree/new/place")
    files.remove("tree")
    files.remove("tree")
    assert not files.exists("tree")


def test_a_folder_is_watched(sandbox):
    def changes():
        heard.extend([] if IS_ASYNC else watch.get_new_events())
        return {(each.type.value, each.name) for each in heard}

    sandbox.files.make_dir("watched/inner")
    heard = []
    options = {"recursive": True, "include_entry": True} | ({"on_event": heard.append} if IS_ASYNC else {})
    watch = sandbox.files.watch_dir("watched", **options)
    sandbox.files.write("watched/inner/kept", "12345")
    sandbox.commands.run("cd watched; echo > a; chmod 600 a; mv a b; rm b")
    until(lambda: ("remove", "b") in changes())
    assert changes() == {
        *((kind, "inner/kept") for kind in ("create", "write")),
        *((kind, "a") for kind in ("create", "write", "chmod", "rename")),
        *((kind, "b") for kind in ("create", "remove")),
    }
    assert {each.entry.size for each in heard if each.name == "inner/kept"} == {5}
    watch.stop()
    with pytest.raises(e2b.FileNotFoundException):
        sandbox.files.watch_dir("absent", **options)


def test_a_signed_url_opens_one_file_for_one_purpose(sandbox):
    form = b'--x\r\nContent-Disposition: form-data; name="file"; filename="other"\r\n\r\nsent\r\n--x--\r\n'
    up = sandbox.upload_url("signed/a file", use_signature_expiration=600)
    assert fetch(up, form, Content_Type="multipart/form-data; boundary=x")[0] == 200
    down = sandbox.download_url("signed/a file")
    assert fetch(down) == (200, b"sent")
    assert fetch(sandbox.download_url("/home/user/signed/a file", user="root")) == (200, b"sent")
    assert fetch(down.replace("a%20file", "another"))[0] == fetch(up)[0] == fetch(down, b"")[0] == 401
    status, body = fetch(sandbox.download_url("signed/a file", use_signature_expiration=-10))
    assert status == 401 and b"signature is already expired" in body


def test_git(sandbox):
    git, work, clone = sandbox.git, "/home/user/work", "/home/user/clone"
    git.configure_user("Test", "test@box.test")
    git.set_config("pull.rebase", "false")
    assert git.get_config("user.name") == "Test"
    git.init("/home/user/origin.git", bare=True, initial_branch="main")
    git.init(work, initial_branch="main")
    git.remote_add(work, "origin", "/home/user/origin.git")
    assert git.remote_get(work, "origin") == "/home/user/origin.git"
    sandbox.files.write(f"{work}/file", "first")
    git.add(work)
    assert git.status(work).staged_count == 1
    git.commit(work, "It's the first")
    git.push(work, "origin", "main")
    git.clone("/home/user/origin.git", clone)

    git.create_branch(work, "side")
    assert git.branches(work).current_branch == "side"
    git.checkout_branch(work, "main")
    git.delete_branch(work, "side")
    assert git.branches(work).branches == ["main"]
    sandbox.files.write(f"{work}/file", "unwanted")
    git.restore(work, ["file"])
    assert git.status(work).is_clean
    sandbox.files.write(f"{work}/file", "second")
    git.add(work)
    git.reset(work)
    assert git.status(work).unstaged_count == 1
    git.add(work, ["file"])
    git.commit(work, "Second")
    git.push(work)
    git.pull(clone)
    assert sandbox.files.read(f"{clone}/file") == "second"
    git.dangerously_authenticate("someone", "hush", host="git.test")
    assert "someone:hush@git.test" in sandbox.files.read(".git-credentials")


# Sandboxes


def test_a_sandbox_is_described_and_measured(sandbox):
    info = sandbox.get_info()
    assert (info.sandbox_id, info.template_id, info.state.value) == (sandbox.sandbox_id, "base", "running")
    assert (info.metadata, info.lifecycle["on_timeout"]) == ({"suite": "shared"}, "kill")
    sandbox.set_timeout(2 * HOUR)
    sandbox.connect(timeout=60)  # This never shortens it.
    assert timedelta(minutes=110) < sandbox.get_info().end_at - datetime.now(UTC) <= timedelta(hours=2)
    sample = until(sandbox.get_metrics)[-1]
    assert 0 < sample.mem_used < sample.mem_total and 0 < sample.disk_used < sample.disk_total
    assert sample.cpu_count == info.cpu_count and 0 <= sample.cpu_used_pct <= 100
    assert sandbox.get_metrics(end=datetime.now(UTC) - timedelta(days=1)) == []


def test_sandboxes_are_listed_by_filter_and_page(sandbox, new):
    odd = {"a key": "100% a&b=c+ü", "suite": "listed"}
    first, second = new(metadata=odd), new(metadata={"suite": "listed"})
    assert first.beta_pause()
    assert listed(metadata=odd) == listed(state=[e2b.SandboxState.PAUSED]) == [first.sandbox_id]
    assert listed(metadata={"suite": "listed"}) == [second.sandbox_id, first.sandbox_id]
    pages, found = Sandbox.list(limit=2), []
    while pages.has_next:
        found.append([each.sandbox_id for each in pages.next_items()])
    assert found == [[second.sandbox_id, first.sandbox_id], [sandbox.sandbox_id]]


def test_a_sandbox_that_has_gone_says_so(new):
    gone = new()
    waiting = gone.commands.run("sleep 600", background=True)
    gone.set_timeout(1)
    with pytest.raises(e2b.TimeoutException):
        waiting.wait()
    assert not gone.is_running() and not gone.kill()
    for call in (
        lambda: gone.files.exists("/"),
        lambda: gone.files.read("a"),
        lambda: gone.commands.run("true"),
    ):
        with pytest.raises(e2b.TimeoutException, match="was not found"):
            call()
    for call in (gone.get_info, gone.connect, gone.pause):
        with pytest.raises(e2b.SandboxNotFoundException):
            call()


def test_processes_survive_a_pause_and_traffic_resumes_it(new):
    sandbox = new(lifecycle={"on_timeout": "pause", "auto_resume": True})
    counter = sandbox.commands.run(COUNTER, background=True, timeout=0)
    assert output(sandbox, NEXT_COUNT) == "1"
    sandbox.set_timeout(1)
    until(lambda: sandbox.get_info().state.value == "paused")
    assert sandbox.pause() is False
    assert output(sandbox, NEXT_COUNT) == "2"
    assert [each.pid for each in sandbox.commands.list()] == [counter.pid]
    assert sandbox.get_info().state.value == "running"


def test_processes_survive_in_a_snapshot_that_outlives_its_sandbox(new):
    original = new(envs={"A": "old", "B": "kept"})
    original.commands.run(COUNTER, background=True, timeout=0)
    assert output(original, NEXT_COUNT) == "1"
    snapshot = original.create_snapshot(name="Counting_1")
    assert output(original, NEXT_COUNT) == "2"
    assert original.list_snapshots().next_items() == [snapshot]
    original.kill()
    for template in (snapshot.snapshot_id, "Counting_1"):
        assert output(new(template, envs={"A": "new"}), f"{NEXT_COUNT}; echo $A $B") == "2\nnew kept"
    assert Sandbox.delete_snapshot(snapshot.snapshot_id) and not Sandbox.delete_snapshot(snapshot.snapshot_id)
    assert Sandbox.list_snapshots().next_items() == []


@only_current
def test_processes_survive_in_forks_but_not_a_reboot(new):
    original = new()
    original.commands.run(COUNTER, background=True, timeout=0)
    assert output(original, NEXT_COUNT) == "1"
    forks = original.fork(count=2, timeout=HOUR)
    assert [output(each, NEXT_COUNT) for each in (*forks, forks[0], original)] == ["2", "2", "3", "2"]
    assert all(each.kill() for each in forks)

    original.set_paused_retention(HOUR)
    original.pause()
    assert (
        timedelta(minutes=50)
        < original.get_info().paused_expires_at - datetime.now(UTC)
        <= timedelta(hours=1)
    )
    original.connect(on_resume="reboot")
    assert original.commands.list() == [] and original.get_info().paused_expires_at is None


def test_a_port_is_private_unless_public_traffic_is_asked_for(sandbox, new):
    public = new(network={"allow_public_traffic": True})
    # Version 2.31 would say that it wants public traffic here too.
    assert not new(network={"deny_out": [e2b.ALL_TRAFFIC]}).get_info().network["allow_public_traffic"]
    for each in (sandbox, public):
        each.files.write("site/index.html", "served")
        each.commands.run("cd site; python3 -m http.server 8000 >/dev/null 2>&1 &")
    assert sandbox.get_host(8000).startswith(f"8000-{sandbox.sandbox_id}.localhost:")
    own = {"E2B_Traffic_Access_Token": sandbox.traffic_access_token}
    assert until(lambda: visit(sandbox.get_host(8000), **own) == (200, b"served"))
    assert until(lambda: visit(public.get_host(8000)) == (200, b"served"))
    assert visit(sandbox.get_host(8000))[0] == 401
    assert visit(sandbox.get_host(8000), E2B_Traffic_Access_Token=public.traffic_access_token)[0] == 401


def test_network_rules_hold_in_the_sandbox_or_are_refused(new):
    reaches_mirror = "pip download --quiet --no-deps --no-cache-dir --retries 0 --dest /tmp/wheels six"
    sandbox = new(allow_internet_access=False)
    with pytest.raises(e2b.CommandExitException):
        sandbox.commands.run(reaches_mirror, timeout=0)
    sandbox.update_network({"allow_out": ["mirrors", "*.site.test"], "deny_out": [e2b.ALL_TRAFFIC]})
    assert sandbox.get_info().network["allow_out"] == ["mirrors", "*.site.test"]
    assert "six" in output(sandbox, f"{reaches_mirror}; ls /tmp/wheels", timeout=0)
    with pytest.raises(e2b.SandboxException, match=r"501.*denying only some"):
        sandbox.update_network({"deny_out": ["192.0.2.1"]})


def test_what_box_lacks_says_what_to_do_instead(sandbox):
    with pytest.raises(e2b.SandboxException, match=r"501.*Run the MCP server"):
        Sandbox.create(mcp={"fetch": {}})
    assert sandbox.get_mcp_url().endswith(f"{sandbox.get_host(50005)}/mcp")
    with pytest.raises(e2b.FileNotFoundException):
        sandbox.get_mcp_token()
    with pytest.raises(e2b.SandboxException, match="box image list"):
        Sandbox.create("absent")
    with pytest.raises(e2b.BuildException, match=r"501.*box image build"):
        e2b.Template.build(e2b.Template().from_base_image(), "built")
    with pytest.raises(e2b.VolumeException, match=r"501.*durable"):
        e2b.Volume.create("data")
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 64)
    assert e2b.Template.exists("base") and not e2b.Template.exists("absent")


def test_every_public_method_has_been_called():
    assert uncalled() == set()
