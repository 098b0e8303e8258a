import os

import pytest

from tests.support.host import COUNTER, NEXT_COUNT, copy_of_cache
from tests.support.other_qemu import other_qemu
from tests.support.relay import greeter_for
from tests.support.story import live_in_a_box_and_lose_its_host


@pytest.mark.heavy(seconds=200)
def test_a_box_is_lived_in_rewound_and_recovered_after_its_host_is_lost(new_host, s3, tmp_path, shared):
    cache = copy_of_cache(tmp_path / "cache")
    host = new_host(**s3.new_bucket(), BOX_CACHE=cache).start()
    live_in_a_box_and_lose_its_host(host)


@pytest.mark.heavy(seconds=60)
def test_the_other_supported_qemu_runs_boxes_and_takes_over_their_disks(new_host):
    folder, version = other_qemu()
    host = new_host().start()
    host.create("moved")
    host.sh("moved", f"echo kept > file; {COUNTER}")
    host.api.sleep("moved")
    host.stop()

    host.env["PATH"] = f"{folder}{os.pathsep}{host.env['PATH']}"
    assert f"version {version}" in host.cli("doctor").stdout
    host.start()
    assert host.sh("moved", "cat file") == "kept"
    if version == "7.2":  # Its CPU lacks features of the later one's.
        assert "QEMU" in host.api.info("moved").notice
        host.sh("moved", COUNTER)
    for round in range(1, 12):
        assert host.sh("moved", f"echo {round} > file; {NEXT_COUNT}") == str(round)
        host.api.checkpoint("moved")
        if round % 5 == 0:
            host.api.sleep("moved")
    with greeter_for(host, "moved") as assert_is_relayed:
        host.kill()
        host.start()
        assert_is_relayed()
    host.cli("set", "moved", "--disk", "3G")
    assert 2800 < int(host.sh("moved", "df --output=size -BM / | tail -1 | tr -dc 0-9")) <= 3072
    assert host.sh("moved", NEXT_COUNT) == "12"
    assert str(folder.parent) in host.vm_of("moved").exe()
    host.api.restore("moved", "v3")
    assert host.sh("moved", "cat file") == "3"
    host.wait_for_uploads()
    assert "failed" not in host.log.read_text()
