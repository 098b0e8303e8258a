"""Someone with a token of their own, and perhaps an SSH key."""

import contextlib
import subprocess

from box_client import local
from box_client.client import Client
from box_client.types import CreateBox
from tests.support.host import SMALL


class Person:
    def __init__(self, host, name, maker=None, **limits):
        self.host = host
        self.name = name
        self.use((maker or host).api.create_token(name, **limits).token)
        self._key = host.folder / f"{name}-key"

    def use(self, token, host=None):
        self.token = token
        self.api = Client(local.Endpoint((host or self.host).url, token))

    def create(self, name, **settings):
        return self.api.create(CreateBox(name=name, **{**SMALL, **settings}))

    def cli(self, *arguments, **options):
        return self.host.cli(*arguments, env={"BOX_URL": self.host.url, "BOX_TOKEN": self.token}, **options)

    def info(self):
        return next(each for each in self.host.api.tokens() if each.name == self.name)

    def new_key(self):
        """Returns the path of its public half."""
        argv = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", f"{self.name}@laptop", "-f", self._key]
        subprocess.run(argv, check=True)
        return self._key.with_suffix(".pub")

    def ssh_argv(self, box, *command):
        options = {
            "Port": self.host.api.status().ssh_port,
            "IdentityFile": self._key,
            "IdentitiesOnly": "yes",
            "BatchMode": "yes",
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": "/dev/null",
            "LogLevel": "ERROR",
        }
        return [
            "ssh",
            "-Fnone",
            *(f"-o{key}={value}" for key, value in options.items()),
            f"{box}@127.0.0.1",
            *command,
        ]

    def ssh(self, box, command):
        """Returns its exit status."""
        return subprocess.run(
            self.ssh_argv(box, command), stdin=subprocess.DEVNULL, capture_output=True
        ).returncode

    @contextlib.contextmanager
    def logged_in(self, box):
        """Gives a check of whether the SSH connection still works."""

        def is_open():
            with contextlib.suppress(BrokenPipeError):
                ssh.stdin.write(b"ping\n")
            return ssh.stdout.readline() == b"ping\n"

        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(self.ssh_argv(box, "cat"), bufsize=0, **pipes) as ssh:
            try:
                assert is_open()
                yield is_open
            finally:
                ssh.kill()
