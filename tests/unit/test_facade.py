"""Every call of the facade checks its caller, with no help from any front end.

The guard, the credentials and the registry are real. All else is a tripwire, which shows that a call got past
its check.
"""

import asyncio
import dataclasses
import inspect
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import get_type_hints

import pytest

from box_app.auth import connections
from box_app.auth.callers import Callers
from box_app.auth.connections import Connections
from box_app.base.clock import Clock
from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.boxes.lease import Lease
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import Catalog
from box_app.catalog.database import open_engine
from box_app.catalog.records import BoxRecord
from box_app.config.domain import Domain
from box_app.config.home import Home
from box_app.facade import Facade
from box_app.facade.guard import Guard
from box_app.identity.callers import ROLES, SYSTEM, Caller
from box_app.identity.keys import Keys
from box_app.identity.last_uses import LastUses
from box_app.identity.lineages import Lineages
from box_app.identity.tokens import Tokens
from box_client.errors import Forbidden, NotFound, Unauthorized
from box_storage.archive.access import Defaults, Scope
from box_storage.archive.documents import Config, Network, Sandbox

# The least role for each call. A star marks one that a box may make about itself, with no credential.
TABLE = {
    "read": """
        boxes.list_all boxes.count boxes.usage boxes.get* boxes.inspect* boxes.events
        checkpoints.list_all* checkpoints.get* diffs.diff loans.borrow loans.lend
        commands.list_sessions commands.get_session commands.serve_sftp
        credentials.list_tokens credentials.create_token credentials.revoke_token
        credentials.edit_token credentials.rotate_token boxes.defaults bucket.list_deleted
        network.list_shared_secrets
        credentials.list_keys credentials.add_keys credentials.remove_key
        credentials.console_code credentials.console_identity credentials.log_out_of_console
        files.stat files.list_folder files.read files.read_folder
        host.status metrics.scrape host.progress images.list_all
        network.policy network.list_refusals network.list_secrets ports.url
        boxes.metrics files.start_watch files.watching files.read_watch files.stop_watch
        sandboxes.list_all sandboxes.get sandbox_snapshots.list_all sandbox_snapshots.find_template
        services.list_all* services.get* services.log* wakes.list_all*
    """,
    "use": """
        boxes.change* boxes.wake boxes.hold* boxes.sleep boxes.stop boxes.restart checkpoints.create*
        commands.run commands.validate commands.start commands.log_in
        commands.start_session commands.attach commands.read_session commands.kill_session
        files.write files.write_folder files.make_folder files.delete files.move files.copy files.set_mode
        ports.connect ports.dial ports.listen ports.visit ports.login_link
        commands.send_input commands.list_processes sandboxes.connect sandboxes.enter
        interpreter.run interpreter.start interpreter.create_context interpreter.list_contexts
        interpreter.restart_context interpreter.remove_context
        services.define* services.remove* services.start* services.stop* services.restart* services.signal*
        services.start_and_follow* wakes.add* wakes.remove*
    """,
    "manage": """
        boxes.create boxes.fork boxes.archive boxes.delete checkpoints.restore
        deletions.delete_many deletions.delete_chosen boxes.rename checkpoints.restore_from
        network.set_policy network.change_rules fleet.move ports.set_public
        exports.export exports.import_box bucket.recover
        sandboxes.create sandboxes.fork sandboxes.pause sandboxes.set_timeout sandboxes.set_retention
        sandbox_snapshots.create sandbox_snapshots.remove
    """,
    "admin": "checkpoints.forget network.set_secret network.remove_secret",
    "operator": """
        bucket.contents host.events network.share_secret network.remove_shared_secret
        bucket.verify bucket.prune bucket.change_passphrase
        images.upload images.pull images.build images.remove
        fleet.list_hosts fleet.drain fleet.resume fleet.remove fleet.rebuild
    """,
}
NEEDS = {call.rstrip("*"): role for role, calls in TABLE.items() for call in calls.split()}
FROM_INSIDE = {call.rstrip("*") for calls in TABLE.values() for call in calls.split() if call.endswith("*")}
# These make a caller or admit its connection, and do nothing to a box.
ACCESS = """
    stranger by_token by_key by_console_login by_link visitor log_in_to_console log_in_to_url
    connection check_early next_guest_connection ssh_host_key next_ssh_host_key by_host catch_up
    by_pass find_pass note_failed_login
"""
# These only find the host that answers for a box, which then checks the caller.
ROUTING = "is_in_a_fleet require_healthy site_at is_here reach settle listening"

# So that the calls which are only for sandboxes can be tried too.
SANDBOX = Sandbox("base")

SUBJECTS = get_type_hints(Facade)
FOUND = {
    f"{subject}.{name}": member
    for subject, kind in SUBJECTS.items()
    for name, member in inspect.getmembers(kind)
    if not name.startswith("_")
}
CALLS = [call for call in FOUND if not call.startswith(("access.", "routing."))]


def names_a_box(call):
    """By its parameters, not by its decorator."""
    parameters = inspect.signature(FOUND[call]).parameters
    return "name" in parameters or any(each.annotation is Box for each in parameters.values())


ON_A_BOX = [call for call in CALLS if names_a_box(call)]


class Reached(Exception):
    pass


class Tripwire:
    def __getattr__(self, *_):
        raise Reached

    __iter__ = __len__ = __float__ = __getitem__ = __lt__ = __le__ = __gt__ = __ge__ = __getattr__


class World:
    """The boxes `mine` and `theirs`, whose networks are open, and `holder`, whose network is off."""

    async def open(self, folder, catalog):
        self.clock = clock = SimpleNamespace(
            now=Clock().now, monotonic=Clock().monotonic, sleep=asyncio.sleep
        )
        self.registry = Registry(catalog, home := Home(folder), Domain(), clock, "here", Lease())
        self.tokens = Tokens(catalog, home.admin_token, clock)
        opened = Connections(10, clock)
        lineages = Lineages(self.tokens, keys := Keys(catalog))
        self.callers = Callers(self.tokens, keys, lineages, self.registry.with_id, Defaults(), clock)
        real = {"_guard": Guard(self.registry, self.callers, opened)}
        of_access = {"_callers": self.callers, "_last_uses": LastUses(catalog, clock), "_connections": opened}
        self.facade = Facade(
            **{
                subject: built(kind, real | (of_access if subject == "access" else {}))
                for subject, kind in SUBJECTS.items()
            }
        )
        for name, mode in (("mine", "open"), ("theirs", "open"), ("holder", "off")):
            now, config = datetime.now(UTC), Config(network=Network(mode), e2b=SANDBOX)
            sizes = {"memory": 1 << 29, "cpus": 1, "disk": 1 << 31, "idle_seconds": None}
            record = BoxRecord(
                id=name, name=name, image="", created_at=now, rested_at=now, config=config, **sizes
            )
            await self.registry.add(record)

    async def caller(self, role="admin", **scope):
        _, token = await self.tokens.create(f"t{len(self.tokens.records())}", Scope(role=role, **scope))
        return self.callers.of_token(token.digest, "here")

    def inside(self, name):
        return self.callers.inside(self.registry.get(name))

    async def configure(self, name, **fields):
        await self.registry.get(name).apply(changes.Configure(lambda config: Config(e2b=SANDBOX, **fields)))

    async def denials(self, name):
        return await self.registry.get(name).trail.read(0, ["denied"], 10, oldest=False)

    async def call(self, call, caller, name="mine"):
        """Returns if the call got past its check."""
        subject, method = call.split(".")
        bound = getattr(getattr(self.facade, subject), method)
        required = [
            each for each in inspect.signature(bound).parameters.values() if each.default is each.empty
        ]
        given = [caller, name] if names_a_box(call) else [caller]
        rest = required[len(given) :]
        given += [Tripwire() for each in rest if each.kind != each.KEYWORD_ONLY]
        options = {each.name: Tripwire() for each in rest if each.kind == each.KEYWORD_ONLY}
        try:
            if inspect.isawaitable(made := bound(*given, **options)):
                await made
            else:
                async with made:
                    pass
        except Reached:
            pass


def built(kind, real):
    return kind(**{field.name: real.get(field.name, Tripwire()) for field in dataclasses.fields(kind)})


@pytest.fixture
async def world(tmp_path):
    engine = await open_engine(tmp_path / "catalog")
    await (world := World()).open(tmp_path, Catalog(engine))
    yield world
    for box in world.registry:
        await box.trail.close()
    await engine.dispose()


async def refused(world, error, caller, calls=CALLS, name="mine", saying=""):
    """Those of the calls that refuse the caller so. The others must let it in."""
    found = set()
    for call in calls:
        try:
            await world.call(call, caller, name)
        except error as refusal:
            assert saying in str(refusal), call
            found.add(call)
    return found


def test_every_call_is_in_the_table_and_nothing_else_is_public():
    assert FOUND.keys() == {
        *NEEDS,
        *(f"access.{name}" for name in ACCESS.split()),
        *(f"routing.{name}" for name in ROUTING.split()),
    }
    for kind in SUBJECTS.values():
        assert [field.name for field in dataclasses.fields(kind) if not field.name.startswith("_")] == []
    assert {list(inspect.signature(FOUND[call]).parameters)[1] for call in CALLS} == {"caller"}


async def test_no_call_takes_a_missing_revoked_or_expired_credential(world):
    revoked, expired = (
        await world.caller(),
        await world.caller(expires_at=datetime.now(UTC) + timedelta(hours=1)),
    )
    orphan = await world.caller(parent=revoked.id)
    await world.tokens.revoke("t0")
    world.clock.now = lambda: datetime.now(UTC) + timedelta(hours=2)
    for caller in (
        world.facade.access.stranger("here"),
        revoked,
        orphan,
        expired,
        Caller("made up", SYSTEM.lineage),
    ):
        assert await refused(world, Unauthorized, caller) == set(CALLS), caller.label


@pytest.mark.parametrize("role", ROLES)
async def test_a_role_gets_its_own_calls_and_those_of_lower_roles(world, role):
    higher = [*ROLES[ROLES.index(role) + 1 :], "operator"]
    caller = await world.caller(role, boxes=["mine"])
    assert await refused(world, Forbidden, caller) == {call for call in CALLS if NEEDS.get(call) in higher}


async def test_an_operator_and_the_service_itself_get_every_call(world):
    assert await refused(world, Forbidden, await world.caller()) == set()
    assert await refused(world, Forbidden, SYSTEM) == set()


@pytest.mark.parametrize("name", ["theirs", "THEIRS", "absent"])
async def test_no_call_reaches_a_box_outside_the_scope_or_says_whether_it_exists(world, name):
    caller = await world.caller(boxes=["mine"])
    assert await refused(world, Forbidden, caller, ON_A_BOX, name, "outside your scope") == set(ON_A_BOX)


async def test_a_missing_box_gives_away_only_names_in_the_scope(world):
    for boxes, hint in ((["their"], "`box list` shows"), (["their*"], "Did you mean theirs?")):
        calls = [call for call in ON_A_BOX if call != "boxes.events"]  # That also looks for deleted ones.
        assert await refused(world, NotFound, await world.caller(boxes=boxes), calls, "their", hint) == set(
            calls
        )


async def test_a_box_makes_only_the_marked_calls_and_only_about_itself(world):
    assert await refused(world, Forbidden, world.inside("mine")) == set(CALLS) - FROM_INSIDE
    assert await refused(world, Forbidden, world.inside("theirs")) == set(CALLS)


async def test_a_grant_only_reads_a_box_whose_network_is_looser_than_its_holders(world):
    await world.caller(boxes=["mine"], granted_to="holder")
    driving = {call for call in ON_A_BOX if NEEDS.get(call) != "read"}
    assert await refused(world, Forbidden, world.inside("holder"), ON_A_BOX, saying="is looser") == driving
    await world.configure("mine", network=Network("off"))
    assert await refused(world, Forbidden, world.inside("holder"), ON_A_BOX) == set()


async def test_a_public_url_opens_no_other_call(world):
    await world.configure("mine", public=True)
    stranger = world.facade.access.stranger("here")
    assert await refused(world, Unauthorized, stranger) == set(CALLS) - {"ports.visit"}


async def test_a_refusal_is_noted_once_in_the_trails_of_both_boxes(world):
    with pytest.raises(Forbidden):
        await world.call("files.read", world.inside("theirs"))
    for name in ("mine", "theirs"):
        assert [(each.by, each.details["box"]) for each in await world.denials(name)] == [
            ("inside the box", "mine")
        ]

    manager = await world.caller("manage")
    with pytest.raises(Forbidden):  # This one comes from within the call.
        await world.facade.boxes.delete(manager, "holder", purge=True)
    [denial] = await world.denials("holder")
    assert (denial.by, denial.details["reason"][:7]) == (manager.label, "Purging")


async def test_a_connection_ends_with_any_right_that_it_has_used(world, monkeypatch):
    monkeypatch.setattr(connections, "CHECK_INTERVAL", 0)
    await world.caller(boxes=["mine"], granted_to="holder")
    ended = set()
    for call in ON_A_BOX:
        await world.configure("mine", network=Network("off"))
        with world.facade.access.connection(
            caller := world.inside("holder"), lambda call=call: ended.add(call)
        ):
            await world.call(call, caller)
            await checked_again()
            assert call not in ended
            await world.configure("mine", network=Network("open"))
            await checked_again()
    assert ended == {call for call in ON_A_BOX if NEEDS.get(call) != "read"} | {"commands.serve_sftp"}


async def checked_again():
    for _ in range(5):
        await asyncio.sleep(0)
