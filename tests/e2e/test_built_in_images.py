"""The images base and code-interpreter, as programs that were written for E2B use them."""

import pytest

pytestmark = pytest.mark.heavy(seconds=150)

PACKAGE = """
mkdir greet && cd greet
echo '{"name": "greet", "version": "1.0.0", "bin": {"greet": "greet.js"}}' > package.json
printf '#!/usr/bin/env node\\nconsole.log("hello")\\n' > greet.js
"""


@pytest.fixture(scope="module")
def base(host):
    yield host.create("of-base", image="base").name
    host.api.delete("of-base", purge=True)


def log_in(host, box, text, **fields):
    return host.sh(box, ["/bin/bash", "-l", "-c", text], **fields)


def test_commands_run_as_user_at_home(host, base):
    assert (
        host.sh(base, "echo $(id -un) $(id -u) $(id -gn) $PWD $SHELL")
        == "user 1000 user /home/user /bin/bash"
    )
    assert host.sh(base, "sudo -n id -u; stat -c %U /workspace /code ~").split() == ["0", *["user"] * 3]
    assert host.run(base, "id agent || ls /home/agent").exit_code != 0


def test_a_login_shell_forks_nothing_and_reads_the_usual_files(host, base):
    # The kernel counts the faults of the children that a process has waited for.
    child_faults = "read -r -a stat < /proc/$$/stat; echo ${stat[10]}"
    assert log_in(host, base, child_faults) == log_in(host, base, child_faults, user="root") == "0"
    assert log_in(host, base, f"/bin/true; {child_faults}") != "0"
    assert log_in(host, base, "echo $PATH").startswith("/home/user/.local/bin:")
    assert "/usr/sbin" in log_in(host, base, "echo $PATH", user="root")
    host.sh(base, "echo 'export ADDED=yes' > /etc/profile.d/added.sh", user="root")
    assert log_in(host, base, "echo $ADDED") == host.sh(base, ["sh", "-l", "-c", "echo $ADDED"]) == "yes"


def test_packages_install_without_sudo(host, base):
    assert log_in(host, base, "pip install -q cowsay && cowsay -t moo").count("moo") == 1
    assert log_in(host, base, f"{PACKAGE} npm install -g --offline . >&2 && greet") == "hello"
    assert log_in(host, base, "gh --version").startswith("gh version")
    if mirror := log_in(host, base, "cat /etc/npmrc").removeprefix("registry="):
        assert log_in(host, base, "cd /tmp && yarn config get npmRegistryServer") == mirror
    assert log_in(host, base, "cd greet && yarn add is-number >&2 && ls node_modules") == "is-number"


def test_the_interpreter_says_what_an_image_lacks(host, base):
    lacks_kernel = host.run(base, ["/.box/lib/interpreter"])
    lacks_python = host.run(base, ["/.box/lib/interpreter"], env={"PATH": "/nowhere"})
    for result, lacking in ((lacks_kernel, "jupyter_client and ipykernel"), (lacks_python, "python3")):
        (line,) = result.stderr.splitlines()
        assert result.exit_code == 3
        assert f"needs {lacking}," in line and "code-interpreter" in line and "pip install ipykernel" in line


def test_code_interpreter_has_its_libraries_ready(host, new_box):
    box = new_box(image="code-interpreter", disk="4G", memory="1G")
    host.sh(box, "touch /dev/shm/before")
    modules = "matplotlib.pyplot, pandas, seaborn, sklearn, sympy, PIL, openpyxl, requests, e2b_charts"
    # As root, who could write any bytecode that is missing.
    host.sh(box, ["python3", "-c", f"import {modules}"], user="root", env={"HOME": "/home/user"})
    written = "find /home /usr/lib/python3* /usr/local -type f -newer /dev/shm/before"
    assert host.sh(box, written, user="root") == ""
    assert host.sh(box, "deno eval 'console.log(6 * 7)'", env={"NO_COLOR": "1"}) == "42"
