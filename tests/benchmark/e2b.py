"""A command through E2B's API, beside the same through Box's own."""

from collections import defaultdict
from dataclasses import replace

from tests.benchmark.figures import timed, within
from tests.support.e2b import warm_up
from tests.support.e2b_wire import Api, frame, messages

LOGIN_SHELL = ["/bin/bash", "-l", "-c", "true"]


def figures(host, runs):
    """All go over one HTTP connection, so that no SDK's own time counts on either side."""
    warm_up(host, "base")
    sandbox, times = Api(host).create(memoryMB=None, cpuCount=None), defaultdict(list)
    own = {"E2b-Sandbox-Id": sandbox.name, "X-Access-Token": sandbox.access, "Connect-Timeout-Ms": "60000"}
    start = frame({"process": {"cmd": LOGIN_SHELL[0], "args": LOGIN_SHELL[1:]}, "stdin": False})

    def through_e2b():
        *_, end, last = messages(host.http.post("/process.Process/Start", headers=own, content=start).content)
        assert (end["event"]["end"]["exitCode"], last) == (0, {})

    def natively(command):
        answer = host.http.post(f"/v1/boxes/{sandbox.name}/exec", json={"command": command})
        assert answer.json()["exit_code"] == 0

    ways = {"e2b": through_e2b, "same": lambda: natively(LOGIN_SHELL), "text": lambda: natively("true")}
    host.wait_for_uploads()
    for turn in range(-5, runs * 10):  # An emulator is slow at what it runs for the first time.
        for name, run in ways.items():
            with timed(times[name] if turn >= 0 else []):
                run()
    yield within("A command through E2B's API", times["e2b"], times["same"], "the same by Box's API", 1.2)
    # That is another command, so this shows what the login shell costs, and not the API.
    plain = within("The same", times["e2b"], times["text"], "`true` with no login shell, by Box's API", 1.2)
    yield replace(plain, target="none", is_met=True)
