import os

import pytest

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", LANGSMITH_TEST_TRACKING="false")

from langchain_tests.integration_tests.sandboxes import SandboxIntegrationTests as Standard

from box_client import errors
from box_client.deepagents import BoxSandbox
from tests.support.loopback import only_loopback  # noqa: F401

pytestmark = pytest.mark.usefixtures("only_loopback")

# Tests of langchain-tests 1.1.9 that contradict what deepagents 0.7.32 documents and does in BaseSandbox.
RELATIVE = "expects relative paths; BaseSandbox.glob gives absolute ones, on which its deny rules depend"
CONTRADICTIONS = {
    "test_write_existing_file_fails": "expects a refusal; BaseSandbox.write overwrites",
    "test_glob_with_directories": "expects folders; BaseSandbox.glob matches only regular files",
    "test_glob": RELATIVE,
    "test_glob_basic_pattern": RELATIVE,
    "test_glob_hidden_files_explicitly": RELATIVE,
    "test_glob_with_character_class": RELATIVE,
    "test_glob_with_question_mark": RELATIVE,
}


@pytest.mark.heavy(seconds=200)
class TestLangChainStandard(Standard):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, host, shared):
        yield BoxSandbox(host.api.box(shared))
        host.sh(shared, "rm -rf /tmp/test_sandbox_ops")

    @pytest.fixture(autouse=True)
    def expect_contradictions(self, request):
        if reason := CONTRADICTIONS.get(request.node.name):
            request.applymarker(pytest.mark.xfail(strict=True, raises=AssertionError, reason=reason))


def test_glob_gives_absolute_paths_of_files(host, shared):
    """What the contradictory tests of glob would have covered."""
    host.sh(shared, "mkdir -p /tmp/glob/folder && cd /tmp/glob && touch a1.py b2.txt .hidden folder/c3.py")
    sandbox = BoxSandbox(host.api.box(shared))
    expected = {"*": ["a1.py", "b2.txt", "folder/c3.py"], ".*": [".hidden"], "[ab]?.py": ["a1.py"]}
    for pattern, names in expected.items():
        found = sorted(match["path"] for match in sandbox.glob(pattern, "/tmp/glob").matches)
        assert found == [f"/tmp/glob/{name}" for name in names]
    host.sh(shared, "rm -r /tmp/glob")


def test_commands_keep_their_order_and_limits(host, shared):
    sandbox = BoxSandbox(host.api.box(shared), cwd="/workspace", timeout=1)
    done = sandbox.execute("pwd; echo two >&2; echo three; exit 4", timeout=120)
    assert (done.output, done.exit_code) == ("/workspace\ntwo\nthree\n", 4)
    killed = sandbox.execute("sleep 600")
    assert killed.exit_code == 124 and "killed after 1 s" in killed.output
    assert "NUL" in sandbox.execute("echo \0").output


def test_file_errors_are_told_apart(host, shared):
    answers = BoxSandbox(host.api.box(shared)).download_files(["/etc", "/etc/shadow", "/absent", "relative"])
    expected = ["is_directory", "permission_denied", "file_not_found", "invalid_path"]
    assert [answer.error for answer in answers] == expected
    with pytest.raises(errors.NotFound, match="no box named"):
        BoxSandbox(host.api.box("absent")).download_files(["/etc/hostname"])
