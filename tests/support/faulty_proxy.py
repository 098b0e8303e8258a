"""Stands between a client and the S3 server, to be the stores and outages that we cannot run."""

import contextlib
import http.client
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PIECE = 4096


class SlowLink:
    """All bodies, in both directions, share `rate` bytes a second.

    On average, one connection is cut in the middle of a body for every `drop_every` bytes.
    """

    def __init__(self, rate, drop_every=None, seed=None):
        self.rate = rate
        self.drop_every = drop_every
        self.drops = 0
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        self._free_at = 0

    def carry(self, size):
        with self._lock:
            now = time.monotonic()
            self._free_at = done_at = max(self._free_at, now) + size / self.rate
            if self.drop_every and self._random.random() < size / self.drop_every:
                self.drops += 1
                raise ConnectionResetError
        time.sleep(done_at - now)


class FaultyProxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream_url.removeprefix("http://")
        self.url = f"http://127.0.0.1:{self.server_port}"
        # Given the request, returns the status and S3 code to refuse it with, or None.
        self.refuse = lambda request: None
        # Given the request, returns whether to hang up "before" or "after" the store acts on it, or None.
        self.hang_up = lambda request: None
        # Given the request, returns whether to hang up halfway through the answer's body.
        self.cut_short = lambda request: False
        # A SlowLink, or None for full speed. A change also applies to bodies that are on their way.
        self.link = None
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
        self.link = None
        self.flowing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        length = int(self.headers.get("Content-Length", 0))
        body = b"".join(self.rfile.read(size) for _, size in self.pieces(length))
        if len(body) < length:
            raise ConnectionResetError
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
        if self.server.cut_short(self):
            content, self.close_connection = content[: len(content) // 2], True
        if self.command != "HEAD":
            for start, size in self.pieces(len(content)):
                self.wfile.write(content[start : start + size])

    def pieces(self, length):
        """Yields the start and size of each piece of a body, once the link has carried it."""
        start = 0
        while start < length:
            size = length - start
            if link := self.server.link:
                link.carry(size := min(size, PIECE))
            yield start, size
            start += size

    do_GET = do_HEAD = do_PUT = do_DELETE = do_POST = forward

    def log_message(self, *_):
        pass
