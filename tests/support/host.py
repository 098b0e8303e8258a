"""A real service in a BOX_HOME of its own, used the way people use it."""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import httpx
import psutil

from box_client import local
from box_client.client import Client
from box_client.types import CreateBox, ExecRequest
from box_hypervisor.driver import MachineFolder
from box_hypervisor.process import recorded_pid
from tests.support import small_image
from tests.support.waiting import until

BOX = str(Path(sys.executable).with_name("box"))
CACHE = Path(os.environ.get("BOX_CACHE") or local.xdg_folder("XDG_CACHE_HOME", ".cache"))
# One shape for nearly all tests, since each needs a template booted.
SMALL = {"memory": "512M", "cpus": 1, "disk": "2G", "idle": "1h"}

# Counts in memory alone, and tells its count when asked.
COUNTER = """
mkfifo /dev/shm/ask /dev/shm/tell
(n=0; while read -r _ < /dev/shm/ask; do n=$((n + 1)); echo $n > /dev/shm/tell; done) >/dev/null 2>&1 &
"""
NEXT_COUNT = "test -p /dev/shm/ask && echo > /dev/shm/ask && cat /dev/shm/tell"


class Host:
    def __init__(self, folder, **variables):
        self.folder = folder
        # A comma and a space, and too long for a socket's path: all have broken similar systems.
        self.home = folder / ("home, " + "x" * 60)
        self.log = folder / "service.log"
        self.command = self.client = [BOX]
        self.prefix = []
        self.process = None
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("BOX_", "AWS_"))
        }
        ports = {"BOX_LISTEN": "127.0.0.1:0", "BOX_SSH_LISTEN": "127.0.0.1:0"}
        self.env = {
            **inherited,
            **ports,
            "BOX_HOME": str(self.home),
            "BOX_CACHE": str(CACHE),
            "AWS_EC2_METADATA_DISABLED": "true",
            "BOX_ENCRYPTION": "off",  # So that tests can look into the bucket.
            "BOX_SPARES": "0",  # Most tests count VMs, and few create enough boxes to gain.
            **{name: str(value) for name, value in variables.items()},
        }
        self.env.pop("SSH_AUTH_SOCK", None)
        folder.mkdir(parents=True, exist_ok=True)

    def start(self, *flags):
        service_file = self.home / local.SERVICE_FILE
        service_file.unlink(missing_ok=True)
        with self.log.open("ab") as log:
            self.process = self._spawn_service(
                flags, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        until(lambda: service_file.exists() or self.process.poll() is not None, "the service listens")
        assert self.process.poll() is None, self.log.read_text()
        self.url = json.loads(service_file.read_text())["url"]
        self.token = (self.home / local.ADMIN_TOKEN_FILE).read_text().strip()
        self.api = Client(local.Endpoint(self.url, self.token))
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(
            base_url=self.url, headers=headers, timeout=300, verify=False, trust_env=False
        )
        return self

    def _spawn_service(self, flags, **options):
        return subprocess.Popen([*self.prefix, *self.command, "serve", *flags], **options)

    def _client_argv(self, arguments, env):
        return [*self.prefix, *self.client, *arguments]

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def lose(self):
        """As a power cut would."""
        if self.process:
            self.kill()
        for vm in self.vms():
            with contextlib.suppress(psutil.NoSuchProcess):
                vm.kill()
        until(lambda: not self.vms(), "the VMs have gone")

    def erase(self):
        assert self.env["BOX_CACHE"] != str(CACHE)
        shutil.rmtree(self.home)
        shutil.rmtree(self.env["BOX_CACHE"])

    def close(self):
        self.lose()
        shutil.rmtree(self.home, ignore_errors=True)
        log = self.log.read_text() if self.log.exists() else ""
        print(log[-20_000:])
        assert "Traceback" not in log

    def vms(self):
        """Every QEMU that this home's services started, whether or not they still know of it."""
        mark = json.dumps({"mem-path": f"{self.home}/"})[1:-2]
        return [
            process
            for process in psutil.process_iter(["cmdline"])
            if any(mark in word for word in process.info["cmdline"] or [])
        ]

    def vm_of(self, name):
        pid = recorded_pid(self.folder_of(name).process)
        return next((vm for vm in self.vms() if vm.pid == pid), None)

    def folder_of(self, name):
        return MachineFolder(self.home / "machines" / self.api.info(name).id)

    def metric(self, name):
        answer = httpx.get(
            f"{self.url}/metrics",
            headers={"Authorization": f"Bearer {self.token}"},
            timeout=300,
            trust_env=False,
        )
        return float(re.search(rf"(?m)^{name} (\S+)$", answer.text)[1])

    def wait_for_spares(self, count):
        until(lambda: self.metric("box_spares") >= count, f"{count} spares are ready")

    def spares(self):
        """The ids of those that are ready, or being made."""
        return [folder.name.removeprefix("spare-") for folder in self.home.glob("machines/spare-*")]

    def cli(self, *arguments, status=0, text=True, env=None, **options):
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        env = {**self.env, **(env or {})}
        argv = self._client_argv(list(map(str, arguments)), env)
        done = subprocess.run(argv, env=env, capture_output=True, text=text, **options)
        assert done.returncode == status, done
        assert "Traceback" not in str(done.stderr)
        return done

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def create(self, name, **settings):
        return self.api.create(CreateBox(name=name, **{**SMALL, **settings}))

    def create_small(self, name, **settings):
        if small_image.NAME not in [image.name for image in self.api.images()]:
            self.api.import_image(small_image.NAME, small_image.archive())
        return self.create(name, image=small_image.NAME, **settings)

    def run(self, name, command, **fields):
        return self.api.run(name, ExecRequest(command=command, **fields))

    def sh(self, name, command, **fields):
        result = self.run(name, command, **fields)
        assert result.exit_code == 0, result
        return result.stdout.strip()

    def state(self, name):
        return self.api.info(name).state

    def wait_for_state(self, name, state):
        until(lambda: self.state(name) == state, f"{name} is {state}")

    def wait_for_uploads(self, seconds=300):
        until(lambda: self.api.status().upload_backlog == 0, "everything is durable", seconds)

    def ssh_options(self):
        """For stock ssh, scp and sftp, with a key that the test made."""
        key = self.folder / "key"
        if not key.exists():
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
            self.cli("key", "add", f"{key}.pub")
        options = {
            "Port": self.api.status().ssh_port,
            "IdentityFile": key,
            "IdentitiesOnly": "yes",
            "BatchMode": "yes",
            "StrictHostKeyChecking": "accept-new",
            "UserKnownHostsFile": self.folder / "known_hosts",
            "LogLevel": "ERROR",
        }
        return ["-Fnone", *(f"-o{name}={value}" for name, value in options.items())]

    def ssh_argv(self, name, *command, options=()):
        return ["ssh", *options, *self.ssh_options(), f"{name}@127.0.0.1", *command]

    def ssh(self, name, command, status=0, options=(), text=True, **more):
        if "input" not in more:
            more["stdin"] = subprocess.DEVNULL
        more.setdefault("env", self.env)
        done = subprocess.run(
            self.ssh_argv(name, command, options=options), capture_output=True, text=text, **more
        )
        assert done.returncode == status, done
        return done

    def catalog(self, query, *values):
        with contextlib.closing(sqlite3.connect(self.home / "catalog.db")) as connection, connection:
            return connection.execute(query, values).fetchall()

    def disk_of(self, name, checkpoint=None):
        box_id = self.api.info(name).id
        if checkpoint:
            ((layer,),) = self.catalog(
                "select snapshot from checkpoints where box_id=? and id=?", box_id, checkpoint
            )
        else:
            ((layer,),) = self.catalog("select head from boxes where id=?", box_id)
        return self.home / "volumes" / box_id / layer

    def check_file_system(self, name, checkpoint=None):
        """Of a checkpoint, or of a stopped box."""
        raw, disk = self.folder / f"{name}.raw", self.disk_of(name, checkpoint)
        subprocess.run(["qemu-img", "convert", "-U", "-f", "qcow2", "-O", "raw", disk, raw], check=True)
        subprocess.run(["e2fsck", "-y", "-E", "journal_only", raw], capture_output=True)
        checked = subprocess.run(["e2fsck", "-fn", raw], capture_output=True, text=True)
        raw.unlink()
        assert checked.returncode == 0, checked.stdout


def copy_of_cache(target, pattern="*"):
    """For tests that delete their cache."""
    target.mkdir(parents=True, exist_ok=True)
    entries = [
        path for path in CACHE.glob(pattern) if path.is_dir() and not path.name.startswith(("lab", "test"))
    ]
    entries = [path for path in entries if path.suffix != ".partial"]
    link = "-al" if target.stat().st_dev == CACHE.stat().st_dev else "-a"
    subprocess.run(["cp", link, *entries, target], check=True)
    return target


@contextlib.contextmanager
def hosts_in(folder, new):
    """Gives a function that makes a host with `new(its folder, ...)`. All are gone afterwards."""
    hosts = []

    def make(*arguments, **variables):
        hosts.append(new(folder / f"host-{len(hosts)}", *arguments, **variables))
        return hosts[-1]

    yield make
    for host in hosts:  # First, since closing one may fail.
        host.lose()
    for host in hosts:
        host.close()
    shutil.rmtree(folder, ignore_errors=True)
