"""Stands between a client and the S3 server, to be the stores and outages that we cannot run."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FaultyProxy(ThreadingHTTPServer):
    def __init__(self, upstream_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream_url.removeprefix("http://")
        self.url = f"http://127.0.0.1:{self.server_port}"
        # Given the request, returns the status and S3 code to refuse it with, or None.
        self.refuse = lambda request: None
        # Given the request, returns whether to hang up "before" or "after" the store acts on it, or None.
        self.hang_up = lambda request: None
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @contextlib.contextmanager
    def holding(self, part_of_path):
        """Keeps such requests waiting. Yields a function that says whether one has come."""
        came, over = threading.Event(), threading.Event()

        def hold(request):
            if part_of_path in request.path:
                came.set()
                over.wait()

        before, self.refuse = self.refuse, hold
        try:
            yield came.is_set
        finally:
            self.refuse = before
            over.set()

    def handle_error(self, request, client_address):
        pass  # Clients are killed on purpose.

    def close(self):
        self.flowing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.flowing.wait()
        self.close_connection |= bool(hang_up := self.server.hang_up(self))
        if hang_up == "before":
            return
        if refusal := self.server.refuse(self):
            status, headers = refusal[0], []
            content = f"<Error><Code>{refusal[1]}</Code><Message>refused</Message></Error>".encode()
        else:
            upstream = http.client.HTTPConnection(self.server.upstream)
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            status, headers, content = response.status, response.getheaders(), response.read()
            upstream.close()
        if hang_up:
            return
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_DELETE = do_POST = forward

    def log_message(self, *_):
        pass
