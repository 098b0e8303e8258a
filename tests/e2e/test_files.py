"""Files on a real guest's ext4."""

import os
import subprocess
import sys

import pytest

from box_client import errors
from tests.support import trees
from tests.support.manual import blocks_under, run_as_reader

pytestmark = pytest.mark.heavy(seconds=25)

AWKWARD = "-a b'\"$(x)%20&?#é\n.txt"


def test_a_full_box_says_how_to_get_more_room(host, box):
    host.run(box, "fallocate -l $(($(df --output=avail -B1 . | tail -1) - 2000000)) filler")
    with pytest.raises(errors.DiskFull, match="--disk"):
        host.api.write_file(box, "file", [bytes(30 << 20)])


def test_a_large_file_is_copied_past_the_page_cache_and_with_what_is_only_there(host, box):
    def cached():
        return int(host.sh(box, "grep ^Cached: /proc/meminfo").split()[1]) << 10

    data, before = os.urandom((40 << 20) + 1234), cached()
    host.api.write_file(box, "large", [data])
    assert b"".join(host.api.read_file(box, "large")) == data
    assert cached() - before < len(data) // 2
    host.sh(box, "printf new | dd of=large conv=notrunc; printf end >> large")
    assert b"".join(host.api.read_file(box, "large")) == b"new" + data[3:] + b"end"
    host.api.write_file(box, "/dev/shm/large", [data])
    assert b"".join(host.api.read_file(box, "/dev/shm/large")) == data


def test_cp_carries_files_and_folders_both_ways_and_between_boxes(host, shared, box, tmp_path):
    tree = tmp_path / "tree"
    (tree / "deep" / ("long" * 40) / "empty").mkdir(parents=True)
    (tree / AWKWARD).write_bytes(os.urandom(100_000))
    (tree / "run.sh").write_text("#!/bin/sh\necho ran\n")
    (tree / "run.sh").chmod(0o755)
    (tree / "link").symlink_to("run.sh")

    host.cli("cp", tree, f"{shared}:/workspace")
    assert host.sh(shared, "/workspace/tree/link; stat -c %U /workspace/tree/run.sh").split() == [
        "ran",
        "agent",
    ]
    host.cli("cp", f"{shared}:/workspace/tree", f"{box}:-renamed")
    host.cli("cp", f"{box}:~/-renamed", tmp_path / "back")
    subprocess.run(["diff", "-r", "--no-dereference", tree, tmp_path / "back"], check=True)
    assert os.access(tmp_path / "back/run.sh", os.X_OK)

    host.cli("cp", tree / "run.sh", f"{box}:")
    host.cli("cp", f"{box}:run.sh", ".", cwd=tmp_path)
    assert subprocess.check_output([tmp_path / "run.sh"]) == b"ran\n"


def test_the_manuals_copies_arrive_with_their_holes(host, box, tmp_path):
    def do(heading, language, *program):
        (block,) = blocks_under("files", heading, language)
        script = block.replace("dev:", f"{box}:").replace('"dev"', f'"{box}"')
        return run_as_reader(host, "env", "-C", tmp_path, *program, "-c", script)

    for name in ("notes.md", "project/report.pdf", "project/a.log", "project/node_modules/left/out"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    # Each is far larger than the box's disk, so it could not arrive without its holes.
    size, offsets = 100 << 30, range(4096, 99 << 30, 3 << 30)
    for name in ("disk.img", "project/data.img"):
        trees.with_holes(tmp_path / name, size, offsets)

    do("Copying", "sh", "bash", "-e", "-o", "pipefail")
    assert host.sh(box, "ls /workspace/project /tmp/project").split().count("data.img") == 2
    assert host.sh(box, "ls /workspace/project").split() == ["data.img", "report.pdf"]
    assert (tmp_path / "results/report.pdf").read_text() == "project/report.pdf"
    host.cli("cp", f"{box}:/tmp/project/data.img", tmp_path / "single.img")
    subprocess.run(["tar", "-xf", "project.tar.gz", "-C", "results"], cwd=tmp_path, check=True)
    for name in ("results/inbox/disk.img", "results/project/data.img", "single.img"):
        assert (tmp_path / name).stat().st_size == size and trees.room(tmp_path / name) < 1 << 20
        with (tmp_path / name).open("rb") as file:
            found = [os.pread(file.fileno(), 40, offset - 8).strip(b"\0") for offset in offsets]
        assert found == [b"at %d" % offset for offset in offsets]

    assert do("From Python", "python", sys.executable).startswith("final.pdf file agent 18 20")
    assert (tmp_path / "out/final.pdf").read_text() == "project/report.pdf"
    assert host.sh(box, "pwd; ls ..", cwd="~/inbox").split() == ["/home/agent/inbox", "inbox"]
