import json

import pytest

pytestmark = pytest.mark.heavy(seconds=25)


def test_an_agent_looks_after_its_own_box(host, box):
    assert "box checkpoint" in host.sh(box, "cat /.box/README.md")
    made = json.loads(host.sh(box, "box checkpoint --memory --json -m 'by; $itself'"))
    assert [(each.id, each.comment, each.memory) for each in host.api.history(box) if not each.automatic] == [
        (made["id"], "by; $itself", True)
    ]
    assert "by; $itself" in host.sh(box, "sudo mv /usr/bin/python3 /usr/bin/gone; bash -lc 'box history'")
    host.sh(
        box,
        "cd /workspace; box hold 1h && box wake-at @daily -- echo -n hi && box service add nap -- sleep 999",
    )
    assert any("it is held" in reason for reason in host.api.info(box).awake_because)
    assert [(each.cron, each.command) for each in host.api.wakes(box)] == [
        ("0 0 * * *", ["echo", "-n", "hi"])
    ]
    assert [(each.name, each.cwd) for each in host.api.services(box)] == [("nap", "/workspace")]
    assert host.sh(box, "box service stop nap") == "nap is stopped."
    refused = host.run(box, "box wake-at yesterday")
    assert (refused.exit_code, "is not a time" in refused.stderr) == (2, True)
