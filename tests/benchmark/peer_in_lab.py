"""The part `peer` for a machine without KVM. The services and their clients all run in the lab."""

import contextlib
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

from box_images import cache
from tests.benchmark import memory, peer
from tests.benchmark.figures import Figure
from tests.benchmark.needs import Needs
from tests.benchmark.service import serving
from tests.lab.image import CHECKOUT
from tests.lab.machine import Lab

NEEDS = Needs(disk=15, memory=8, minutes=20, root=True)
LABS_PYTHON = ("--python-version=3.11", "--platform=manylinux_2_28_x86_64")
# On the lab's ext4 disk, for every side: microsandbox needs extended attributes, which its tmpfs lacks.
FOLDER, CACHE, WHEELS = Path("/srv/work"), Path("/srv/images"), "/mnt/wheels"


def figures(folder, cache_folder, runs):
    wanted = list(map(peer.requirement, peer.VERSIONS))

    def download(target):
        argv = [sys.executable, "-m", "pip", "download", *peer.PIP_OPTIONS, *LABS_PYTHON, "--dest", target]
        subprocess.run([*argv, *wanted], check=True, stdout=sys.stderr)

    wheels = cache.entry(cache_folder, "peer-wheels", f"{wanted} {LABS_PYTHON}", download)
    with contextlib.redirect_stdout(sys.stderr):
        lab = Lab(folder).start()
    try:
        packed = subprocess.check_output(["tar", "-c", "."], cwd=wheels)
        lab.sh(f"mkdir {WHEELS} {FOLDER} && tar -x -C {WHEELS}", input=packed)
        command = f"PIP_NO_INDEX=1 PIP_FIND_LINKS={WHEELS} .venv/bin/python -m {__name__} {runs}"
        done = lab.run(f"cd {CHECKOUT} && {command}")
    finally:
        lab.stop()
        (folder / "ssh").unlink(missing_ok=True)  # ssh may be removing its control socket just now.
    for line in done.stdout.splitlines():
        figure = Figure(**json.loads(line))
        yield dataclasses.replace(figure, what=f"{figure.what}, in the lab")
    assert done.returncode == 0, f"it failed in the lab\n{done.stderr.decode(errors='replace')}"


if __name__ == "__main__":
    with serving(FOLDER, CACHE) as host:
        for figure in peer.figures(host, int(sys.argv[1])):
            print(json.dumps(dataclasses.asdict(figure)))
        # An emulated VM's memory says little of one under KVM.
        idle = memory.idle_boxes(host, memory=f"{peer.MEMORY}M", cpus=peer.CPUS, disk="2G")
        print(json.dumps(dataclasses.asdict(idle)))
