"""The release's SDK and `box` command, against today's service."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from mcp import Client as McpClient
from mcp import StdioServerParameters

from tests.support import small_image
from tests.upgrade.release import SIZES, UpgradedHost

pytestmark = pytest.mark.heavy(seconds=110)

LIST_COMMANDS = """
import click
from box_cli.main import box
for name in box.list_commands(context := click.Context(box)):
    for verb in getattr(box.get_command(context, name), "commands", [""]):
        print(f"{name} {verb}".strip())
"""
# The first three do not call a service, and the others have tests of their own.
ELSEWHERE = {"serve", "doctor", "completion", "mcp", "forward"}
# A command, and something that it must print. Where nothing is given, a later line shows its effect.
SESSION = f"""
status                                                        | qcow2
image import own small.tar                                    | own
image build made --image own {" ".join(SIZES)} --script setup | made
image remove own                                              | own
image list                                                    | made
create dev --image made --env A=1 {" ".join(SIZES)}           | dev
set dev --idle 2h --label a                                   | dev
info dev                                                      | running
list                                                          | dev
exec dev --env B=2 -- sh -c 'echo $A$B $(cat /mark)'          | 12 built
ssh dev 'echo $A$A'                                           | 11
ssh-config dev                                                | Host dev
exec dev --detach -- echo detached                            |
sessions dev                                                  | echo detached
attach dev SESSION                                            | detached
exec dev --detach --tty                                       |
kill dev SESSION                                              | exited
cp tree dev:/workspace                                        |
cp setup dev:/workspace/tree                                  |
cp dev:/workspace/tree back                                   |
service add dev web -- sh -c 'echo hi; exec /.box/bin/busybox sleep 1d' | web
service list dev                                              | web
service logs dev web                                          | hi
service stop dev web                                          | stopped
service start dev web                                         | web
service restart dev web                                       | web
service remove dev web                                        | web
url dev                                                       | http://dev.localhost
wake-at dev @yearly --timezone UTC -- true                    | 01-01
network set dev --allow a.test                                | a.test
network add dev b.test                                        | b.test
network remove dev a.test                                     | b.test
network list dev                                              | b.test
secret set dev KEY --host b.test --from-file setup            | KEY
secret list dev                                               | b.test
secret remove dev KEY                                         | KEY
checkpoint dev -m first --wait                                | v1
exec dev -- rm /workspace/tree/leaf                           |
checkpoint dev                                                | v2
diff dev v1 v2 --path /workspace                              | /workspace/tree/leaf
restore dev@v1                                                | To undo
forget dev@v2                                                 | v2
history dev                                                   | first
fork dev copy                                                 | copy
delete copy --yes --purge                                     | copy
hold dev 0                                                    | dev
sleep dev                                                     | asleep
wake dev                                                      | dev
restart dev                                                   | dev
stop dev                                                      | stopped
archive dev                                                   | archived
recover dev --as again                                        | again
events dev --kind restored                                    | v1
verify                                                        | whole
prune                                                         | Freed
console --print                                               | #code=
key add key.pub                                               | SHA256:
key list                                                      | colleague
key remove colleague                                          | Removed colleague
token create other --role read                                | box_
token list                                                    | other
token revoke other                                            | Revoked other
login URL                                                     | Logged in
logout                                                        | Logged out
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory, release):
    host = UpgradedHost(tmp_path_factory.mktemp("clients")).start()
    host.client = [release.box]
    yield host
    host.close()


@pytest.fixture
def desk(tmp_path):
    (tmp_path / "small.tar").write_bytes(small_image.archive())
    (tmp_path / "setup").write_text("echo built > /mark")
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/leaf").write_text("leaf")
    keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "colleague", "-f", tmp_path / "key"]
    subprocess.run(keygen, check=True)
    return tmp_path


@pytest.fixture(scope="module")
def box(host):
    return host.create_small("box").name


def test_every_call_of_the_released_sdk_works(host, release, desk):
    argv = [release.python, "-P", Path(__file__).with_name("sdk_program.py"), "small.tar", "key.pub"]
    done = subprocess.run(argv, env=host.env, cwd=desk, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_a_program_written_for_the_released_sdk_works_with_todays(new_host, desk):
    argv = [sys.executable, "-P", Path(__file__).with_name("sdk_program.py"), "small.tar", "key.pub"]
    env = new_host().start().env | {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    done = subprocess.run(argv, env=env, cwd=desk, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_released_command_works(host, release, desk):
    steps = [[part.strip() for part in line.split("|")] for line in SESSION.strip().splitlines()]
    argv = [release.python, "-P", "-c", LIST_COMMANDS]
    commands = subprocess.check_output(argv, env=host.env, text=True).splitlines()
    missed = {each for each in commands if not any(f"{line} ".startswith(f"{each} ") for line, _ in steps)}
    assert missed == ELSEWHERE

    known = {"URL": host.url}
    for line, expected in steps:
        words = [known.get(word, word) for word in shlex.split(line)]
        said = host.cli(*words, cwd=desk, input=host.token if words[0] == "login" else "").stdout
        assert expected in said, line
        if "--detach" in words:
            known["SESSION"] = said.strip()
    assert {path.name: path.read_text() for path in (desk / "back").iterdir()} == {
        "leaf": "leaf",
        "setup": "echo built > /mark",
    }


def test_the_released_command_forwards_a_port(host, release, box):
    host.sh(box, "echo forwarded > /workspace/page; /.box/bin/busybox httpd -p 8000 -h /workspace")
    argv = [release.box, "forward", box, "0:8000"]
    with subprocess.Popen(argv, env=host.env, stdout=subprocess.PIPE, text=True) as forward:
        try:
            address = re.search(r"127\.0\.0\.1:\d+", forward.stdout.readline())[0]
            assert httpx.get(f"http://{address}/page", trust_env=False, timeout=60).text == "forwarded\n"
        finally:
            forward.terminate()


async def test_the_released_command_serves_mcp(host, release, box):
    server = StdioServerParameters(command=str(release.box), args=["mcp"], env=host.env)
    async with McpClient(server) as client:
        for tool, arguments, expected in (
            ("write", {"path": "/workspace/note", "content": "one"}, "note"),
            ("edit", {"path": "/workspace/note", "old_text": "one", "new_text": "two"}, "note"),
            ("read", {"path": "/workspace/note"}, "two"),
            ("run", {"command": "cat /workspace/note"}, "two"),
        ):
            result = await client.call_tool(tool, {"box": box, **arguments})
            assert not result.is_error and expected in result.content[0].text, result
