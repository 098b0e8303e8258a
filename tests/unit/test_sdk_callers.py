"""The blocking SDK under threads, event loops, forks and Ctrl-C, and both SDKs over answers in parts."""

import asyncio
import inspect
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

import box_client
from box_client import AsyncClient, Client, errors


class StandIn(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path == "/v1/progress":  # Tells which connection asked.
            self.answer(json.dumps([str(self.client_address[1])]).encode())
        elif query["path"] == "silence":
            self.server.is_asked.set()
            self.rfile.read()
        elif url.path.endswith("/folders"):
            self.answer(query["path"].removeprefix("/").encode(), missing=1)
            self.close_connection = True
        else:
            self.answer(query["path"].encode())

    def answer(self, body, missing=0):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body) + missing, body))


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.url, server.is_asked = f"http://127.0.0.1:{server.server_port}", threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def client(server):
    with Client(server.url, "token") as client:
        yield client


def test_threads_that_share_a_client_get_their_own_answers(client):
    paths = [f"file-{number}" for number in range(100)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(client.box("a").read, paths)) == [path.encode() for path in paths]


async def test_a_blocking_call_works_inside_a_running_event_loop(client):
    assert client.box("a").read("file") == b"".join(client.box("a").stream("file")) == b"file"


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_forked_process_leaves_its_parents_connection_alone(client, monkeypatch):
    monkeypatch.setattr("box_client.http.LIMITS.keepalive_expiry", None)
    context = multiprocessing.get_context("fork")
    parents, told = client.progress(), context.SimpleQueue()
    child = context.Process(target=lambda: (told.put(client.progress()), client.close()))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert told.get() != parents
    assert client.progress() == parents


INTERRUPTED = """
import signal, sys
from box_client import Client
signal.signal(signal.SIGINT, signal.default_int_handler)
box = Client(sys.argv[1], "token").box("a")
try:
    box.read("silence")
except KeyboardInterrupt:
    print(box.read("after").decode())
"""


def test_ctrl_c_ends_a_call_and_the_client_goes_on_working(server):
    with subprocess.Popen([sys.executable, "-c", INTERRUPTED, server.url], stdout=subprocess.PIPE) as program:
        assert server.is_asked.wait(60)
        program.send_signal(signal.SIGINT)
        assert program.stdout.read() == b"after\n"


@pytest.mark.parametrize(("path", "error"), [("/", errors.Unreachable), ("/begun", errors.Forbidden)])
def test_a_folder_that_breaks_off_is_refused_only_once_it_has_begun(server, client, path, error):
    async def read():
        async with AsyncClient(server.url, "token") as awaited:
            return [data async for data in awaited.read_folder("a", path)]

    with pytest.raises(error):
        list(client.read_folder("a", path))
    with pytest.raises(error):
        asyncio.run(read())


@pytest.mark.parametrize("name", ["Client", "Box", "Process", "Tunnel"])
def test_both_kinds_have_the_same_methods(name):
    def methods(kind):
        public = [each for each in dir(kind) if not each.startswith("_")]
        return {each: inspect.signature(getattr(kind, each)).parameters for each in public}

    assert methods(getattr(box_client, name)) == methods(getattr(box_client, f"Async{name}")) != {}


def test_a_command_does_not_load_the_command_line_of_httpx(server):
    code = """import atexit, sys
atexit.register(lambda: print(*sys.modules))
from box_cli.main import main
main()"""
    env = os.environ | {"BOX_URL": server.url, "BOX_TOKEN": "token"}
    argv = [sys.executable, "-c", code, "cp", "a:/file", "-"]
    loaded = subprocess.run(argv, env=env, capture_output=True, text=True).stdout.split()
    assert "httpx" in loaded and "rich" not in loaded
