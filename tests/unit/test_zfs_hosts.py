"""Hosts whose ZFS is set up in a way that harms boxes. The lab's OpenZFS is too old to have blk-mq."""

import asyncio
import os
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from box_app.daemon import doctor
from box_storage.errors import VolumeError
from box_storage.volumes import zfs, zfs_calls


@pytest.mark.parametrize(("over_home", "result"), [("zfs", "warning"), ("ext4", "ok")])
def test_a_home_on_zfs_gets_its_warning_with_qcow2_volumes_too(tmp_path, monkeypatch, over_home, result):
    monkeypatch.setenv("BOX_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("BOX_ZFS_DATASET", raising=False)
    mounts = [("/", "zfs"), (str(tmp_path), "autofs"), (str(tmp_path), over_home)]
    listed = [SimpleNamespace(mountpoint=path, fstype=kind) for path, kind in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    assert asyncio.run(doctor._volumes())[0] == result


@pytest.fixture
def module(tmp_path, monkeypatch):
    """The kernel module's folder in sysfs, on a host where all else is well."""
    (tmp_path / "module/zfs/parameters").mkdir(parents=True)
    exists = os.path.exists
    monkeypatch.setattr(os.path, "exists", lambda path: path == "/sys/module/zfs" or exists(path))
    monkeypatch.setattr(zfs, "SYSFS", tmp_path, raising=False)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(zfs_calls, "library", lambda: SimpleNamespace(lzc_exists=lambda name: True))
    monkeypatch.setattr(zfs_calls, "command", lambda *arguments: [])
    monkeypatch.setattr(zfs_calls, "find_device", lambda name: Path("/dev/zd16"))
    return tmp_path / "module/zfs"


def test_blk_mq_is_refused_where_it_ignores_flushes(module):
    (module / "parameters/zvol_use_blk_mq").write_text("1\n")
    for version in ("2.2.2-0ubuntu9", "2.2.8-1", "2.3.2-2", "2.3.4-1~bpo13+1", "2.3.99-1"):
        (module / "version").write_text(f"{version}\n")
        with pytest.raises(VolumeError, match=r"zvol_use_blk_mq=1, .* ignores flushes"):
            zfs.check("tank/box")
    for version in ("2.2.9-1", "2.2.10-pve1", "2.3.5-1", "2.4.0-1"):
        (module / "version").write_text(f"{version}\n")
        zfs.check("tank/box")


async def test_a_zvol_that_appeared_under_blk_mq_is_given_to_no_vm(module, tmp_path):
    (module / "parameters/zvol_use_blk_mq").write_text("0\n")
    (module / "version").write_text("2.3.2-2\n")
    volumes = zfs.ZfsVolumes("tank/box", "home")
    assert (await volumes.device("box", "head")).path.name == "zd16"
    (tmp_path / "block/zd16/mq").mkdir(parents=True)
    with pytest.raises(VolumeError, match="ignores flushes"):
        await volumes.device("box", "head")
