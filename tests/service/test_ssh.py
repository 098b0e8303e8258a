"""The SSH gateway's rules, with stock OpenSSH."""

import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.background import background
from tests.support.waiting import until

CONTENT = os.urandom(2 << 20)


def test_death_by_a_signal_is_reported_as_sshd_does_and_by_box_ssh_as_a_shell_does(host, shared):
    assert (
        "rtype exit-signal"
        in host.ssh(shared, "kill -TERM $$", status=255, options=["-oLogLevel=DEBUG1"]).stderr
    )
    host.cli("ssh", shared, "kill -TERM $$", status=143)


def test_only_registered_keys_get_in_and_a_refused_login_wakes_nothing(host, box, tmp_path):
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "rsa", "-N", "", "-C", "guest", "-f", tmp_path / "key"], check=True
    )
    options = [option for option in host.ssh_options() if "IdentityFile" not in option]
    argv = ["ssh", "-n", "-i", tmp_path / "key", *options, f"{box}@127.0.0.1", "true"]
    host.api.sleep(box)
    assert b"Permission denied" in subprocess.run(argv, capture_output=True).stderr
    assert host.state(box) == "asleep"
    saved_on_windows = b"\xef\xbb\xbf# mine\r\n\r\n" + (tmp_path / "key.pub").read_bytes().replace(
        b"\n", b"\r\n"
    )
    (tmp_path / "keys.txt").write_bytes(saved_on_windows)
    host.cli("key", "add", tmp_path / "keys.txt")
    subprocess.run(argv, check=True)
    host.cli("key", "remove", "guest")
    refused = subprocess.run(argv, capture_output=True)
    assert (refused.returncode, b"Permission denied" in refused.stderr) == (255, True)


def test_an_unknown_box_is_named(host, shared):
    assert "no box named 'shard'. Did you mean shared?" in host.ssh("shard", "true", status=255).stderr


def test_box_ssh_and_ssh_config_need_no_setting_up(host, shared, tmp_path):
    assert host.cli("ssh", shared, "echo", "-n", "$USER").stdout == "agent"
    assert host.cli("ssh", shared, "--", "cat", input="typed").stdout == "typed"
    (tmp_path / "config").write_text(host.cli("ssh-config").stdout)
    assert (
        subprocess.check_output(["ssh", "-n", "-F", tmp_path / "config", shared, "hostname"]) == b"shared\n"
    )


def test_a_remote_forward_reaches_out_of_the_box_even_after_a_sleep(host, box):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + CONTENT)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with background(host.ssh_argv(box, options=["-N", f"-R9000:127.0.0.1:{server.server_port}"])) as ssh:
            until(lambda: ":9000" in host.sh(box, "ss -ltn"), "the box listens")
            host.api.sleep(box)
            for loopback in ("127.0.0.1", "[::1]"):
                assert host.sh(box, f"curl -sS 'http://{loopback}:9000' | wc -c") == str(len(CONTENT))
            ssh.terminate()
            until(lambda: ":9000" not in host.sh(box, "ss -ltn"), "the box no longer listens")
        server.shutdown()


def test_sessions_share_a_control_master_across_a_sleep(host, box, tmp_path_factory):
    control = tmp_path_factory.mktemp("c") / "control"
    with background(host.ssh_argv(box, options=["-N", "-M", "-S", control])):
        until(control.exists, "the master listens")
        first = host.ssh(box, "echo $SSH_CLIENT", options=["-S", control]).stdout
        host.api.sleep(box)
        assert host.ssh(box, "echo $SSH_CLIENT; exit 4", options=["-S", control], status=4).stdout == first
