"""The SDK and the command, installed without the service."""

import shutil
import subprocess
from pathlib import Path

import mcp
import pytest

from tests.support import installing
from tests.support.host import BOX

pytestmark = pytest.mark.heavy(seconds=40)

# A real Mac or Windows machine is not at hand, so these take away what each one lacks.
MAC = """
import os, select, socket, sys
del select.epoll, socket.TCP_KEEPIDLE, socket.AF_NETLINK
del os.O_PATH, os.pidfd_open, os.splice, os.posix_fallocate
sys.modules.pop("selectors", None)
import box_cli.commands  # Its libraries must see the real platform.
from box_cli.main import main
sys.platform = "darwin" if sys.argv[1] == "serve" else sys.platform
main()
"""
WINDOWS = """
import os, signal, sys
for name in "fcntl grp pwd resource termios tty".split():
    sys.modules[name] = None
del os.chown, os.fork, os.getuid, os.O_CLOEXEC, os.O_DIRECTORY, os.O_NOFOLLOW
del signal.SIGALRM, signal.SIGHUP, signal.SIGPIPE, signal.SIGQUIT, signal.SIGUSR1, signal.SIGWINCH
import box_cli.commands  # Its libraries must see the real platform.
from box_cli.main import main
sys.platform = "win32" if sys.argv[1] == "exec" else sys.platform
main()
"""
IMPORT_ALL = """
import box_cli, box_client, importlib, pkgutil
for package in (box_cli, box_client):
    for module in pkgutil.iter_modules(package.__path__):
        if module.name != "deepagents":
            importlib.import_module(f"{package.__name__}.{module.name}")
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    environment = installing.Environment(folder / "environment")
    environment.url = f"git+{installing.clone(folder / 'clone').as_uri()}#subdirectory=cli"
    environment.install(environment.url)
    yield environment
    shutil.rmtree(folder)


@pytest.fixture
def laptop(client, host, new_host, tmp_path):
    """Logged in to the service, with OpenSSH and no other program."""
    (tmp_path / "bin").mkdir()
    for program in ("ssh", "ssh-keygen"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    laptop = new_host(PATH=tmp_path / "bin")
    laptop.env.pop("PYTHONPATH")
    laptop.client = [client.box]
    laptop.cli("login", host.url, input=host.api.create_token("laptop").token)
    yield laptop
    host.api.revoke_token("laptop")


def test_it_brings_few_packages_and_all_that_it_imports(client):
    packages = client.packages()
    assert packages["box"].endswith("+client") and len(packages) <= 12, packages
    subprocess.run([client.python, "-I", "-c", IMPORT_ALL], check=True)


def test_the_sdk_runs_a_command(client, laptop, shared):
    code = f"import box_client; print(box_client.Client().box({shared!r}).run('echo $((6 * 7))').stdout)"
    assert subprocess.check_output([client.python, "-I", "-c", code], env=laptop.env).strip() == b"42"


def test_what_needs_more_says_what_to_install(laptop):
    for command in ("serve", "doctor"):
        assert "For the service, run deploy/install" in laptop.cli(command, status=1).stderr
    assert "pip install 'mcp" in laptop.cli("mcp", status=1).stderr


def test_the_command_drives_a_service_from_a_mac(client, laptop, shared, tmp_path):
    laptop.client = [client.python, "-I", "-c", MAC]
    (tmp_path / "notes").write_text("from afar")
    (tmp_path / ".env").write_text("PLACE=afar")
    laptop.cli("cp", tmp_path / "notes", f"{shared}:/dev/shm/notes")
    assert laptop.cli("exec", shared, "--", "cat", "/dev/shm/notes").stdout == "from afar"
    assert laptop.cli("ssh", shared, "rm -v /dev/shm/notes").stdout.startswith("removed")
    assert "no-such-box" in laptop.cli("set", "no-such-box", "--env-file", tmp_path / ".env", status=1).stderr
    assert "needs Linux" in laptop.cli("serve", status=1).stderr


def test_on_windows_every_command_loads_and_those_that_need_unix_say_so(client, laptop, shared):
    laptop.client = [client.python, "-I", "-c", WINDOWS]
    assert "ssh-config" in laptop.cli("--help").stdout
    assert shared in laptop.cli("list").stdout
    assert "Use WSL" in laptop.cli("exec", shared, "--", "true", status=255).stderr


async def test_with_its_extra_it_serves_mcp(client, laptop, shared, tmp_path):
    with_mcp = installing.Environment(tmp_path / "environment")
    with_mcp.install(f"box[mcp] @ {client.url}")
    server = mcp.StdioServerParameters(command=str(with_mcp.box), args=["mcp"], env=laptop.env)
    async with mcp.Client(server) as session:
        assert shared in (await session.call_tool("boxes", {})).content[0].text


def test_bash_completes_commands_and_boxes(host, shared):
    def completed(*words):
        script = (
            'eval "$(box completion bash)"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _box_completion box'
        )
        env = host.env | {"PATH": f"{Path(BOX).parent}:{host.env['PATH']}"}
        argv = ["bash", "-c", f'{script}; echo "${{COMPREPLY[*]}}"', "-", "box", *words]
        return subprocess.check_output(argv, env=env, text=True).split()

    assert completed("rest") == ["restart", "restore"]
    assert completed("ssh", shared[:-1]) == [shared]
