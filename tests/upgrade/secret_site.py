"""An HTTPS server on loopback that shows whether a box's secret still has its value."""

import http.server
import ssl
import subprocess
from pathlib import Path

from tests.support.sites import serve

VALUE = "sk-set-with-the-release"
# The small image has no client, so this is the Python of the tools disk.
PYTHON = """
libraries=/.box/usr/lib/x86_64-linux-gnu
exec $libraries/ld-linux-x86-64.so.2 --library-path $libraries /.box/usr/bin/python3 -I -S - "$@"
"""
ASK = r"""
import os, socket, ssl, sys
connection = socket.create_connection(("10.0.2.2", int(sys.argv[1])))
tls = ssl.create_default_context().wrap_socket(connection, server_hostname="localhost")
head = f"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization: {os.environ['TOKEN']}\r\n\r\n"
tls.sendall(head.encode())
print(tls.makefile().readline().split()[1])
"""


class SecretSite:
    def __init__(self, folder):
        own = folder / "localhost.pem"
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", folder / "key")
        names = ("-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost")
        subprocess.run(
            ["openssl", "req", "-x509", *key, *names, "-out", own], check=True, capture_output=True
        )
        self.authorities = folder / "authorities.pem"
        self.authorities.write_text(Path(ssl.get_default_verify_paths().cafile).read_text() + own.read_text())
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(own, folder / "key")
        self.server = serve(0, Guard, self, address="127.0.0.1")
        self.port = self.server.server_address[1]

    def bind(self, host, name):
        host.cli("network", "set", name, "open", f"--allow=127.0.0.1:{self.port}")
        host.cli("secret", "set", name, "TOKEN", f"--host=localhost:{self.port}", input=VALUE)

    def admits(self, host, name):
        return host.sh(name, ["sh", "-c", PYTHON, "python", str(self.port)], stdin=ASK) == "204"


class Guard(http.server.BaseHTTPRequestHandler):
    def setup(self):
        self.request = self.server.sites.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def do_GET(self):
        self.send_response_only(204 if self.headers["Authorization"] == VALUE else 401)
        self.end_headers()
