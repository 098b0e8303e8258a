"""Writes a qcow2 layer through qemu-nbd. Calls block."""

import contextlib
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from box_storage import durable
from box_storage.errors import VolumeError
from box_storage.volumes import nbd

# Its standard input is the listening socket, handed over in systemd's manner. It ends with its one client, or
# with the thread that started it, since it would wait for ever for a client that was killed while connecting.
SERVE = (
    "LISTEN_PID=$$ LISTEN_FDS=1 exec setpriv --pdeathsig KILL "
    'qemu-nbd --format=qcow2 --discard=unmap -- "$0" 3<&0'
)


@contextlib.contextmanager
def editing(folder: Path, layer: str) -> Iterator[nbd.Client]:
    with socket.socket(socket.AF_UNIX) as connection:
        with socket.socket(socket.AF_UNIX) as listener:
            with nbd.address_of(path := durable.aside(folder / "socket")) as address:
                listener.bind(address)
                listener.listen()
                connection.connect(address)
            path.unlink()
            server = subprocess.Popen(
                ["sh", "-c", SERVE, layer], cwd=folder, stdin=listener.fileno(), stderr=subprocess.PIPE
            )
        try:
            yield (client := nbd.Client(connection))
            client.flush()
        except ConnectionError:
            server.terminate()
            complaint = server.communicate()[1].decode(errors="replace").strip()
            raise VolumeError(f"qemu-nbd failed: {complaint}") from None
        finally:
            connection.close()
            if server.returncode is None:
                server.communicate()
