"""A real PostgreSQL server, with a database for each test."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.support.ports import free_port
from tests.support.waiting import until

PASSWORD = "hush/hush"
AS_ITS_USER = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.geteuid() == 0 else []


def programs():
    """Debian keeps them off the PATH."""
    found = [
        *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")),
        *filter(None, [shutil.which("initdb")]),
    ]
    assert found, "PostgreSQL is not installed. tests/run installs it."
    return Path(found[-1]).resolve().parent


class Postgres:
    def __init__(self, namespace=None, address="127.0.0.1", variables=None):
        self._env = {**os.environ, **(variables or {})}
        # Not under pytest's folder, which only its owner may enter.
        self._folder = Path(tempfile.mkdtemp(prefix="box-postgres-"))
        self._prefix = [*(namespace.prefix if namespace else ()), *AS_ITS_USER]
        self.address, self.port = address, free_port()
        self.process = None
        if AS_ITS_USER:
            shutil.chown(self._folder, "nobody")
        initdb = [
            programs() / "initdb",
            "--no-sync",
            "-U",
            "postgres",
            "-E",
            "UTF8",
            "--locale=C.UTF-8",
            "data",
        ]
        subprocess.run([*AS_ITS_USER, *initdb], cwd=self._folder, check=True, capture_output=True)
        rules = "local all all trust\nhost all all all scram-sha-256\n"
        (self._folder / "data/pg_hba.conf").write_text(rules)

    def start(self):
        argv = [programs() / "postgres", "-D", self._folder / "data", "-k", self._folder]
        argv += ["-h", self.address, "-p", str(self.port)]
        with (self._folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*self._prefix, *argv], cwd="/", env=self._env, stdout=log, stderr=log
            )
        until(lambda: self._psql("postgres", "SELECT").returncode == 0, "PostgreSQL answers")
        return self

    def stop(self):
        """As a crash would."""
        if self.process and self.process.poll() is None:
            children = psutil.Process(self.process.pid).children()
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
            psutil.wait_procs(children)

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self, name=None):
        """Its URL. Its owner has no other rights."""
        name = name or f"fleet_{secrets.token_hex(4)}"
        self.sql("postgres", f"CREATE USER {name} PASSWORD '{PASSWORD}'")
        self.sql("postgres", f"CREATE DATABASE {name} OWNER {name}")
        return f"postgresql://{name}:{PASSWORD.replace('/', '%2F')}@{self.address}:{self.port}/{name}"

    def replace_with_empty(self, url):
        name = url.rpartition("/")[2]
        self.sql("postgres", f"DROP DATABASE {name} WITH (FORCE)")
        self.sql("postgres", f"CREATE DATABASE {name} OWNER {name}")

    def sql(self, url_or_name, statement):
        done = self._psql(url_or_name.rpartition("/")[2], statement)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def _psql(self, database, statement):
        argv = [programs() / "psql", "-XAtq", "-h", self._folder, "-p", str(self.port), "-U", "postgres"]
        env = {"PGOPTIONS": "-c search_path=box"}
        return subprocess.run(
            [*argv, "-d", database, "-c", statement], capture_output=True, text=True, env=env
        )
