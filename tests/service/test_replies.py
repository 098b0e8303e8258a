"""Large replies and slow readers, against a service whose memory is capped."""

import contextlib
import http.client
import json
import resource
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.heavy(seconds=12)

MIB = 1 << 20
READERS = 20
NULS = "head -c 4M /dev/zero; head -c 4M /dev/zero >&2"


@contextlib.contextmanager
def capped(host, more):
    """An allocation fails if it takes the service's data more than that past its present size."""
    service = psutil.Process(host.process.pid)
    before = service.rlimit(resource.RLIMIT_DATA)
    service.rlimit(resource.RLIMIT_DATA, (service.memory_info().data + more, before[1]))
    try:
        yield
    finally:
        service.rlimit(resource.RLIMIT_DATA, before)


def unread(host, name, command):
    connection = http.client.HTTPConnection(urlsplit(host.url).netloc, timeout=300)
    headers = {"Authorization": f"Bearer {host.token}"}
    connection.request("POST", f"/v1/boxes/{name}/exec", json.dumps({"command": command}), headers)
    return contextlib.closing(connection)


def spooled(host):
    folder = f"/proc/{host.process.pid}/fd"
    return [path for path in Path(folder).iterdir() if str(path.resolve()).startswith(f"{host.home}/#")]


def test_slow_readers_share_one_bound_on_memory_and_hold_up_nobody(host, shared):
    service = psutil.Process(host.process.pid)
    before = service.memory_info().rss
    # The cap also counts the stacks of threads, which are hardly touched.
    with capped(host, 600 * MIB), contextlib.ExitStack() as readers:
        connections = [readers.enter_context(unread(host, shared, NULS)) for _ in range(READERS)]
        answers = [connection.getresponse() for connection in connections]
        assert [answer.status for answer in answers] == [200] * READERS
        assert service.memory_info().rss < before + 128 * MIB
        assert spooled(host)
        assert host.sh(shared, "yes é€ | head -100000").split() == ["é€"] * 100_000
        for answer in (answers[0], answers[-1]):
            result = json.load(answer)
            assert result["stdout"] == result["stderr"] == "\0" * 4 * MIB and not result["truncated"]
    until(lambda: not spooled(host), "the replies of those that left are let go")
