"""E2B's own SDKs and the frameworks that are built on them, unmodified, against real VMs."""

import json
import subprocess

import pytest

from tests.support import e2b, node
from tests.support.host import Host

EVERY_CLIENT = pytest.mark.parametrize(
    ("packages", "style"),
    [(e2b.CURRENT, "blocking"), (e2b.CURRENT, "async"), (e2b.OLDER, "blocking"), (e2b.OLDER, "async")],
    ids=["2.68-blocking", "2.68-async", "2.31-blocking", "2.31-async"],
)


@pytest.fixture(scope="module")
def own_host(tmp_path_factory, common_bucket):
    host = Host(tmp_path_factory.mktemp("e2b"), BOX_BUCKET=common_bucket).start()
    e2b.warm_up(host, "base")
    yield host
    host.close()


@pytest.fixture
def env(own_host):
    key = own_host.json("token", "create", "client")["e2b_key"]
    yield e2b.variables(own_host, key)
    own_host.api.revoke_token("client")
    left = own_host.api.boxes()
    for box in left:
        own_host.api.delete(box.name, purge=True)
    assert left == []


def test_a_story_with_the_python_sdk(env):
    e2b.run_suite(e2b.CURRENT, "sdk_suite.py", env, "-k", "a_story")


@pytest.mark.heavy(seconds=90)
@EVERY_CLIENT
def test_every_method_of_the_python_sdk(env, packages, style):
    e2b.run_suite(packages, "sdk_suite.py", env | {"SUITE_STYLE": style})


@pytest.mark.heavy(seconds=250)
@pytest.mark.timeout(2400)
def test_the_code_interpreter(own_host, env):
    e2b.warm_up(own_host, "code-interpreter")
    e2b.run_suite(e2b.CURRENT, "interpreter_suite.py", env)


@pytest.mark.heavy(seconds=80)
def test_the_sandbox_of_openai_agents(env):
    e2b.run_suite(e2b.OPENAI_AGENTS, "openai_suite.py", env)


@pytest.mark.heavy(seconds=140)
def test_langchains_standard_tests(env):
    e2b.run_suite(e2b.LANGCHAIN, "langchain_suite.py", env, "--asyncio-mode=auto")


@pytest.mark.heavy(seconds=40)
def test_the_npm_package(env):
    folder = node.install("e2b@2.62.1")
    program = (e2b.PROGRAMS / "program.mjs").read_text()
    argv = [folder / node.NODE, "--input-type=module", "--eval", program]
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "ran": "hëllo user\n",
        "failed": [True, 3, "no\n"],
        "timedOut": True,
        "listed": [[True, "cat"]],
        "fed": "fed",
        "killed": True,
        "resized": True,
        "changes": ["create ü.txt", "write ü.txt"],
        "files": [["2", 2], ["streamed", 2_000_000], ["ü.txt", 5]],
        "bytes": [0, 255],
        "missing": True,
        "signed": "posted",
        "found": [True],
        "measured": True,
        "paused": ["paused", False],
        "gone": [False, True],
        "copied": "tëxt",
        "forgotten": True,
    }
