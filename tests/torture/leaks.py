"""Compares what a host has, in processes and files, with what its catalog accounts for."""

import os

import psutil

from box_storage.volumes import layers

# The helper that starts VMs, and the spare namespace that it keeps.
HELPERS = 2


def leaks(host):
    """Empty once the work in the background has finished, or something has leaked."""
    boxes = host.api.boxes()
    spares = set(host.spares())
    running = sum(box.state == "running" for box in boxes) + int(host.metric("box_spares"))
    found = (
        []
        if len(vms := host.vms()) == running
        else [f"{len(vms)} VMs for {running} running boxes and spares"]
    )
    if len(helpers := _helpers(host, vms)) > HELPERS:
        found.append(f"processes {helpers}")
    ids = {box.id for box in boxes}
    if len(spares) != host.metric("box_spares") or spares & ids:
        found.append(f"the spares {spares}")
    found += [f"the row of {each}" for (each,) in host.catalog("select id from boxes") if each not in ids]
    for folder in ("volumes", "machines", "memories", "fills"):
        found += [
            f"{folder}/{name}"
            for name in os.listdir(host.home / folder)
            if name.removeprefix("spare-") not in ids | spares
        ]
    for box in boxes:
        found += _unneeded_files(host, box)
    return found + [str(path) for path in host.home.rglob("*.partial")]


def _helpers(host, vms):
    def is_ours(process):
        return (process.info["environ"] or {}).get("BOX_HOME") == str(host.home)

    processes = filter(is_ours, psutil.process_iter(["environ", "cmdline"]))
    accounted_for = {host.process.pid, *(vm.pid for vm in vms)}
    return [each.info["cmdline"] for each in processes if each.pid not in accounted_for]


def _unneeded_files(host, box):
    rows = host.catalog(
        "select head, null from boxes where id=?1 "
        "union select snapshot, memory from checkpoints where box_id=?1",
        box.id,
    )
    volume, memories = host.home / "volumes" / box.id, host.home / "memories" / box.id
    needed = {*layers.reachable(volume, [layer for layer, _ in rows if layer]), *(name for _, name in rows)}
    unneeded = [path for folder in (volume, memories) for path in folder.glob("*") if path.name not in needed]
    if box.state in ("stopped", "archived"):
        unneeded += (host.home / "machines" / box.id).glob("ram*")
    return [str(path.relative_to(host.home)) for path in unneeded]
