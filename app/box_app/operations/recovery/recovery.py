"""`box recover`: chooses the boxes, and brings back their hosts' credentials and images with them."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Protocol

from box_app.base.error_mapping import explain
from box_app.boxes.registry import Registry
from box_app.identity.callers import SYSTEM, Caller
from box_app.operations.deletion import Deleter
from box_app.operations.descriptions import describe
from box_app.operations.recovery.claiming import Claimer
from box_app.operations.recovery.contents import Contents
from box_app.operations.recovery.fetching import Fetcher
from box_app.replication.archives import Archives
from box_app.replication.credential_backup import CredentialBackup
from box_app.replication.image_backup import ImageBackup
from box_app.replication.owners import RECORDS_AT_ONCE, read_owners
from box_client.errors import Invalid, NameTaken, NotFound
from box_client.types import Problem, Recover, Recovered
from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Owner

# The audit trails of more boxes than this follow in the background, since they take most of the requests.
MOST_WITH_TRAILS = 50
ADOPTED_HOSTS = "adopted_hosts"
NOT_IN_A_PLAIN_BUCKET = (
    "The bucket is not encrypted, so it has no tokens, secrets, audit trails or SSH host key."
)


class Facts(Protocol):
    """Kept wherever the tokens and keys are."""

    async def fact(self, name: str) -> str | None: ...

    async def set_fact(self, name: str, value: str) -> None: ...


class Recovery:
    def __init__(
        self,
        facts: Facts,
        registry: Registry,
        archives: Archives,
        deleter: Deleter,
        credentials: CredentialBackup,
        image_backup: ImageBackup,
        claimer: Claimer,
        fetcher: Fetcher,
        contents: Contents,
    ) -> None:
        self._facts = facts
        self._registry = registry
        self._archives = archives
        self._deleter = deleter
        self._credentials = credentials
        self._image_backup = image_backup
        self._claimer = claimer
        self._fetcher = fetcher
        self._contents = contents
        self._recovering = asyncio.Lock()

    async def recover(
        self, request: Recover, fleet: Collection[str] = (), caller: Caller = SYSTEM
    ) -> Recovered:
        """`fleet` has the ids of this host's fleet and of its hosts. What is theirs has not been lost."""
        here = (
            self._registry.find(request.name) or self._registry.with_id(request.name)
            if request.name
            else None
        )
        if request.fetch and here and not (request.copy_as or request.take_over or here.record.displaced_by):
            result, boxes = Recovered([], 0, 0, False, []), [here]
        else:
            result = await self._claim(caller, request, fleet)
            recovered = filter(None, (self._registry.with_id(box.id) for box in result.boxes))
            boxes = list(recovered if request.name else self._registry.owned()) if request.fetch else []
        if boxes:
            new = {box.id for box in result.boxes}
            await disks.each(
                boxes, lambda box: self._fetcher.fetch(box, result.problems, is_new=box.id in new)
            )
            fetched = {box.id: describe(box) for box in boxes}
            result.boxes = [fetched.get(box.id, box) for box in result.boxes]
            result.notes.append(f"Fetched {len(boxes)} {'box' if len(boxes) == 1 else 'boxes'} to this host.")
        return result

    async def own_hosts(self, fleet: Collection[str]) -> set[str]:
        """The ids of this service's hosts, and of the lost ones whose place it has taken."""
        return {self._claimer.host_id, *fleet, *await self._adopted_hosts()}

    async def bring_back(
        self, caller: Caller, name: str, copy_as: str | None, fleet: Collection[str]
    ) -> Recovered:
        """A deleted box and nothing else, for a caller who is no operator."""
        archive, result = await self._archives.current(), Recovered([], 0, 0, False, [])
        await self._deleter.wait_for_all()
        theirs = await self._contents.deleted_of(caller, await self.own_hosts(fleet))
        if not any(name.lower() in (box_id, owner.settings.name) for box_id, owner in theirs.items()):
            raise NotFound(
                f"You have no deleted box {name[:80]!r}. `box list --deleted` shows them. "
                "Only an operator can recover other boxes."
            )
        box_id = _choose(theirs, name.lower(), [], "")
        async with self._recovering:
            request = Recover(name=name, copy_as=copy_as)
            await self._claimer.recover(archive, box_id, theirs[box_id], request, result, caller=caller)
        return result

    async def _claim(self, caller: Caller, request: Recover, fleet: Collection[str]) -> Recovered:
        if request.copy_as is not None and (request.name is None or request.take_over):
            raise Invalid("--as copies one box and claims nothing: give a name, and leave out --take-over.")
        async with self._recovering:
            archive, result = await self._archives.current(), Recovered([], 0, 0, False, [])
            await self._deleter.wait_for_all()
            owners = await read_owners(archive, result.problems)
            is_empty = not (any(self._registry) or any(each.host.id in fleet for each in owners.values()))
            if request.name is None:
                owners = {
                    box_id: owner
                    for box_id, owner in owners.items()
                    if not (owner.deleted_at or owner.host.id in fleet)
                }
            else:
                box_id = _choose(owners, request.name.lower(), result.problems, self._archives.location.url)
                owners, result.problems = {box_id: owners[box_id]}, []
            # First, since a claim erases whose the boxes were.
            if not fleet or any(each.host.id not in fleet for each in owners.values()):
                await self._recover_credentials(archive, owners, request, result, is_empty=is_empty)
            if request.name is None:
                found = await (archive.host_ids() if request.take_over else self._adopted_hosts())
                hosts = [host for host in found if host not in fleet]
                await self._image_backup.recover(hosts, result)
                await self._recover_all(archive, owners, request, result)
                if request.take_over:
                    await self._image_backup.take_over(hosts)
            else:
                await self._claimer.recover(archive, box_id, owners[box_id], request, result, caller=caller)
                if request.take_over:
                    await self._image_backup.mention(owners[box_id].host.id, result)
            if result.boxes and not (archive.is_encrypted or request.copy_as):
                result.notes.append(NOT_IN_A_PLAIN_BUCKET)
            return result

    async def _recover_credentials(
        self,
        archive: Archive,
        owners: dict[str, Owner],
        request: Recover,
        result: Recovered,
        *,
        is_empty: bool,
    ) -> None:
        """Keys and tokens open every box, so one box that moves to a host in use brings none."""
        if request.name is not None and (request.copy_as or self._credentials.is_set_up or not is_empty):
            return
        # Each host's only once, or what has been revoked here would come back.
        adopted = set(await self._adopted_hosts())
        hosts = {
            owner.host.id for owner in owners.values() if self._claimer.may_claim(owner, request)
        } - adopted
        if hosts or not (owners or adopted):
            problems = len(result.problems)
            await self._credentials.recover(
                archive, hosts, result, is_successor=request.name is None and is_empty
            )
            if len(result.problems) == problems:
                await self._facts.set_fact(ADOPTED_HOSTS, " ".join(adopted | hosts))
            if result.keys or result.tokens:
                await self._registry.service_trail.record("recovered", keys=result.keys, tokens=result.tokens)

    async def _adopted_hosts(self) -> list[str]:
        return (await self._facts.fact(ADOPTED_HOSTS) or "").split()

    async def _recover_all(
        self, archive: Archive, owners: dict[str, Owner], request: Recover, result: Recovered
    ) -> None:
        here = {box.id for box in self._registry if not box.record.displaced_by}
        by_name = defaultdict(list)
        for box_id in sorted(
            owners.keys() - here, key=lambda each: owners[each].settings.created_at, reverse=True
        ):
            by_name[owners[box_id].settings.name].append(box_id)

        with_trails = request.fetch or len(by_name) <= MOST_WITH_TRAILS

        async def recover(name: str) -> None:
            for box_id in by_name[name]:  # The newest gets the name.
                try:
                    await self._claimer.recover(
                        archive, box_id, owners[box_id], request, result, with_trail=with_trails
                    )
                except NameTaken as error:
                    result.problems.append(Problem(name, f"{error} Or: box recover {box_id} --as NEW"))
                except Exception as error:
                    result.problems.append(Problem(name, str(explain(error))))

        await disks.each(by_name, recover, lambda: RECORDS_AT_ONCE)
        result.boxes.sort(key=lambda box: box.created_at, reverse=True)


def _choose(owners: dict[str, Owner], wanted: str, unread: list[Problem], bucket: str) -> str:
    """By id; else the live box of that name; else the one deleted last."""
    if wanted in owners:
        return wanted
    named = {box_id: owner for box_id, owner in owners.items() if owner.settings.name == wanted}
    live = [box_id for box_id, owner in named.items() if owner.deleted_at is None]
    if len(live) > 1:
        choices = ", ".join(f"{box_id} (on {named[box_id].host.name})" for box_id in live)
        raise Invalid(f"{len(live)} boxes in the bucket are named {wanted}. Give an id instead: {choices}")
    if not named:
        names = sorted(
            {owner.settings.name + " (deleted)" * bool(owner.deleted_at) for owner in owners.values()}
        )
        held = f"It holds: {', '.join(names)}." if names else "It holds none: check BOX_BUCKET."
        damage = "".join(f" {problem.message}" for problem in unread)
        raise NotFound(f"There is no box {wanted[:80]!r} in {bucket}. {held}{damage}")
    return live[0] if live else max(named, key=lambda box_id: named[box_id].deleted_at or datetime.now(UTC))
