"""Bytes and paths work wherever a user of the SDK would pass them."""

import hashlib
import io
from pathlib import PurePosixPath

import pytest

from box_client import AsyncClient, errors
from box_client.types import ExecRequest

BINARY = bytes(range(256)) * 1000


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_input_may_be_any_bytes(host, shared, kind):
    box = host.api.box(shared)
    assert box.run("cat", stdin=kind(b"hello")).stdout == "hello"
    assert box.run("md5sum", stdin=kind(BINARY)).stdout.split()[0] == hashlib.md5(BINARY).hexdigest()


async def test_a_request_of_the_asynchronous_client_takes_bytes_too(host, shared):
    async with AsyncClient(host.api.endpoint) as client:
        result = await client.run(shared, ExecRequest(command="cat >&2", stdin="é".encode()))
    assert (result.stdout, result.stderr) == ("", "é")


def test_bytes_and_paths_stand_for_text(host, shared):
    box = host.api.box(shared)
    assert box.run(b"echo $A", env={b"A": "é".encode()}).stdout == "é\n"
    assert box.run([b"echo", b"hi", PurePosixPath("/a")]).stdout == "hi /a\n"
    assert box.run("pwd", cwd=PurePosixPath("/tmp")).stdout == box.run("pwd", cwd=b"/tmp").stdout == "/tmp\n"
    with box.start([b"head", b"-c2"], stdin=True) as process:
        process.write("é")
        assert b"".join(data for data, _ in process.output()) == "é".encode()
    with pytest.raises(errors.Invalid, match="UTF-8"):
        box.run([b"echo", b"\xff"])


@pytest.mark.parametrize(
    "data", [b"one", bytearray(b"one"), memoryview(b"one"), io.StringIO("one"), ["o", bytearray(b"ne")]]
)
def test_a_file_is_written_from_any_bytes_to_a_path_in_bytes(host, shared, data):
    host.api.box(shared).write(b"/tmp/from-bytes", data)
    assert host.sh(shared, "cat /tmp/from-bytes && rm /tmp/from-bytes") == "one"


def test_base64_carries_any_bytes_in_and_out(host, shared):
    result = host.run(shared, "cat; printf '\\377' >&2", stdin="AP+A\n", encoding="base64")
    assert (result.stdout, result.stderr) == ("AP+A", "/w==")
    with pytest.raises(errors.Invalid, match="not base64"):
        host.run(shared, "cat", stdin="not so!", encoding="base64")
