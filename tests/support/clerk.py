"""A box in an office, and the ways in which tests ask it to reach out."""

from box_client.types import NetworkPolicy
from tests.support import sites
from tests.support.waiting import until

# Sends its input, and prints what comes back until the other end closes.
TALK = """
exec 3<>"/dev/tcp/$0/$1"; cat >&3; cat <&3 2>&1
"""


class Clerk:
    def __init__(self, host, name):
        self.host = host
        self.name = name

    def sh(self, command, **fields):
        return self.host.sh(self.name, command, **fields)

    def allow(self, *rules, mode="list", deny=()):
        self.host.api.set_network(self.name, NetworkPolicy(mode=mode, allow=list(rules), deny=list(deny)))

    def curl(self, arguments):
        """What it prints, be that the page or an error."""
        return self.sh(f"curl -sS --max-time 60 {arguments} 2>&1; true")

    def talk(self, address, port, text):
        argv = ["bash", "-c", TALK, address, str(port)]
        return self.host.run(self.name, argv, stdin=text, timeout=60).stdout

    def is_greeted(self, address, port=sites.GREETING_PORT):
        return self.sh(f"(head -1 < /dev/tcp/{address}/{port}) 2>/dev/null; true") == "hello"

    def resolves(self, name):
        return self.sh(f"getent ahostsv4 {name} | head -1 | cut -d' ' -f1")

    def hold_open(self, address):
        """Returns a check of whether the connection has ended."""
        folder = self.sh("mktemp -d")
        listen = f"cat < /dev/tcp/{address}/{sites.GREETING_PORT} > heard; touch ended"
        self.sh(f"cd {folder}; ({listen}) &>/dev/null &")
        until(lambda: self.sh(f"cat {folder}/heard; true") == "hello", "the connection is open")
        return lambda: "ended" in self.sh(f"ls {folder}")

    def wait_for_event(self, kind, **details):
        def find():
            events = self.host.api.events(self.name, kinds=[kind])
            return [each.details for each in events if details.items() <= each.details.items()]

        return until(find, f"the trail has {kind} with {details}", 30)[-1]
