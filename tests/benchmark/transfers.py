"""Files in and out, against scp to sshd; and outbound TCP, against QEMU's user network."""

import filecmp
import os
import subprocess
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from box_client.types import ChangeRules
from box_hypervisor.network.namespace import GATEWAY
from tests.benchmark.figures import faster, mebibytes, timed
from tests.benchmark.plain_qemu import this_host
from tests.benchmark.subject import NAME, Subject

# Under KVM, starting the two commands would be much of a smaller copy.
SIZE = 1 << 30 if this_host().accelerator == "kvm" else 128 << 20
BLOCK = 1 << 20


class Endless(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(SIZE)

    def do_PUT(self):
        for _ in range(SIZE // BLOCK):
            assert len(self.rfile.read(BLOCK)) == BLOCK
        self._answer(0)

    def _answer(self, size):
        self.send_response_only(200)
        self.send_header("Content-Length", size)
        self.end_headers()
        for _ in range(size // BLOCK):
            self.wfile.write(bytes(BLOCK))


def figures(host, runs):
    times, sent, returned = defaultdict(list), host.folder / "sent", host.folder / "returned"
    sent.write_bytes(os.urandom(SIZE))
    server = ThreadingHTTPServer(("127.0.0.1", 0), Endless)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    # Both kinds of guest see the host's loopback at this address.
    curl = (
        f"curl --silent --fail --noproxy '*' -H Expect: http://{GATEWAY}:{server.server_port}/ -o /dev/null"
    )
    with Subject(host).plain_with_sshd() as (vm, options):
        host.api.change_rules(NAME, ChangeRules(allow=[f"127.0.0.1:{server.server_port}"]))
        sides = {
            "box": (NAME, lambda *ends: host.cli("cp", *ends), lambda command: host.sh(NAME, command)),
            "plain": (
                "127.0.0.1",
                lambda *ends: subprocess.run(["scp", "-q", *options, *ends], check=True),
                vm.run,
            ),
        }
        for _ in range(max(runs // 2, 1)):
            for side, (name, copy, run) in sides.items():
                with timed(times[side, "into a box"]):
                    copy(sent, f"{name}:/workspace/file")
                with timed(times[side, "out of a box"]):
                    copy(f"{name}:/workspace/file", returned)
                assert filecmp.cmp(sent, returned, shallow=False)
                returned.unlink()
                with timed(times[side, "received"]):
                    run(curl)
                with timed(times[side, "sent"]):
                    run(f"{curl} -T /workspace/file")
                run("rm /workspace/file; sync")
    server.shutdown()
    for way in ("into a box", "out of a box"):
        what = f"`box cp` of {mebibytes(SIZE)} {way}"
        yield faster(what, times["box", way], times["plain", way], "scp with sshd in the guest", 6)
    for way in ("received", "sent"):
        what = f"Outbound TCP, {mebibytes(SIZE)} {way}"
        yield faster(what, times["box", way], times["plain", way], "QEMU's user network", 1)
