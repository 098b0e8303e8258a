"""Boxes as E2B's API has them: with a name that Box chooses, a timeout, and passes in place of a token."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from box_app.auth.callers import Callers
from box_app.auth.sandbox_passes import SandboxPasses, opens
from box_app.base.tasks import Tasks
from box_app.boxes import sandboxes, validation
from box_app.boxes.box import Box
from box_app.boxes.sandboxes import NewSandbox
from box_app.config.domain import Domain
from box_app.facade.boxes import BoxCalls
from box_app.facade.guard import Calls, on_box, on_host
from box_app.facade.sandbox_snapshots import SandboxSnapshotCalls, scope_of
from box_app.facade.types import Caller, Filter, Passes, Sandbox, SandboxSnapshot, Summary
from box_app.fleet.parts import Fleet
from box_app.operations.configuration import Configurator
from box_app.operations.creation import Creator
from box_app.operations.descriptions import describe
from box_app.operations.pausing import Pauser
from box_client.errors import Invalid, NameTaken, NotFound, Overloaded, Paused
from box_client.types import BoxInfo, BoxSettings, Fork, NetworkPolicy
from box_storage.archive.documents import Config

MAX_RETENTION = 36525 * 86400
DEFAULT_USER = "agent"
RIVAL_TRIES, RIVAL_INTERVAL = 80, 0.5


class Wanted(NamedTuple):
    """What a new sandbox is to be. What is None is left to Box."""

    sandbox: Sandbox
    env: Mapping[str, str]
    memory: int | None
    cpus: int | None
    network: NetworkPolicy | None
    public: bool | None
    # The same key, from the same token, gives the sandbox that it gave before.
    key: str | None


class Handle(NamedTuple):
    """What a client needs to use a sandbox."""

    info: BoxInfo
    template: str
    passes: Passes
    # With any port. Each of the sandbox's ports is at PORT-NAME under it.
    domain: str


class Entered(NamedTuple):
    default_user: str
    # Whether it has since been paused or deleted.
    is_over: Callable[[], bool]


@dataclass(frozen=True)
class SandboxCalls(Calls):
    """Whatever sets when a sandbox is deleted takes the role `manage`, as a box's expiry does."""

    _tasks: Tasks
    _callers: Callers
    _passes: SandboxPasses
    _boxes: BoxCalls
    _snapshots: SandboxSnapshotCalls
    _creator: Creator
    _configurator: Configurator
    _pauser: Pauser
    _domain: Domain
    _are_ports_public: bool
    _fleet: Fleet | None

    @on_host("manage")
    async def create(self, caller: Caller, wanted: Wanted) -> Handle:
        """Its template is an image or a snapshot."""
        sandbox = replace(wanted.sandbox, holders=[self._callers.token_of(caller).name])
        validation.seconds(sandbox.timeout, "A timeout")
        _check_retention(sandbox.retention)
        if sandbox.auto_resume and sandbox.on_timeout != "sleep":
            raise Invalid("A sandbox can resume by itself only if its timeout pauses it, with its memory.")
        if wanted.public and not self._are_ports_public:
            caller.require("admin", doing="Unless BOX_E2B_PUBLIC_PORTS is set, making ports public")
        request = NewSandbox(
            name=sandboxes.new_name(scope_of(caller), "sbx", wanted.key and f"{caller.id} {wanted.key}"),
            e2b=sandbox,
            labels=sandboxes.labels_for(sandbox.metadata),
            env={**wanted.env},
            memory=wanted.memory,
            cpus=wanted.cpus,
            network=wanted.network,
            all_ports_public=self._are_ports_public if wanted.public is None else wanted.public,
        )
        found = await self._snapshots.find_template(caller, sandbox.template)
        if isinstance(found, str):
            request = replace(request, image=found)
        else:
            with_memory = isinstance(found.e2b, SandboxSnapshot) and found.e2b.has_memory
            if with_memory and _is_resized(found.info, wanted.memory, wanted.cpus):
                raise Invalid(
                    "A snapshot that holds processes keeps its size. Leave out the memory and CPUs."
                )
            source = f"{found.info.name}@{sandboxes.SNAPSHOT}"
            request = replace(request, source=source, with_memory=with_memory)
        return self._handle(caller, await self._made_once(caller, request), sandbox)

    @on_box("manage")
    async def fork(self, caller: Caller, box: Box, count: int, timeout: float) -> list[Handle]:
        """With its processes. It makes all of them, or none."""
        config, original = box.record.config, sandboxes.of(box.record.config)
        validation.seconds(timeout, "A timeout")
        sandbox = sandboxes.for_a_fork(original, timeout, self._callers.token_of(caller).name)
        names = [sandboxes.new_name(scope_of(caller), "sbx") for _ in range(count)]
        is_public = config.all_ports_public and (self._are_ports_public or caller.has("admin"))
        settings = NewSandbox(name=names[0], e2b=sandbox, all_ports_public=is_public)
        request = Fork(names=names, memory=box.record.machine is not None)
        if self._fleet:
            made = await self._tasks.finish(
                self._fleet.dispatcher.fork(caller, box, request, settings), "fork"
            )
        else:
            forks = await self._tasks.finish(self._creator.fork(caller, box, request, settings), "fork")
            made = [describe(each) for each in forks]
        return [self._handle(caller, each, sandbox) for each in made]

    @on_host("read")
    async def list_all(self, caller: Caller) -> list[Summary]:
        found = await self._boxes.list_all(caller, only=Filter(of_e2b=True))
        return [each for each in found if isinstance(each.e2b, Sandbox) and each.e2b.has_begun]

    @on_box("read")
    async def get(self, caller: Caller, box: Box) -> Summary:
        return Summary(describe(box), box.record.rested_at, sandboxes.of(box.record.config))

    @on_box("use", wakes=True)
    async def connect(
        self, caller: Caller, box: Box, timeout: float, *, reboot: bool, memory: int | None, cpus: int | None
    ) -> tuple[Handle, bool]:
        """Also says whether it was paused. It runs for at least `timeout`, if the caller may set that."""

        def edit(config: Config) -> Config:
            if may_set:
                config = sandboxes.extended(config, box.clock.now(), timeout)
            return sandboxes.held_by(config, self._callers.token_of(caller).name)

        sandbox, may_set = sandboxes.of(box.record.config), caller.has("manage")
        validation.seconds(timeout, "A timeout")
        if sandbox.is_paused and sandboxes.ends_in_deletion(sandbox):
            caller.require("manage", doing="Resuming a sandbox that its timeout then deletes")
        if _is_resized(describe(box), memory, cpus):
            if not (sandbox.is_paused and (reboot or box.record.machine is None)):
                raise Invalid(
                    "A sandbox changes size only as it boots. Pause it, and resume it with a reboot."
                )
            await self._configurator.change_settings(caller, box, BoxSettings(memory=memory, cpus=cpus))
        await box.chore("connect", self._configurator.change(box, edit))
        if was_paused := sandboxes.of(box.record.config).is_paused:
            was_paused = await self._pauser.resume(box, timeout if may_set else None, reboot=reboot)
            # Another call may have resumed it first, for less time.
            await box.chore("connect", self._configurator.change(box, edit))
        return self._handle(caller, describe(box), sandbox), was_paused

    @on_box("use")
    @contextlib.asynccontextmanager
    async def enter(self, caller: Caller, box: Box, pass_text: str, *, wakes: bool) -> AsyncIterator[Entered]:
        """Goes around each call by the holder of a pass. It raises if the sandbox is paused, or has gone."""

        def is_over() -> bool:
            return box.is_deleted or sandboxes.of(box.record.config).is_paused

        if not opens(pass_text, box.id):
            raise NotFound(f"{box.name} has been deleted.")
        if wakes:
            await self._pauser.admit_traffic(box)
        if is_over():
            raise Paused("The sandbox is paused.")
        try:
            yield Entered((box.record.config.user or DEFAULT_USER).partition(":")[0], is_over)
        finally:
            self._pauser.keep_at_rest(box)

    @on_box("manage")
    async def pause(self, caller: Caller, box: Box, *, memory: bool) -> bool:
        """Returns False if it was paused already."""
        return await self._pauser.pause(box, memory=memory)

    @on_box("manage")
    async def set_timeout(self, caller: Caller, box: Box, timeout: float) -> None:
        validation.seconds(timeout, "A timeout")
        edit = partial(sandboxes.with_timeout, now=box.clock.now(), timeout=timeout)
        await box.chore("set", self._configurator.change(box, edit))
        box.note("settings", timeout=timeout)

    @on_box("manage")
    async def set_retention(self, caller: Caller, box: Box, retention: float | None) -> None:
        """How long it may stay paused before it is deleted."""
        _check_retention(retention)
        edit = partial(sandboxes.with_retention, now=box.clock.now(), retention=retention)
        await box.chore("set", self._configurator.change(box, edit))
        box.note("settings", retention="for good" if retention is None else retention)

    async def _made_once(self, caller: Caller, request: NewSandbox) -> BoxInfo:
        """A name is taken only if the same key has been sent before. That call may still fail."""
        same = Filter(names=[request.name], of_e2b=True)
        for _ in range(RIVAL_TRIES):
            with contextlib.suppress(NameTaken):
                return await self._boxes.create(caller, request)
            for each in await self._boxes.list_all(caller, only=same):
                if isinstance(each.e2b, Sandbox) and each.e2b.has_begun:
                    return each.info
            await asyncio.sleep(RIVAL_INTERVAL)
        raise Overloaded("The sandbox of that idempotency key is still being made. Try again.")

    def _handle(self, caller: Caller, info: BoxInfo, sandbox: Sandbox) -> Handle:
        passes = self._passes.issue(info.name, info.id, self._callers.token_of(caller))
        return Handle(info, sandbox.template, passes, self._domain.authority)


def _check_retention(retention: float | None) -> None:
    if retention is not None:
        validation.seconds(retention, "The time that it may stay paused", 1, MAX_RETENTION)


def _is_resized(info: BoxInfo, memory: int | None, cpus: int | None) -> bool:
    return memory not in (None, info.memory) or cpus not in (None, info.cpus)
