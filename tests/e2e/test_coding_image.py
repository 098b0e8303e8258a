"""The built-in image has what a coding agent reaches for."""

import subprocess

import pytest

CARGO = r"""
mkdir -p ~/.cargo/bin && ln -s /bin/echo ~/.cargo/bin/cargo
echo 'export PATH="$HOME/.cargo/bin:$PATH"' > ~/.cargo/env
echo '. "$HOME/.cargo/env"; echo Welcome' >> ~/.profile
"""


@pytest.mark.heavy(seconds=60)
def test_a_new_box_is_ready_for_coding(host, box, tmp_path):
    def shell(text, **options):
        return host.cli("exec", box, "--", "sh", "-c", text, **options)

    shell("""echo 'int main(void) { return 7; }' > a.c; cp a.c b.cc""")
    shell("sed s/7/0/ a.c | diff -u a.c - | patch a.c && make a b && ./a && ! ./b")
    assert shell("sqlite3 -json :memory: 'select 6 * 7 as n' | jq '.[0].n' | rg 42").stdout == "42\n"
    shell("zip -q a.zip a.c && unzip -tq a.zip && wget --version && pgrep -x cron && pgrep -x atd")

    shell("ping -c1 localhost && ping 10.0.2.2 -c 1")
    assert "carries TCP and DNS but no ping" in shell("ping 10.0.2.3 -c 1", status=2).stderr

    assert "Fetching the package lists" in shell("sudo apt-get install -y hello").stderr
    assert shell("hello").stdout == "Hello, world!\n"
    assert "Fetching" not in shell("sudo apt install -y hello").stderr

    shell(CARGO)
    assert (
        host.ssh(box, "cargo build").stdout
        == host.cli("exec", box, "--", "cargo", "build").stdout
        == "build\n"
    )
    ssh = " ".join(["ssh", *host.ssh_options()])
    subprocess.run(["rsync", "-e", ssh, f"{box}@127.0.0.1:b.cc", tmp_path], check=True)
    assert (tmp_path / "b.cc").read_text() == "int main(void) { return 7; }\n"
