"""A server outside the hosts that boxes keep writing to, and that can tell two copies of one box apart.

Each start of a box's writer has a name of its own, and counts in memory. A box that moves keeps both. So two
copies show as a writer that speaks after its successor has, or as a count that is heard twice.
"""

import socketserver
import threading
import time
from collections import defaultdict

from box_client.types import DefineService
from tests.support.fleet import HUB

PORT = 9000
WRITER = f"""
import os, secrets, socket, time
state = "/dev/shm/writer"  # A fake VM's memory checkpoint keeps this, and not its processes.
while True:
    try:
        with socket.create_connection(("{HUB}", {PORT}), 2) as connection:
            while True:
                name, count = secrets.token_hex(4), 0
                if os.path.exists(state):
                    name, count = open(state).read().split()
                with open(state + "~", "w") as file:
                    file.write(f"{{name}} {{int(count) + 1}}")
                os.rename(state + "~", state)
                connection.sendall(f"{{socket.gethostname()}} {{name}} {{count}}\\n".encode())
                time.sleep(0.1)
    except OSError:
        time.sleep(0.1)
"""


class Witness:
    def __init__(self, hub):
        # By box: its writers in the order that they were first heard, each with the counts that it gave.
        self.writers = defaultdict(dict)
        # By box: when it was last heard, and from which address.
        self.last = {}
        self.violations = []
        # By box and by what a timed wake says, how often that was heard.
        self.wakes = defaultdict(int)
        self._lock = threading.Lock()
        witness = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                try:
                    for line in self.rfile:
                        if line.endswith(b"\n"):
                            witness._hear(self.client_address[0], *line.decode().split())
                except OSError:
                    pass

        self._server = hub.call(lambda: socketserver.ThreadingTCPServer((HUB, PORT), Handler))
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def start_writer(self, host, name):
        host.api.write_file(name, "writer.py", [WRITER.encode()])
        host.api.define_service(name, "writer", DefineService(command=["python3", "writer.py"]))

    def wake_command(self, label):
        line = f"import socket; socket.create_connection(('{HUB}', {PORT}), 5).sendall(b'wake {label}\\n')"
        return ["python3", "-c", line]

    def hears(self, name, address=None, since=0):
        at, heard_from = self.last.get(name, (0, None))
        return at > max(since, time.monotonic() - 1) and address in (None, heard_from)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _hear(self, address, box, writer, count=None):
        with self._lock:
            if count is None:
                self.wakes[writer] += 1
                return
            writers = self.writers[box]
            counts = writers.setdefault(writer, set())
            if writer != next(reversed(writers)):
                self.violations.append(f"{box}: {writer} spoke from {address} after its successor had")
            if count in counts:
                self.violations.append(f"{box}: {writer} said {count} again, from {address}")
            counts.add(count)
            self.last[box] = time.monotonic(), address
