"""Seeded random interleavings of uploads and prunes, with pauses, kills and lapsed leases."""

import asyncio
import contextlib
import itertools
import random
import re
import secrets
import selectors
from datetime import timedelta

import pytest

from box_storage.archive import doomed, leases, pruning
from box_storage.archive.documents import Images, Pins, StoredImage
from box_storage.errors import BucketUnavailable, Conflict, Damaged
from tests.support import shared_bucket
from tests.support.shared_bucket import NOW, Writer, lose_leases

HOSTS, STEPS = 3, 150


class HastyLoop(asyncio.SelectorEventLoop):
    """Its time jumps to the next timer, so that leases are renewed and lapse as they really do."""

    def __init__(self):
        self._now, selector = 0.0, selectors.DefaultSelector()
        selector.select = self._skip
        super().__init__(selector)

    def time(self):
        return self._now

    def _skip(self, seconds):
        self._now += seconds
        return []


class World:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.objects = {}
        self.deletions = 0
        # What has been reported durable and not given up since, with the keys that it needs.
        self.promised = {}
        # Forks are made of these, even once they are forgotten.
        self.ever_durable = []
        self.is_over = False

    def new_host(self):
        paused_until = 0

        async def delay(verb, key):
            nonlocal paused_until
            now = asyncio.get_running_loop().time()
            if self.chance.random() < 0.002:
                paused_until = now + self.chance.uniform(0, 2 * leases.LIFETIME)
            travel = self.chance.choices([0.02, 0.3, 5], [80, 18, 2])[0] * self.chance.random()
            # A deletion is assumed to take effect within half a lifetime.
            await asyncio.sleep(travel if verb == "delete" else max(travel, paused_until - now))

        host = Writer(self.objects)
        host.link.before.append(delay)
        host.link.after += [self._check, delay]
        return host

    def promise(self, name, keys):
        self.promised[name] = keys
        assert keys <= self.objects.keys(), f"{name} was not whole when it was reported durable"

    async def _check(self, verb, key):
        if verb == "delete" and not key.startswith(leases.LEASES):
            self.deletions += 1
            assert not [name for name, keys in self.promised.items() if key in keys], f"{key} was in use"

    async def keep_losing_leases(self):
        while not self.is_over:
            await asyncio.sleep(self.chance.uniform(0, 20))
            lose_leases(self.objects)

    async def keep_pruning(self):
        while not self.is_over:
            janitor = self.new_host()
            janitor.link.before.append(
                dying_after(self.chance.choice([self.chance.randrange(200), 9999, 9999]))
            )
            # An upload whose lease has lapsed lists a damaged checkpoint until it has started again.
            with contextlib.suppress(BucketUnavailable, Conflict, Damaged):
                await pruning.prune(janitor.archive)
            await asyncio.sleep(self.chance.uniform(0, 20))


def dying_after(requests):
    async def hook(verb, key):
        nonlocal requests
        if (requests := requests - 1) < 0:
            raise BucketUnavailable("It was killed.")

    return hook


class User:
    def __init__(self, world):
        self.world, self.chance, self.host = world, world.chance, world.new_host()
        self.checkpoints = []

    async def work(self):
        self.boxes = [await self.host.new_box(), await self.host.new_box()]
        for _ in range(STEPS):
            steps = {self.upload: 4, self.fork: 3, self.forget: 8, self.set_image: 2, self.pin: 1}
            await self.chance.choices(list(steps), list(steps.values()))[0]()

    def some_chunks(self):
        """Few enough that uploads often need what is garbage."""
        return [bytes([self.chance.randrange(40)]) for _ in range(2)]

    def keep(self, checkpoint):
        self.world.promise(checkpoint.manifest.id, checkpoint.keys)
        self.world.ever_durable.append(checkpoint)
        self.checkpoints.append(checkpoint)

    async def upload(self):
        pack = self.chance.choice([None, *self.some_chunks()])
        self.keep(await self.host.upload(self.chance.choice(self.boxes), self.some_chunks(), pack))

    async def fork(self):
        if recent := self.world.ever_durable[-6:]:
            original, box = self.chance.choice(recent), await self.host.new_box()
            try:
                self.keep(await self.host.until_durable(lambda: self.host.copy(original, box)))
            except Damaged:
                assert original.manifest.id not in self.world.promised
                await pruning.purge(self.host.archive, box, await self.host.archive.owner(box))

    async def forget(self, checkpoint=None):
        if self.checkpoints:
            self.checkpoints.remove(checkpoint := checkpoint or self.chance.choice(self.checkpoints))
            del self.world.promised[checkpoint.manifest.id]
            await self.host.forget(checkpoint)

    async def set_image(self):
        archive, chunks = self.host.archive, self.some_chunks()
        self.world.promised.pop(name := f"image of {self.host.id}", None)
        while True:
            async with leases.shared(archive) as lease:
                disk, keys = await self.host.store_disk(chunks)
                if await lease.admits(contents=[disk]):
                    await archive.put_images(self.host.id, Images({"image": StoredImage({}, disk)}))
                if await lease.is_undisturbed():
                    return self.world.promise(name, keys)

    async def pin(self):
        if self.checkpoints:
            checkpoint = self.chance.choice(self.checkpoints)
            self.world.promised.pop(name := f"pin of {self.host.id}", None)
            disk, until = checkpoint.manifest.disk, NOW + timedelta(days=99_999)
            pins = Pins(until=until, pages=[*disk.pages.values()], packs=[*disk.packs])
            await self.host.archive.put_pins(self.host.id, pins)
            self.world.promise(name, checkpoint.blob_keys)
            await self.forget(checkpoint)


async def live(world):
    users = [User(world) for _ in range(HOSTS)]
    async with asyncio.TaskGroup() as tasks:
        for work in (world.keep_losing_leases(), world.keep_pruning(), world.keep_pruning()):
            tasks.create_task(work)
        await asyncio.wait([tasks.create_task(user.work()) for user in users])
        world.is_over = True
    assert world.deletions > 20
    assert any(("get", doomed.DOOMED_KEY) in user.host.link.requests for user in users)
    lose_leases(world.objects)
    await pruning.prune(Writer(world.objects).archive)


@pytest.mark.parametrize("seed", range(12))
def test_nothing_that_was_reported_durable_ever_lacks_an_object(seed, monkeypatch):
    async def in_this_thread(work, *arguments):
        return work(*arguments)

    world = World(seed)
    # Threads and random names would not follow the seed.
    monkeypatch.setattr(asyncio, "to_thread", in_this_thread)
    monkeypatch.setattr(secrets, "token_hex", lambda size: world.chance.randbytes(size).hex())
    monkeypatch.setattr(shared_bucket, "serials", itertools.count(1))
    monkeypatch.setattr(leases, "_now", lambda: asyncio.get_running_loop().time())
    monkeypatch.setattr(doomed, "MAX_DOOMED", 12 if seed % 4 == 3 else 1000)
    with contextlib.closing(HastyLoop()) as loop:
        loop.run_until_complete(live(world))

    kept = {key for key in world.objects if re.search("^(pages|chunks|packs)/|/manifests/", key)}
    assert kept == set().union(*world.promised.values())
