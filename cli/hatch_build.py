"""Takes the client's version and requirements from those of the whole of Box, so that they cannot differ."""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement


class ClientMetadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        if Path(self.root, "PKG-INFO").exists():  # An sdist, where hatchling reads it all from that file.
            return
        whole = tomllib.loads(Path(self.root, "../pyproject.toml").read_text("utf-8"))["project"]
        lines = [*whole["optional-dependencies"]["deepagents"], *whole["dependencies"]]
        requirements = {Requirement(line).name: line for line in lines}
        metadata |= {
            "version": f"{whole['version']}+client",
            "license": whole["license"],
            "requires-python": whole["requires-python"],
            "dependencies": [requirements[name] for name in self.config["dependencies"]],
            "optional-dependencies": {name: [requirements[name]] for name in self.config["extras"]},
        }
