"""Jupyter's connection file, which tells a kernel where to listen."""

import contextlib
import json
import os
import socket
from pathlib import Path

CHANNELS = ("shell", "iopub", "stdin", "control", "hb")


def write(folder: Path, transport: str) -> Path:
    if transport == "ipc":
        address, ports = str(folder / "ipc"), list(range(1, len(CHANNELS) + 1))
    else:
        address = "127.0.0.1"
        with contextlib.ExitStack() as held:
            ports = [
                held.enter_context(socket.create_server((address, 0))).getsockname()[1] for _ in CHANNELS
            ]
    fields = {
        "transport": transport,
        "ip": address,
        "key": os.urandom(16).hex(),
        "signature_scheme": "hmac-sha256",
    }
    file = folder / "connection.json"
    file.write_text(
        json.dumps(fields | {f"{name}_port": port for name, port in zip(CHANNELS, ports, strict=True)})
    )
    return file
