import contextlib
import os
import shlex
import socket
import subprocess

import pytest

from tests.support.background import background
from tests.support.ports import free_ports
from tests.support.terminal import Terminal
from tests.support.waiting import until

CONTENT = os.urandom(2 << 20)


def accepts(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture(scope="module")
def web_server_in_box(host, shared):
    host.api.write_file(shared, "www/content", [CONTENT])
    host.sh(shared, "/.box/bin/busybox httpd -p 127.0.0.1:8000 -h www")


def test_a_command_has_its_own_streams_and_status(host, shared):
    done = host.ssh(shared, "cat; echo err >&2; exit 7", status=7, input=CONTENT, text=False)
    assert (done.stdout, done.stderr) == (CONTENT, b"err\n")


def test_a_reader_that_leaves_ends_the_command(host, shared):
    pipeline = f"set -o pipefail; {shlex.join(host.ssh_argv(shared, 'yes; exit $?'))} | head -1"
    done = subprocess.run(["bash", "-c", pipeline], stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    assert (done.stdout, done.returncode) == (b"y\n", 141)


def test_a_terminal_takes_resizes_ctrl_c_and_end_of_file(host, shared):
    with Terminal(host.ssh_argv(shared), host.env) as terminal:
        terminal.type("stty size; echo $TERM\n")
        terminal.expect(r"24 80\s+xterm")
        terminal.resize(50, 132)
        terminal.type("until stty size | grep 132; do :; done; perl -le '$|=1; print q(wait), 0; sleep'\n")
        terminal.expect(r"50 132\s+wait0")
        terminal.type("\x03")
        terminal.type("echo status $?; (exit 5)\n")
        terminal.expect(r"status 130[\s\S]*\$ ")
        terminal.type("\x04")
        assert terminal.process.wait(60) == 5


@pytest.mark.parametrize("program", [["scp"], ["scp", "-O"], ["rsync", "-a"]])
def test_copying_programs_work(host, shared, tmp_path, program):
    (tmp_path / "sent").write_bytes(CONTENT)
    transport = (
        ["-e", shlex.join(["ssh", *host.ssh_options()])] if program[0] == "rsync" else host.ssh_options()
    )
    remote = f"{shared}@127.0.0.1:copy{''.join(program)}"
    subprocess.run([*program, *transport, tmp_path / "sent", remote], check=True)
    subprocess.run([*program, *transport, remote, tmp_path / "received"], check=True)
    assert (tmp_path / "received").read_bytes() == CONTENT


def test_sftp_works(host, shared, tmp_path):
    (tmp_path / "sent").write_bytes(CONTENT)
    script = (
        "mkdir by-sftp\nput sent by-sftp/a\nrename by-sftp/a by-sftp/b\nchmod 600 by-sftp/b\nget by-sftp/b\n"
    )
    argv = ["sftp", *host.ssh_options(), "-b", "-", f"{shared}@127.0.0.1"]
    subprocess.run(argv, input=script, text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "b").read_bytes() == CONTENT
    assert host.sh(shared, "stat -c '%U %a' by-sftp/b") == "agent 600"


def test_git_pushes_and_clones(host, shared, tmp_path):
    host.sh(shared, "git init -q --bare -b main repository.git")
    script = f"""
        git init -q -b main one && cd one && echo text > file && git add file
        git -c user.name=Test -c user.email=test@localhost commit -qm first
        git push -q {shared}@127.0.0.1:repository.git main
        git clone -q {shared}@127.0.0.1:repository.git ../two
    """
    env = {**host.env, "GIT_SSH_COMMAND": shlex.join(["ssh", *host.ssh_options()])}
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, check=True)
    assert (tmp_path / "two/file").read_text() == "text\n"


@pytest.mark.usefixtures("web_server_in_box")
def test_local_and_dynamic_forwards_reach_into_the_box_and_wake_it(host, shared):
    local, socks, closed = free_ports(3)
    forwards = ["-N", f"-L{local}:localhost:8000", f"-L{closed}:localhost:1", f"-D{socks}"]
    with background(host.ssh_argv(shared, options=forwards)):
        until(lambda: accepts(socks), "ssh listens")
        host.api.sleep(shared)
        curl = ["curl", "-sS", "--noproxy", ""]
        refused = subprocess.run([*curl, f"http://127.0.0.1:{closed}"], env={}, capture_output=True)
        assert refused.returncode in (52, 56)  # ssh took the connection, then closed or reset it.
        assert subprocess.check_output([*curl, f"http://127.0.0.1:{local}/content"], env={}) == CONTENT
        through_socks = ["--socks5-hostname", f"127.0.0.1:{socks}", "http://localhost:8000/content"]
        assert subprocess.check_output([*curl, *through_socks], env={}) == CONTENT


def test_the_agent_is_forwarded(host, shared, tmp_path_factory):
    host.ssh_options()
    agent = tmp_path_factory.mktemp("a") / "agent"
    env = {**host.env, "SSH_AUTH_SOCK": str(agent)}
    with background(["ssh-agent", "-D", "-a", agent], stdout=subprocess.DEVNULL):
        until(agent.exists, "the agent listens")
        subprocess.run(["ssh-add", "-q", host.folder / "key"], env=env, check=True)
        assert (
            host.ssh(shared, "ssh-add -L", options=["-A"], env=env).stdout
            == (host.folder / "key.pub").read_text()
        )
        host.ssh(shared, "ssh-add -L", env=env, status=2)
