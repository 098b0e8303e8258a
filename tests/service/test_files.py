import hashlib
import os

import pytest

from tests.support.file_changes import CHANGES, LIST, PREPARE
from tests.support.marks import also_on_qemu

AWKWARD = "-a b'\"$(x)%20&?#é\n.txt"


def test_bytes_go_in_and_out_under_any_name(host, shared):
    data, route, query = (
        os.urandom(5 << 20),
        f"/v1/boxes/{shared}/files",
        {"path": f"/workspace/new/{AWKWARD}"},
    )
    assert host.http.put(route, params={**query, "mode": "640"}, content=data).json()["size"] == len(data)
    assert host.http.get(route, params=query).content == data
    assert host.sh(shared, ["stat", "-c", "%U %a", query["path"]]) == "agent 640"
    host.http.put(route, params=query, content=b"").raise_for_status()
    assert host.http.get(route, params=query).content == b""


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/missing", 404),
        ("GET", "/etc/shadow", 403),
        ("GET", "/etc", 400),
        ("GET", "/dev/zero", 400),
        ("PUT", "/etc/passwd", 403),
        ("PUT", "/workspace", 400),
    ],
)
def test_a_path_that_cannot_be_used_is_named(host, shared, method, path, status):
    answer = host.http.request(method, f"/v1/boxes/{shared}/files", params={"path": path})
    assert answer.status_code == status
    assert path in answer.json()["message"]


def test_an_upload_that_breaks_off_leaves_the_old_content(host, shared):
    def breaking():
        yield b"new" * 2_000_000
        raise KeyError

    host.sh(shared, "mkdir broken; echo old > broken/file")
    with pytest.raises(KeyError):
        host.api.write_file(shared, "broken/file", breaking())
    host.sh(shared, "until [ $(ls -A broken) = file ]; do sleep 0.1; done 2>/dev/null", timeout=60)
    assert host.sh(shared, "cat broken/file") == "old"


@also_on_qemu(seconds=20)
def test_transfers_carry_on_through_a_memory_checkpoint_and_a_sleep(new_host):
    def interrupted(pieces):
        interruptions = {
            10 << 20: lambda: host.cli("checkpoint", "busy", "--memory"),
            20 << 20: lambda: (host.cli("sleep", "busy", "--force"), host.sh("busy", "true")),
        }
        passed = 0
        for piece in pieces:
            yield piece
            passed += len(piece)
            if interruptions and passed >= min(interruptions):
                interruptions.pop(min(interruptions))()
        assert not interruptions

    host = new_host().start()
    host.create("busy")
    pieces = [os.urandom(1_000_003) for _ in range(48)]  # More than all the buffers on the way hold.
    host.api.write_file("busy", "file", interrupted(pieces))
    returned = b"".join(interrupted(host.api.read_file("busy", "file")))
    assert hashlib.sha256(returned).digest() == hashlib.sha256(b"".join(pieces)).digest()


def test_a_cp_that_fails_says_so_and_changes_nothing(host, shared, tmp_path):
    (tmp_path / "file").write_text("mine")
    assert "/missing" in host.cli("cp", f"{shared}:/missing", tmp_path / "file", status=1).stderr
    assert "Permission denied" in host.cli("cp", f"{shared}:/etc/shadow", tmp_path / "file", status=1).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert "Permission denied" in host.cli("cp", tmp_path, f"{shared}:/etc", status=2).stderr
    host.sh(shared, "mkdir half; touch half/open; sudo install -m 600 /etc/hosts half/secret")
    assert "--user root" in host.cli("cp", f"{shared}:half", tmp_path, status=1).stderr
    host.cli("cp", "--user", "root", f"{shared}:/home/agent/half", tmp_path)
    assert (tmp_path / "half/secret").read_text()


@pytest.mark.parametrize(("change", "expected"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_flushed_before_its_call_returns(host, box, tmp_path, change, expected):
    host.sh(box, PREPARE)
    change(host, box, tmp_path)
    host.vm_of(box).kill()
    host.wait_for_state(box, "stopped")
    assert host.sh(box, LIST).split() == expected.split()
