"""Box beside other products that run microVMs, with the same root file system, size and disk. Needs KVM."""

import contextlib
import os
import select
import statistics
import subprocess
import sys
import time
import venv
from collections import defaultdict
from pathlib import Path

import psutil

from box_client.types import CreateBox
from box_images import cache
from tests.benchmark.figures import Figure, milliseconds, timed
from tests.support import containers, small_image

VERSIONS = {"microsandbox": "0.7.11", "BoxLite": "0.10.8"}
# Wheels alone: a build could fetch anything.
PIP_OPTIONS = ("--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:")
IMAGE, MEMORY, CPUS = "peer", 1024, 1
TRUE = ["/bin/true"]
COMMANDS = 5
STEP_DEADLINE = 600
LEAST_PAUSE, LONGEST_PAUSE, QUIET_PERCENT = 3, 15, 25
STEPS = {"create": "Create to first command", "command": "A command", "start": "Wake to first command"}
# Box's step, and the product and the step that it is compared with.
ROWS = (
    ("create", "microsandbox", "create", ""),
    ("create", "microsandbox", "restore", ", from a snapshot with memory"),
    ("create", "microsandbox", "fork", ", as a fork of a paused sandbox"),
    ("create", "BoxLite", "create", ""),
    ("command", "microsandbox", "command", ""),
    ("command", "BoxLite", "command", ""),
    ("start", "microsandbox", "start", ", after a stop"),
    ("start", "microsandbox", "restore", ", from a snapshot with memory"),
    ("start", "BoxLite", "start", ", after a stop"),
)


class PeerFailed(Exception):
    pass


def figures(host, runs):
    folder, times, failures = host.folder / "peer", defaultdict(list), {}
    _write_image(folder)
    with contextlib.ExitStack() as stack:
        sides = {"Box": Box(host, folder)}
        for name in VERSIONS:
            python = _install(Path(host.env["BOX_CACHE"]), name)
            sides[name] = stack.enter_context(contextlib.closing(Peer(name, python, folder)))
        for run in range(runs + 1):
            for name in [name for name in sides if name not in failures]:
                try:
                    for step, seconds in _round(name, sides[name]) if run else _warm_up(name, sides[name]):
                        times[name, step].append(seconds)
                except PeerFailed as failure:
                    failures[name] = failure
                    sides[name].close()
    for ours, name, theirs, how in ROWS:
        if name not in failures:
            against = f"{name} {VERSIONS[name]}{how}"
            yield _compare(STEPS[ours], times["Box", ours], times[name, theirs], against)
    if failures:
        raise PeerFailed("\n".join(map(str, failures.values())))


def _warm_up(name, side):
    """What is done only once happens here, and gives no samples."""
    side.do("prepare")
    list(_round(name, side, pause=lambda: None))
    return []


def _pause():
    """Until what the last step left to the background is done, on either side."""
    time.sleep(LEAST_PAUSE - 1)
    for _ in range(LONGEST_PAUSE - LEAST_PAUSE + 1):
        if psutil.cpu_percent(1) < QUIET_PERCENT:
            return


def _round(name, side, pause=_pause):
    """Leaves no VM running, to take time from the next side."""
    pause()
    yield "create", side.do("create")
    pause()
    for _ in range(COMMANDS):
        yield "command", side.do("command")
    side.do("stop")
    pause()
    yield "start", side.do("start")
    side.do("delete")
    for step in ("restore", "fork") if name == "microsandbox" else ():
        pause()
        yield step, side.do(step)
        side.do("delete")


def _compare(what, box, baseline, against):
    ratio = statistics.median(baseline) / statistics.median(box)
    verdict = f"{ratio:.1f}x faster" if ratio >= 1 else f"{1 / ratio:.2f}x as long"
    return Figure(what, milliseconds(box), f"{milliseconds(baseline)}, {against}", verdict, "none", True)


def _write_image(folder):
    """One image, in the two forms that the products read from a disk."""
    files = {"etc/passwd": b"root:x:0:0::/root:/bin/sh\n", "etc/group": b"root:x:0:\n"}
    folders = [containers.folder("etc"), containers.folder("root"), containers.folder("tmp", 0o1777)]
    accounts = containers.tar(*folders, *(containers.file(*each) for each in files.items()))
    layers, env = [small_image.archive(), accounts], ["PATH=/bin"]
    for name, content in containers.oci_layout({"amd64": layers}, env).items():
        (path := folder / "layout" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    saved = containers.docker_save(layers, env, tag="localhost/peer:latest")
    (folder / "image.tar").write_bytes(containers.tar_of(saved))


def requirement(name):
    return f"{name.lower()}=={VERSIONS[name]}"


def _install(folder, name):
    def build(target):
        venv.create(target, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", target / "bin/python"]
        subprocess.run([*pip, "install", *PIP_OPTIONS, requirement(name)], check=True, stdout=sys.stderr)

    return cache.entry(folder, "peer", f"{requirement(name)} {sys.version}", build) / "bin/python"


class Box:
    """The same steps as those of `peer_driver`."""

    def __init__(self, host, folder):
        api, name = host.api, "new"
        request = CreateBox(name=name, image=IMAGE, memory=f"{MEMORY}M", cpus=CPUS, disk="2G", idle="1h")
        self._steps = {
            "prepare": lambda: api.import_image(IMAGE, (folder / "image.tar").read_bytes()),
            "create": lambda: host.sh(api.create(request).name, TRUE),
            "command": lambda: host.sh(name, TRUE),
            "stop": lambda: (api.sleep(name), host.wait_for_uploads()),
            "start": lambda: host.sh(name, TRUE),
            "delete": lambda: api.delete(name, purge=True),
        }

    def do(self, step):
        with timed(seconds := []):
            self._steps[step]()
        return seconds[0]


class Peer:
    """In a network namespace with no interface that is up, so that it can reach nothing.

    Its VMs end with its PID namespace.
    """

    def __init__(self, name, python, folder):
        self._name, self._log = name, folder / f"{name}.log"
        argv = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        argv += ["--map-current-user"] if os.geteuid() != 0 else []
        argv += [python, "-I", Path(__file__).with_name("peer_driver.py"), name, folder, MEMORY, CPUS]
        env = {
            "PATH": os.environ["PATH"],
            "HOME": folder,
            "MSB_HOME": folder / "m",
        }  # Sockets' paths are short.
        pipe = subprocess.PIPE
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                list(map(str, argv)), env=env, stdin=pipe, stdout=pipe, stderr=log, bufsize=0
            )

    def do(self, step):
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{step}\n".encode())
        is_ready = select.select([self._process.stdout], [], [], STEP_DEADLINE)[0]
        if not (answer := is_ready and self._process.stdout.readline()):
            said = self._log.read_text(errors="replace").strip()[-5000:]
            last = said.rpartition("\n")[2] if is_ready else "no answer"
            raise PeerFailed(f"{self._name} failed to {step}: {last}\n{said}")
        return float(answer)

    def close(self):
        with self._process:
            self._process.kill()
