"""Commands see the PATH that the user's profile sets, and nothing else of it."""

from box_client.types import AddWake, BoxSettings
from tests.support.waiting import until

INSTALL = """
mkdir -p ~/.cargo/bin && ln -s /bin/echo ~/.cargo/bin/cargo
echo 'PATH="$HOME/.cargo/bin:$PATH"' > ~/.cargo/env
echo 'echo >> ~/read; echo Welcome; echo Beware >&2; read -r _; . "$HOME/.cargo/env"' >> ~/.profile
"""


def test_every_kind_of_command_finds_what_an_installer_added(host, box):
    assert host.run(box, "cargo").exit_code == 127
    host.sh(box, INSTALL)
    result = host.run(box, "cargo build; cat", stdin="input")
    assert (result.stdout, result.stderr) == ("build\ninput", "")
    assert host.sh(box, ["cargo", "test"]) == "test"
    assert host.sh(box, ["/bin/bash", "-c", "cargo doc"]) == "doc"
    assert host.ssh(box, "cargo run").stdout == "run\n"
    host.cli("service", "add", box, "job", "--", "sh", "-c", "cargo > service; exec sleep 999")
    host.api.add_wake(box, AddWake(when="1s", command="cargo > wake"))
    host.api.change(box, BoxSettings(before_sleep="cargo > hook"))
    host.api.sleep(box)
    until(lambda: host.run(box, "test -s service -a -s wake -a -s hook").exit_code == 0, "all have run")
    assert host.sh(box, "wc -l < read") == "1"


def test_it_follows_a_file_that_the_profile_reads_and_yields_to_a_given_path(host, box):
    host.sh(box, INSTALL)
    usual = host.sh(box, "echo 'PATH=/opt/new:$PATH' > ~/.cargo/env; echo $PATH").partition(":")[2]
    assert host.sh(box, "echo $PATH") == f"/opt/new:{usual}"
    assert host.sh(box, "echo $PATH", env={"PATH": "/bin"}) == "/bin"
    host.api.change(box, BoxSettings(env={"PATH": "/usr/bin"}))
    assert host.sh(box, "echo $PATH") == "/opt/new:/usr/bin"


def test_a_broken_profile_locks_nobody_out(host, box):
    usual = host.sh(box, "echo $PATH")
    for profile in ("exit 1", "exec cat", "if (", "PATH="):
        host.sh(box, "cat > ~/.profile", stdin=profile)
        assert host.sh(box, "echo $PATH") == usual
