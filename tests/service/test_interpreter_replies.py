"""What the service makes of a box whose interpreter is broken or hostile."""

import json

import pytest

from box_app.runtime.interpreter import SOCKET
from box_client import errors
from tests.support.e2b_wire import Api
from tests.support.waiting import until

# Answers each run with what its code, as a Python expression, comes to.
SERVER = f"""
import json, os, socket
os.makedirs(os.path.dirname({SOCKET!r}))
listener = socket.create_server({SOCKET!r}, family=socket.AF_UNIX)
while True:
    with listener.accept()[0] as client:
        reply = eval(json.loads(client.makefile().readline())["code"])
        try:
            client.sendall(b'{{"type":"accepted","contexts":[]}}\\n' + reply.encode())
        except OSError:
            pass
"""
DONE = repr('{"type":"done"}\n')


def line(**fields):
    return repr(json.dumps(fields) + "\n")


@pytest.fixture(scope="module")
def sandbox(host):
    made = Api(host).create()
    host.api.box(made.name).start_session(["python3", "-c", SERVER])
    until(lambda: host.run(made.name, f"test -S {SOCKET}").exit_code == 0, "it listens")
    yield made
    host.api.delete(made.name, purge=True)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("''", "broke off"),
        ("'[]\\n'", "malformed"),
        ("'[' * 10**6 + '\\n'", "malformed"),
        ("'x' * (20 << 20)", "more at once"),
    ],
)
def test_a_bad_answer_is_an_error_and_never_a_result(host, sandbox, code, cause):
    with pytest.raises(errors.VmFailed, match=cause):
        host.api.run_code(sandbox.name, code)
    last = json.loads(sandbox.call("POST", "/execute", json={"code": code}).text)
    assert last["type"] == "error" and cause in last["value"]


def test_endless_output_is_cut_and_its_end_still_told(host, sandbox):
    failure = line(type="error", name="Late", value="", traceback="")
    done = host.api.run_code(
        sandbox.name, f"{line(type='stdout', text='x' * 100_000)} * 200 + {failure} + {DONE}"
    )
    assert 15 << 20 < len(done.stdout) <= 16 << 20 and done.truncated and done.error.name == "Late"


def test_a_format_that_is_not_what_it_says_is_an_extra(host, sandbox):
    formats = {
        "text/plain": "shown",
        "text/html": ["no text"],
        "image/png": "a",
        "image/jpeg": "/9j/",
        "a/b": 1,
    }
    [display] = host.api.run_code(
        sandbox.name, f"{line(type='result', is_main=True, formats=formats)} + {DONE}"
    ).displays
    assert (display.text, display.jpeg, display.png, display.html) == ("shown", b"\xff\xd8\xff", None, None)
    assert display.extra == {"text/html": ["no text"], "image/png": "a", "a/b": 1}


def test_a_run_names_a_language_or_a_context_but_not_both(host, sandbox):
    with pytest.raises(errors.Invalid, match="not both"):
        host.api.run_code(sandbox.name, DONE, language="python", context="python")
