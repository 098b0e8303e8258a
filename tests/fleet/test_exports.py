"""Exports and imports, through any host."""

import io
import os

import pytest

from box_client import errors
from tests.support import exports
from tests.support.waiting import until


def test_any_host_exports_and_imports_and_a_name_is_taken_once(trio):
    a, b, c = trio
    a.create("source", host="a")
    a.sh("source", "head -c 20M /dev/urandom > big; sha256sum big > sum")
    b.api.export("source", saved := io.BytesIO())
    file = saved.getvalue()
    assert b.api.import_box(file, "far", host="c").host == "c"
    a.sh("far", "sha256sum -c sum")
    with pytest.raises(errors.NameTaken):
        b.api.import_box(file, "far", host="a")

    for bad, cause in [(file[:-1000], "cut short"), (file[:5000] + file[6000:], "damaged")]:
        with pytest.raises(errors.Invalid, match=cause):
            b.api.import_box(bad, "placed", host="c")
    assert os.listdir(c.home / "volumes") == [c.api.info("far").id]

    def breaking_off():
        yield file[: len(file) // 2]
        until(lambda: [*c.home.glob("volumes/fill*")], "the other host is writing the disk")
        raise InterruptedError

    with pytest.raises((InterruptedError, errors.Unreachable)):
        b.api.import_box(breaking_off(), "broken", host="c")
    until(lambda: not [*c.home.glob("volumes/fill*")], "the disk has gone")

    b.api.drain_host("b")
    assert b.api.import_box(file, "placed").host != "b"
    b.api.resume_host("b")
    b.sh("placed", "sha256sum -c sum")
    assert [box.name for box in c.api.boxes()] == ["far", "placed", "source"]


def test_an_import_that_no_host_has_room_for_is_refused_before_its_disk_is_sent(trio):
    huge = exports.disk(0, 4 << 40, realsize=4 << 40, size=(4 << 40) + 512)
    with pytest.raises(errors.DiskFull, match="No host can take the box"):
        trio[0].api.import_box(exports.packed(exports.description(disk=4 << 40), huge))
