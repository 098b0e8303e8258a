import subprocess
import sys
from pathlib import Path

import pytest

SCHEMATHESIS = str(Path(sys.executable).with_name("schemathesis"))
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# These would leave the others no box, no token, or a box of a size that has no template.
LAST = r"^(PATCH|DELETE) /v1/(boxes/\{name\}|tokens/\{id\})$|^POST /v1/tokens/\{id\}/rotate$"
# This gives the box a name that the others do not know.
RENAME = r"^POST /v1/boxes/\{name\}/rename$"
# These would dial the registries that it makes up, and boot VMs of any size.
NEVER = r"^POST /v1/images/"
# Following and waiting would only take time.
CONFIGURATION = """
hooks = "hooks"
[parameters]
"path.name" = "fuzzed"
"query.follow" = false
"query.wait" = 0
"""
HOOKS = """
import schemathesis
schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
"""


@pytest.mark.heavy(seconds=180)
def test_schemathesis_finds_no_server_error_and_no_answer_that_breaks_the_schema(new_host, bucket, tmp_path):
    host = new_host(BOX_BUCKET=bucket).start()
    host.create("fuzzed")
    # The quota keeps it from starting a VM for every name that it makes up.
    token = host.api.create_token("schemathesis", max_boxes=1).token
    (tmp_path / "schemathesis.toml").write_text(CONFIGURATION)
    (tmp_path / "hooks.py").write_text(HOOKS)

    def run(*options):
        done = subprocess.run(
            [
                *(SCHEMATHESIS, "run", f"{host.url}/schema/openapi.json", "--checks", CHECKS, *options),
                *("--header", f"Authorization: Bearer {token}", "--phases", "coverage,fuzzing"),
                *("--max-examples", "8", "--generation-deterministic", "--request-timeout", "300"),
                *("--suppress-health-check", "all", "--warnings", "off", "--no-color"),
            ],
            cwd=tmp_path,
            env={**host.env, "NO_PROXY": "*"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        print(done.stdout)

    run("--exclude-name-regex", f"{RENAME}|{LAST}|{NEVER}")
    assert "schemathesis" in [each.name for each in host.api.tokens()]
    assert host.api.history("fuzzed"), "its requests did not reach the box"
    run("--include-name-regex", RENAME)
    (box,) = host.api.boxes()
    host.api.rename(box.name, "fuzzed")
    run("--include-name-regex", LAST)
