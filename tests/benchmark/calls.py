"""What the smallest calls to a running box cost."""

import statistics
import subprocess
import sys
from collections import defaultdict

from tests.benchmark.figures import Figure, faster, milliseconds, timed, within
from tests.benchmark.subject import NAME, Subject
from tests.support.host import BOX

COMMANDS_ALLOWANCE = 0.08


def figures(host, runs):
    times = defaultdict(list)
    with Subject(host).plain_with_sshd() as (_, options):
        programs = {
            "gateway": host.ssh_argv(NAME, "true"),
            "sshd": ["ssh", *options, "127.0.0.1", "true"],
            "command": [BOX, "exec", NAME, "--", "true"],
            "python": [sys.executable, "-c", ""],
        }
        for _ in range(runs * 2):
            for name, argv in programs.items():
                if name == "command":
                    # The first command after a pause is slower, and the API call below is not a first.
                    host.sh(NAME, ["true"])
                with timed(times[name]):
                    subprocess.run(argv, stdin=subprocess.DEVNULL, env=host.env, check=True)
            with timed(times["api"]):
                host.sh(NAME, ["true"])
            with timed(times["checkpoint"]):
                host.api.checkpoint(NAME)
            host.wait_for_uploads()
    yield faster("`ssh NAME true`", times["gateway"], times["sshd"], "sshd in the guest", 6)
    yield within(
        "Checkpoint of an idle running box", times["checkpoint"], times["api"], "`exec true` by the API", 3
    )
    floor = [api + python for api, python in zip(times["api"], times["python"], strict=True)]
    more = statistics.median(times["command"]) - statistics.median(floor)
    yield Figure(
        "`box exec NAME -- true`",
        milliseconds(times["command"]),
        f"{milliseconds(floor)}, the API call and a bare Python",
        f"{1000 * more:.0f} ms more",
        f"at most {1000 * COMMANDS_ALLOWANCE:.0f} ms",
        more <= COMMANDS_ALLOWANCE,
    )
