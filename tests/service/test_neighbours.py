"""Network rules that let one box reach a port of another. tests/fleet runs these across two hosts."""

import itertools

import pytest

from box_client import errors
from box_client.types import ChangeRules, CreateBox, DefineService, Fork, NetworkPolicy
from tests.support.clerk import Clerk
from tests.support.fleet import client
from tests.support.host import SMALL
from tests.support.sites import GREETING_PORT as PORT
from tests.support.waiting import until

GREETER = f"""
import shutil, socketserver
class Greeter(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"hello\\n")
        shutil.copyfileobj(self.rfile, self.wfile)
socketserver.ThreadingTCPServer(("127.0.0.1", {PORT}), Greeter).serve_forever()
"""
ECHO = f"""
import os, socket, sys, threading
connection, data = socket.create_connection((sys.argv[1], {PORT})), os.urandom(5 << 20)
threading.Thread(target=lambda: (connection.sendall(data), connection.shutdown(socket.SHUT_WR))).start()
assert connection.makefile("rb").read() == b"hello\\n" + data
"""
_numbers = itertools.count(1)


class Pair:
    """The box `front`, and the box `api`, which greets."""

    def __init__(self, host, places):
        self.host, self.places, self.prefix = host, places, f"pair{next(_numbers)}-"
        self.front = Clerk(host, host.create(f"{self.prefix}front", host=places[0]).name)
        self.api = self.greeter(f"{self.prefix}api")
        self.address = f"{self.api}.box.internal"
        self.rule = f"{self.address}:{PORT}"

    def greeter(self, name):
        self.host.create(name, host=self.places[1])
        service = DefineService(command=["python3", "-c", GREETER], http_port=PORT)
        self.host.api.define_service(name, "greeter", service)
        return name

    def add(self, by=None):
        return (by or self.host.api).change_rules(self.front.name, ChangeRules(allow=[self.rule]))

    def is_open(self, name=None):
        return Clerk(self.host, name or self.front.name).is_greeted(self.address)

    def is_refused(self, reason):
        def has_reason():
            events = list(self.host.api.events(self.front.name, kinds=["refused"]))
            return events and reason in events[-1].details["reason"]

        return not self.is_open() and until(has_reason, f"the trail says: {reason}", 30)

    def token(self, role, *boxes):
        name = f"{self.prefix}{next(_numbers)}"
        made = self.host.api.create_token(name, role=role, boxes=list(boxes))
        return name, client(self.host, made.token)


@pytest.fixture
def places():
    """The hosts of the two boxes."""
    return None, None


@pytest.fixture
def pair(host, places):
    yield (pair := Pair(host, places))
    for box in host.api.boxes(prefix=pair.prefix):
        host.api.delete(box.name, purge=True)


def test_a_box_is_closed_until_a_rule_names_its_port_and_is_then_woken(host, pair):
    host.api.sleep(pair.api)
    assert pair.is_refused(f"no rule allows {pair.rule}")
    assert f"no rule allows {pair.address}:80" in pair.front.curl(f"http://{pair.address}")
    pair.front.allow("*", "248.0.0.0/8")
    assert not pair.is_open()
    pair.front.allow(mode="open")
    assert host.state(pair.api) == "asleep"
    refusal = host.api.refusals(pair.front.name)[0]
    assert (refusal.rule, refusal.private, refusal.allowed) == (pair.rule, False, False)

    assert host.cli("network", "add", pair.front.name, pair.rule.upper()).stderr == ""
    assert host.api.refusals(pair.front.name)[0].allowed
    pair.front.sh(["python3", "-c", ECHO, pair.address])
    pair.front.wait_for_event("connection", name=pair.address, sent=5 << 20, received=(5 << 20) + 6)
    (visit,) = host.api.events(pair.api, kinds=["visit"])
    assert (visit.by, visit.details) == (f"the box {pair.front.name}", {"port": PORT})
    assert not pair.front.is_greeted(pair.address, PORT + 1)
    pair.front.wait_for_event("refused", name=pair.address, port=PORT + 1)

    has_ended = pair.front.hold_open(pair.address)
    assert "another box is connected" in host.api.info(pair.api).awake_because
    host.cli("network", "remove", pair.front.name, pair.rule)
    until(has_ended, "the connection has ended")
    until(lambda: "another box is connected" not in host.api.info(pair.api).awake_because, "api is let go")
    assert not pair.is_open()


def test_a_closed_port_is_closed_and_a_target_that_stops_resets_its_connections(host, pair):
    pair.front.allow(f"{pair.address}:9", pair.rule, mode="open")
    assert "Connection refused" in pair.front.sh(f"(true < /dev/tcp/{pair.address}/9) 2>&1; true")
    pair.front.wait_for_event("connection", error=f"Nothing in {pair.api} is listening on port 9.")
    for command in (["stop"], ["sleep", "--force"]):
        has_ended = pair.front.hold_open(pair.address)
        host.cli(*command, pair.api)
        until(has_ended, "the connection has ended")
    assert pair.is_open()


def test_a_rule_takes_an_admin_of_both_boxes_and_ends_with_that_token(host, pair):
    for role, boxes in (("manage", [pair.front.name, pair.api]), ("admin", [pair.front.name])):
        with pytest.raises(errors.Forbidden):
            pair.add(pair.token(role, *boxes)[1])
    assert host.api.network(pair.front.name).allow == []

    name, admin = pair.token("admin", f"{pair.prefix}*")
    pair.add(admin)
    has_ended = pair.front.hold_open(pair.address)
    host.api.revoke_token(name)
    until(has_ended, "the connection has ended")
    assert pair.is_refused("the token that added the rule is revoked")
    assert not host.api.refusals(pair.front.name)[0].allowed
    with pytest.raises(errors.Forbidden):
        pair.add(pair.token("manage", f"{pair.prefix}*")[1])
    pair.add()
    assert pair.is_open()


def test_a_rule_does_not_lead_to_a_box_that_takes_the_name(host, pair):
    policy = pair.add()
    host.api.delete(pair.api, purge=True)
    assert pair.is_refused(f"is no longer {pair.api}")
    host.api.sleep(pair.greeter(pair.api))
    host.api.set_network(pair.front.name, policy)
    assert (pair.is_open(), host.state(pair.api)) == (False, "asleep")
    pair.add()
    assert pair.is_open()


def test_a_looser_box_is_no_way_round_a_policy(host, pair):
    pair.front.allow("site.test", "other.test")
    with pytest.raises(errors.Forbidden, match="could be used to get round it"):
        pair.add()
    api = Clerk(host, pair.api)
    api.allow("site.test")
    pair.add()

    has_ended = pair.front.hold_open(pair.address)
    pair.front.allow("other.test", pair.rule)
    until(has_ended, "tightening the box that connects has ended the connection")
    pair.front.allow("site.test", pair.rule)
    has_ended = pair.front.hold_open(pair.address)
    api.allow(mode="open")
    until(has_ended, "loosening the target has ended the connection")
    host.api.sleep(pair.api)
    assert pair.is_refused("is looser than that of")
    assert host.state(pair.api) == "asleep"
    assert next(host.api.events(pair.api, kinds=["denied"])).by == f"the box {pair.front.name}"

    db = Clerk(host, pair.greeter(f"{pair.prefix}db"))
    db.allow(mode="off")
    api.allow(f"{db.name}.box.internal:{PORT}")
    assert pair.is_open() and api.is_greeted(f"{db.name}.box.internal")
    assert not pair.front.is_greeted(f"{db.name}.box.internal")


def test_a_new_box_reaches_only_boxes_that_its_maker_may_use(host, pair):
    pair.add()
    wide, narrow = f"{pair.front.name}-wide", f"{pair.front.name}-narrow"
    pair.token("manage", f"{pair.prefix}*")[1].fork(pair.front.name, Fork(names=[wide]))
    _, outsider = pair.token("admin", f"{pair.front.name}*")
    assert outsider.fork(pair.front.name, Fork(names=[narrow]))[0].network.allow == []
    assert (pair.is_open(wide), pair.is_open(narrow)) == (True, False)

    policy, name = NetworkPolicy(mode="open", allow=[pair.rule]), f"{pair.front.name}-new"
    for source in (None, pair.front.name):
        with pytest.raises(errors.Forbidden, match="outside your scope"):
            outsider.create(CreateBox(name=name, network=policy, source=source, **SMALL))
    assert pair.is_open(host.create(name, network=policy).name)


def test_a_grant_drives_no_box_that_reaches_further_than_the_grant(host, pair):
    def lead_drives_front(*boxes):
        host.api.create_token(f"{pair.prefix}grant", grant=lead, boxes=list(boxes))
        done = host.run(lead, f"box exec {pair.front.name} -- true")
        host.api.revoke_token(f"{pair.prefix}grant")
        assert done.exit_code == 0 or "looser" in done.stderr
        return done.exit_code == 0

    lead = host.create(f"{pair.prefix}lead").name
    pair.add()
    assert not lead_drives_front(pair.front.name)
    assert lead_drives_front(pair.front.name, pair.api)


def test_a_bad_rule_changes_nothing(host, pair):
    for arguments, message in (
        ([pair.address], "one box and its port"),
        (["*.box.internal:80"], "one box and its port"),
        ([f"a.{pair.rule}"], "one box and its port"),
        (["--deny", pair.address], "need not be denied"),
        ([f"{pair.front.name}.box.internal:80"], "its own ports at localhost"),
    ):
        assert message in host.cli("network", "add", pair.front.name, *arguments, status=2).stderr
    with pytest.raises(errors.NotFound, match="no box named 'absent'"):
        host.api.change_rules(pair.front.name, ChangeRules(allow=[pair.rule, "absent.box.internal:80"]))
    assert host.api.network(pair.front.name).allow == []


def test_a_rule_outlasts_the_service_and_the_loss_of_its_host(new_host):
    pair = Pair(host := new_host().start(), (None, None))
    pair.add()
    address = pair.front.resolves(pair.address)
    host.stop()
    assert Clerk(host.start(), pair.front.name).is_greeted(address)
    for name in (pair.front.name, pair.api):
        host.api.checkpoint(name, wait=True)
    host.wait_for_uploads()
    host.lose()
    (heir := new_host().start()).cli("recover", "--take-over")
    assert Clerk(heir, pair.front.name).is_greeted(pair.address)
