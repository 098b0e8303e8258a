"""DNS, web, git and proxy servers for the far namespace of an office. They record what they are asked."""

import contextlib
import http.client
import http.server
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from email.message import Message
from urllib.parse import parse_qs, urlsplit

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset

PUBLIC, ELSEWHERE, NAME_SERVER = "11.0.0.2", "11.0.0.3", "11.0.0.53"
PRIVATE, MIRROR, PROXY = "10.9.0.2", "10.9.0.3", "10.9.0.4"
ADDRESSES = (PUBLIC, ELSEWHERE, NAME_SERVER, PRIVATE, MIRROR, PROXY)
GREETING_PORT, PROXY_PORT = 2200, 3128
# All that share an address share its servers, as behind a content network.
NAMES = {
    **dict.fromkeys(("site.test", "neighbour.test", "api.test", "impostor.test"), PUBLIC),
    **dict.fromkeys(("a.wild.test", "b.wild.test"), PUBLIC),
    **dict.fromkeys(("intranet.test", "inner.wild.test"), PRIVATE),
    "elsewhere.test": ELSEWHERE,
    "mirror.test": MIRROR,
}
ONLY_THE_PROXY_KNOWS = {"far.test": ELSEWHERE}
CERTIFIED = [*(NAMES.keys() - {"impostor.test"}), *ONLY_THE_PROXY_KNOWS]


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes


class Sites:
    def __init__(self, folder):
        self.forget()
        self.authority = folder / "authority.pem"
        self.repository = folder / "repository"
        self.tls = _certify(folder)
        git = ["git", "-C", self.repository, "-c", "user.name=Test", "-c", "user.email=test@site.test"]
        self.repository.mkdir()
        for command in (
            ["init", "-q"],
            ["commit", "-q", "--allow-empty", "-m", "First"],
            ["update-server-info"],
        ):
            subprocess.run([*git, *command], check=True)
        self._servers = [
            serve(53, NameServer, self, socketserver.ThreadingUDPServer, NAME_SERVER),
            *(serve(port, Site, self) for port in (80, 8080)),
            *(serve(port, SecureSite, self) for port in (443, 8443)),
            serve(GREETING_PORT, Greeter),
            serve(PROXY_PORT, Proxy, self),
        ]

    def forget(self):
        self.lookups, self.requests, self.proxied = [], [], []
        self.names = dict(NAMES)
        self.rest_may_follow = threading.Event()

    def close(self):
        with ThreadPoolExecutor(len(self._servers)) as threads:
            threads.map(lambda server: server.shutdown(), self._servers)


def serve(port, handler, sites=None, kind=socketserver.ThreadingTCPServer, address="0.0.0.0"):
    class Server(kind):
        daemon_threads = True
        request_queue_size = 128

        def handle_error(self, request, client_address):
            if not isinstance(sys.exception(), OSError):  # Refused connections end abruptly.
                super().handle_error(request, client_address)

    server = Server((address, port), handler)
    server.sites = sites
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


class NameServer(socketserver.BaseRequestHandler):
    def handle(self):
        packet, listener = self.request
        response = dns.message.make_response(query := dns.message.from_wire(packet), recursion_available=True)
        (question,) = query.question
        self.server.sites.lookups.append(name := question.name.to_text(omit_final_dot=True))
        if (address := self.server.sites.names.get(name)) is None:
            response.set_rcode(dns.rcode.NXDOMAIN)
        elif text := {dns.rdatatype.A: address, dns.rdatatype.TXT: "noted"}.get(question.rdtype):
            response.answer.append(dns.rrset.from_text(question.name, 1, "IN", question.rdtype, text))
        listener.sendto(response.to_wire(), self.client_address)


class Greeter(socketserver.BaseRequestHandler):
    """Speaks first, and then echoes."""

    def handle(self):
        self.request.sendall(b"hello\n")
        while data := self.request.recv(1 << 16):
            self.request.sendall(data)


class Site(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        sites, url, body = self.server.sites, urlsplit(self.path), self._body()
        sites.requests.append(Request(self.command, self.path, self.headers, body))
        if url.path == "/stream":
            self._head(200, {"Transfer-Encoding": "chunked"})
            self.wfile.write(b"6\r\nfirst\n\r\n")
            sites.rest_may_follow.wait(120)
            self.wfile.write(b"7\r\nsecond\n\r\n0\r\n\r\n")
        elif url.path == "/socket":
            self._head(101, {"Connection": "Upgrade", "Upgrade": "websocket"})
            self.wfile.write(self.rfile.readline().upper())
            self.close_connection = True
        elif url.path == "/until-closed":
            self._head(200, {"Connection": "close"})
            self.wfile.write(b"all of it")
        elif url.path == "/cut-short":
            self._head(200, {"Transfer-Encoding": "chunked", "Connection": "close"})
            self.wfile.write(b"4\r\nhalf\r\n")
        elif url.path == "/redirect":
            self._answer(302, b"", {"Location": parse_qs(url.query)["to"][0]})
        elif url.path == "/folder":
            self._answer(301, b"", {"Location": f"/folder/?{url.query}"})
        elif not url.path.startswith("/repository/"):
            self._answer(200, body if url.path == "/echo" else f"welcome to {self.headers['Host']}".encode())
        elif "Authorization" not in self.headers:
            self._answer(401, b"", {"WWW-Authenticate": 'Basic realm="git"'})
        else:
            file = sites.repository / ".git" / url.path.removeprefix("/repository/")
            self._answer(*((200, file.read_bytes()) if file.is_file() else (404, b"")))

    do_POST = do_PUT = do_TRACE = do_GET

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        parts = []
        while part := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            parts.append(part)
        return b"".join(parts)

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _answer(self, status, body, headers=None):
        self._head(status, {"Content-Length": len(body), **(headers or {})})
        self.wfile.write(body)


class SecureSite(Site):
    def setup(self):
        self.request = self.server.sites.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def finish(self):
        super().finish()
        self.request.close()


class Proxy(Site):
    def do_CONNECT(self):
        self.close_connection = True
        if target := self._target(f"//{self.path}"):
            with socket.create_connection(target) as far:
                self._head(200, {})
                ends = {self.request: far, far: self.request}
                while data := (source := select.select(list(ends), [], [])[0][0]).recv(1 << 16):
                    ends[source].sendall(data)

    def do_GET(self):
        if target := self._target(self.path):
            with contextlib.closing(http.client.HTTPConnection(*target)) as far:
                url = urlsplit(self.path)
                far.request("GET", url.path, headers={"Host": url.netloc})
                response = far.getresponse()
                self._answer(response.status, response.read())

    def _target(self, text):
        self.server.sites.proxied.append((self.command, self.path, self.headers["Proxy-Authorization"]))
        url = urlsplit(text)
        address = (NAMES | ONLY_THE_PROXY_KNOWS).get(url.hostname, url.hostname)
        return (address, url.port or 80) if address in ADDRESSES else self._answer(403, b"")


def _certify(folder):
    def make(name, *options):
        new_key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", f"{name}.key")
        argv = ["openssl", "req", "-x509", *new_key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *options]
        subprocess.run(argv, cwd=folder, check=True, capture_output=True)

    make("authority", "-addext", "keyUsage=keyCertSign")
    make(
        *("site", "-CA", "authority.pem", "-CAkey", "authority.key", "-addext", "basicConstraints=CA:FALSE"),
        *("-addext", f"subjectAltName={','.join(f'DNS:{name}' for name in CERTIFIED)}"),
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "site.pem", folder / "site.key")
    return context
