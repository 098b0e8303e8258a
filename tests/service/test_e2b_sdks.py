"""E2B's Python SDK on fake VMs, so that every run tries most of what tests/clients does by turns."""

import pytest

from tests.support import e2b
from tests.support.certificates import self_signed
from tests.support.manual import blocks_under, run_as_reader

# A fake VM's processes are not copied, and it has no network.
NEED_A_REAL_VM = "processes_survive or network_rules or every_public_method"


@pytest.mark.parametrize(
    ("packages", "style"),
    [(e2b.CURRENT, "async"), (e2b.OLDER, "blocking")],
    ids=["2.68-async", "2.31-blocking"],
)
def test_the_python_sdk(new_host, packages, style):
    host = new_host().start()
    env = e2b.variables(host, host.json("token", "create", "client")["e2b_key"])
    e2b.run_suite(packages, "sdk_suite.py", env | {"SUITE_STYLE": style}, "-k", f"not ({NEED_A_REAL_VM})")


def test_the_manuals_three_variables_are_enough(new_host):
    host = new_host().start()
    [setting], [program] = (blocks_under("moving", "From E2B", kind) for kind in ("sh", "python"))
    # Should the variables be empty, the SDK must not be left to its own addresses.
    script = f'{setting}test "$E2B_API_URL $E2B_SANDBOX_URL" = "{host.url} {host.url}"\n"$@"'
    argv = ["bash", "-ec", script, "-", e2b.python_with(*e2b.CURRENT), "-c", program]
    assert run_as_reader(host, *argv, E2B_DOMAIN="localhost") == "Hello\n"


@pytest.mark.parametrize("packages", [e2b.CURRENT, e2b.OLDER], ids=["2.68", "2.31"])
def test_over_tls_where_the_clients_would_rather_speak_http_2(new_host, tmp_path, packages):
    host = new_host(BOX_TLS_CERT=(certificate := self_signed(tmp_path / "both.pem"))).start()
    env = e2b.variables(host, host.json("token", "create", "client")["e2b_key"])
    assert env["E2B_API_URL"].startswith("https://")
    e2b.run_suite(packages, "sdk_suite.py", env | {"SSL_CERT_FILE": str(certificate)}, "-k", "a_story")
