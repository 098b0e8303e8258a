"""The debian-systemd image, as people who want systemctl use it."""

import pytest

from tests.support.waiting import until

UNIT = """
[Service]
ExecStart=sleep infinity
ExecStop=sh -c 'echo stopped >> /workspace/stops'
[Install]
WantedBy=multi-user.target
"""


@pytest.mark.heavy(seconds=240)
def test_a_box_runs_systemd(host, new_box):
    box = new_box(image="debian-systemd")

    def has_booted_cleanly():
        def state():
            return host.run(box, "systemctl is-system-running").stdout.strip()

        until(lambda: state() in ("running", "degraded"), "it has booted")
        return state() == "running"

    def stops():
        return len(host.sh(box, "cat /workspace/stops").split())

    assert has_booted_cleanly(), host.sh(box, "systemctl --failed")
    assert host.sh(box, "hostname; cat /etc/machine-id").split() == [box, host.api.info(box).id]
    assert host.sh(box, "cat /etc/resolv.conf") == host.sh(
        box, "echo nameserver $(ip route show default | cut -d' ' -f3)"
    )
    assert host.sh(box, "systemctl list-units --no-legend --state=active '*.timer' '*getty*.service'") == ""

    host.sh(box, "sudo tee /etc/systemd/system/mine.service", stdin=UNIT)
    host.sh(box, "sudo systemctl enable --now mine; echo kept > /tmp/file; sleep infinity >/dev/null 2>&1 &")
    until(lambda: host.run(box, "pgrep -cx sleep").stdout == "2\n", "both have started")
    processes = host.sh(box, "pgrep -x sleep")
    host.cli("set", box, "--idle", "2s")
    host.wait_for_state(box, "asleep")
    host.cli("set", box, "--idle", "1h")
    assert host.sh(box, "sudo systemctl daemon-reexec; pgrep -x sleep") == processes
    assert has_booted_cleanly()

    host.api.restart(box)
    assert has_booted_cleanly()
    assert host.sh(box, "systemctl is-active mine; cat /tmp/file").split() == ["active", "kept"]
    assert stops() == 1

    host.sh(box, "touch /dev/shm/before; sudo reboot")
    assert host.sh(box, "ls /dev/shm") == "", "a command sent at once runs after the boot"
    assert has_booted_cleanly()
    assert stops() == 2

    host.sh(box, "sudo poweroff")
    host.wait_for_state(box, "stopped")
    assert has_booted_cleanly()
    assert stops() == 3
    assert host.api.info(box).notice is None
    host.cli("stop", box)
    host.check_file_system(box)
