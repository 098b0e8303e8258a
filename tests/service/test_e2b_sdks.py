"""E2B's Python SDK on fake VMs, so that every run tries most of what tests/clients does by turns."""

import pytest

from tests.support import e2b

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
