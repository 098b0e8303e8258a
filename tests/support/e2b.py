"""E2B's own clients, pointed at a service on loopback. Their versions clash, so each has its own Python."""

import os
import subprocess
import sys
import venv
from pathlib import Path
from urllib.parse import urlsplit

from box_client.types import CreateBox
from box_images import cache
from tests.support.host import CACHE

PROGRAMS = Path(__file__).parents[1] / "clients/e2b_programs"
CURRENT = ("e2b==2.68.0", "e2b-code-interpreter==2.11.16")
# The version that openai-agents pins.
OLDER = ("e2b==2.31.0",)
OPENAI_AGENTS = ("openai-agents[e2b]==0.30.0",)
LANGCHAIN = ("e2b==2.68.0", "langchain-e2b==0.0.6", "langchain-tests==1.1.9")


def python_with(*packages):
    def fill(folder):
        venv.create(folder, symlinks=True)
        install = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet"]
        done = subprocess.run([*install, "pytest", *packages], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return cache.entry(CACHE, "test-python", f"{sys.executable} {packages}", fill) / "bin/python"


def variables(host, key):
    """Every address that these clients or their frameworks know of is the service's."""
    url = host.json("status")["e2b_url"]
    assert urlsplit(url).hostname == "127.0.0.1"
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(host.folder),
        "PYTHONDONTWRITEBYTECODE": "1",
        "E2B_API_KEY": key,
        **dict.fromkeys(("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"), url),
        "E2B_DOMAIN": "localhost",
        **dict.fromkeys(("OPENAI_BASE_URL", "LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT"), url),
        **dict.fromkeys(("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2", "LANGSMITH_TEST_TRACKING"), "false"),
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }


def warm_up(host, image):
    """A first box builds its image and boots a template, which takes longer than the clients wait."""
    host.api.delete(host.api.create(CreateBox(name="warming-up", image=image)).name, purge=True)


def run_suite(packages, name, env, *options):
    """Runs a file of `PROGRAMS` under pytest."""
    argv = [python_with(*packages), "-m", "pytest", "--noconftest", "-c", os.devnull, "--rootdir", PROGRAMS]
    argv += ["-p", "no:cacheprovider", "--tb=short", "-ra", "--durations=5", PROGRAMS / name, *options]
    done = subprocess.run(argv, env=env, cwd=env["HOME"], capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
