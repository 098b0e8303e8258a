"""Shows that a box's network is alive, with no address but this machine's loopback."""

import contextlib
import socketserver
import threading

from box_client.types import NetworkPolicy

GATEWAY = "10.0.2.2"
BUSYBOX = "/.box/bin/busybox"


class _Greeter(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"hello\n")


@contextlib.contextmanager
def greeter_for(host, name):
    """Lets the box reach one server. Gives a check that the service relays its connections and look-ups."""

    def assert_is_relayed():
        # With no relay, a connection is not refused: it waits for ever.
        assert host.sh(name, ["bash", "-c", f"cat < /dev/tcp/{GATEWAY}/{port}"], timeout=60) == "hello"
        # The service itself refuses the name, so no name server is asked.
        assert "REFUSED" in host.run(name, [BUSYBOX, "nslookup", "unlisted.test", GATEWAY]).stdout

    with socketserver.TCPServer(("127.0.0.1", 0), _Greeter) as server:
        port = server.server_address[1]
        host.api.set_network(name, NetworkPolicy(mode="list", allow=[f"127.0.0.1:{port}"]))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield assert_is_relayed
        finally:
            server.shutdown()
