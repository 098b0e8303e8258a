"""Box as a user gets it: a fresh clone, and virtual environments that know nothing of the checkout."""

import json
import os
import subprocess
import sys
import venv

from tests.lab.image import REPOSITORY, sources

# With it, the checkout could stand in for what was installed.
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def clone(folder):
    """A repository of the files as they are, committed or not, less those that git ignores."""
    folder.mkdir(exist_ok=True)
    subprocess.run(["cp", "--parents", ".gitignore", *sources(), folder], cwd=REPOSITORY, check=True)
    git = ["git", "-C", folder, "-c", "user.name=Box", "-c", "user.email=box@localhost"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"], ["clean", "-qfdx"]):
        subprocess.run([*git, *step], check=True)
    return folder


def build(project, target, **variables):
    """Builds a wheel or an sdist into the project's folder `dist`, with the tests' own hatchling."""
    argv = [sys.executable, "-m", "hatchling", "build", "--target", target]
    return subprocess.run(argv, cwd=project, env=CLEAN | variables, capture_output=True, text=True)


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.python, self.box = folder, folder / "bin/python", folder / "bin/box"

    def pip(self, *arguments, **variables):
        argv = [sys.executable, "-m", "pip", "--python", self.python, *arguments]
        return subprocess.check_output(argv, cwd=self.folder, env=CLEAN | variables, text=True)

    def install(self, wanted):
        self.pip("install", "--constraint", REPOSITORY / "constraints.txt", wanted)

    def packages(self):
        return {
            each["name"].lower(): each["version"] for each in json.loads(self.pip("list", "--format=json"))
        }
