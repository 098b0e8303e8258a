"""Uses one box at random, and keeps the record of what its disk and its RAM may hold."""

import hashlib
import itertools
from concurrent import futures

from box_client import errors
from box_client.types import BoxSettings, Fork, Recover

SLOTS = 6
SIZES = (1, 4096, 70_000, 1 << 20)
COLD_SIZE = 5 << 20
# In MiB. The last is too much for an overlay, and makes a sleep long enough to give way.
MEMORY_SIZES = (1, 1, 8, 80)
REMEMBER = "cd /dev/shm; flock . sh -c 'rm -f kept; yes {word} | head -c {size} > new && mv new kept'"
RECALL = "cd /dev/shm; flock . sh -c 'test ! -e kept || md5sum kept'"
KEPT_CHECKPOINTS = 5
# A command whose client was lost may still be running, so both take the lock.
COMMIT = "flock . sh -c 'sync incoming && mv incoming slot$0 && sync .' {slot}"
READ = "flock . sh -c 'echo 1 > /proc/sys/vm/drop_caches || exit; set slot?; test ! -e $1 || md5sum $*'"
WEIGHTS = {
    "write": 12,
    "checkpoint": 4,
    "read": 3,
    "sleep": 3,
    "remember": 3,
    "sleep_and_recall": 2,
    "fork_with_memory": 1,
    "restore": 3,
    "wake": 1,
    "stop": 1,
    "restart": 1,
    "checkpoint_memory": 1,
    "forget": 1,
    "fork": 1,
    "grow": 0.5,
    "archive": 0.5,
    "prune": 0.5,
    "delete_and_recover": 0.5,
    "copy_a_copy": 0.5,
}


def read_files(host, name):
    """From the disk, not from the guest's cache."""
    lines = host.sh(name, READ, cwd="/workspace", user="root").splitlines()
    return {file: digest for digest, file in map(str.split, lines)}


class User:
    def __init__(self, host, box, random):
        self.name = box.name
        # The files that the disk may hold. An operation that was cut short leaves two answers.
        self.possible = [{}]
        self.saved = {}
        self.durable = set()
        # The digests that the file in its RAM may have, if it is there, and those of its checkpoints.
        self._memories = set()
        self._saved_memories = {}
        self._all_memories = set()
        self.doing = None
        self.recalled = 0
        self.after_each = lambda: None
        self._host = host
        self._random = random
        self._comments = itertools.count()
        self._attempted = {}
        self._id = box.id

    @property
    def files(self):
        (files,) = self.possible
        return files

    def act(self, action=None):
        self.doing = action or self._random.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]
        if self.doing in ("sleep", "wake", "stop", "restart"):
            getattr(self._host.api, self.doing)(self.name)
        else:
            getattr(self, self.doing)()
        done, self.doing = self.doing, None
        self.after_each()
        return done

    def read(self):
        assert read_files(self._host, self.name) == self.files

    def start_from_the_bucket(self):
        """With a file that nothing on the host has, and that only `read` touches."""
        self.write(SLOTS, COLD_SIZE)
        if self._random.random() < 0.5:
            self._host.api.stop(self.name)
        self._host.api.archive(self.name)
        self._host.api.wake(self.name)

    def write(self, slot=None, size=None):
        slot, data = (
            slot or self._random.randrange(SLOTS),
            self._random.randbytes(size or self._random.choice(SIZES)),
        )
        self._host.api.write_file(self.name, "/workspace/incoming", data)
        self.possible.append(after := self.files | {f"slot{slot}": hashlib.md5(data).hexdigest()})
        result = self._host.run(self.name, COMMIT.format(slot=slot), cwd="/workspace")
        if result.exit_code != 0:  # Unflushed, it may be lost with its VM.
            assert "incoming" in result.stderr, result
            raise errors.VmFailed(result.stderr)
        self.possible = [after]

    def remember(self):
        word, size = self._random.randbytes(16).hex()[:31], self._random.choice(MEMORY_SIZES) << 20
        self._memories.add(digest := hashlib.md5(f"{word}\n".encode() * (size // 32)).hexdigest())
        self._all_memories.add(digest)
        self._host.sh(self.name, REMEMBER.format(word=word, size=size))
        self._memories = {digest}

    def recall(self, name=None):
        """A fault may cost a box its RAM. It may never leave other data there."""
        found = self._host.sh(name or self.name, RECALL).partition(" ")[0]
        assert not found or found in self._memories, f"{name or self.name} has RAM that it never had"
        self.recalled += bool(found)

    def sleep_and_recall(self):
        """The command may come during the sleep, or after it."""
        with futures.ThreadPoolExecutor(1) as thread:
            sleeping = thread.submit(self._host.api.sleep, self.name)
            futures.wait([sleeping], timeout=self._random.choice([0.3, None]))
            self.recall()
        sleeping.result()

    def fork_with_memory(self):
        self._host.api.wake(self.name)
        self._host.api.fork(self.name, Fork(names=[self._copy], memory=True))
        self.recall(self._copy)
        assert read_files(self._host, self._copy) == self.files
        self._host.sh(self._copy, REMEMBER.format(word="other", size=1 << 20))
        self._host.api.sleep(self._copy)
        self._host.api.delete(self._copy, purge=True)

    def checkpoint(self, memory=False, wait=False):
        self._attempted[comment := f"number {next(self._comments)}"] = self.files
        made = self._host.api.checkpoint(self.name, comment, memory=memory, wait=wait)
        self.saved[made.id] = self._attempted.pop(comment)
        self._saved_memories[made.id] = set(self._memories)
        return made.id

    def checkpoint_memory(self):
        self._host.api.wake(self.name)
        self.checkpoint(memory=True)

    def restore(self):
        before, target = self.files, self._random.choice(list(self.saved))
        self.possible.append(self.saved[target])
        # One that a fault cut short has no record here, and may hold any.
        self._memories |= (memories := self._saved_memories.get(target, self._all_memories))
        restored = self._host.api.restore(self.name, target)
        self._memories = set(memories)
        self.saved[restored.undo] = before
        self.possible = [self.saved[target]]

    def forget(self, checkpoint=None):
        if older := list(self.saved)[:-1]:
            self._host.api.wake(self.name)  # An archived box's last checkpoint is its disk.
            del self.saved[checkpoint := checkpoint or self._random.choice(older)]
            self.durable.discard(checkpoint)
            self._host.api.forget(self.name, checkpoint)

    def fork(self):
        checkpoint = self._random.choice([None, *self.saved])
        self._host.api.fork(self.name, Fork(names=[self._copy], checkpoint=checkpoint))
        assert read_files(self._host, self._copy) == self.saved.get(checkpoint, self.files)
        self._host.api.delete(self._copy, purge=True)

    def grow(self):
        size = self._host.api.info(self.name).disk + (16 << 20)
        self._host.api.change(self.name, BoxSettings(disk=size))

    def archive(self):
        self._host.api.archive(self.name)

    def prune(self):
        self._host.api.prune()

    def delete_and_recover(self):
        self.checkpoint(wait=True)
        self._host.api.delete(self.name)
        self._recover()

    def copy_a_copy(self):
        """The second has its history only through the first, which then goes."""
        api, (first, second) = self._host.api, self._drills
        checkpoint = self._random.choice([*sorted(self.durable), self.checkpoint(wait=True)])
        self._recover(self._recover(copy_as=first).id, copy_as=second)
        api.delete(first, purge=True)
        api.prune()
        api.restore(second, checkpoint)
        assert read_files(self._host, second) == self.saved[checkpoint]
        assert not [each for each in api.history(second) if each.damage]
        api.delete(second, purge=True)

    def take_stock(self):
        """Once the fault is over. Fails if anything that was promised has gone."""
        names = {box.name for box in self._host.api.boxes()}
        if self._copy in names:  # A fork that is there at all is whole.
            assert read_files(self._host, self._copy) in [*self.possible, *self.saved.values()]
            self._host.api.delete(self._copy, purge=True)
        for name in names.intersection(self._drills):
            self._host.api.delete(name, purge=True)
        if self.name not in names:
            assert self.doing == "delete_and_recover", f"{self.name} has gone"
            self._recover()
        found = read_files(self._host, self.name)
        assert found in self.possible, f"{self.name}, after {self.doing}, has {found}, not {self.possible}"
        self.possible, self.doing = [found], None
        self.recall()

        history = self._host.api.history(self.name)
        self.saved |= {
            each.id: self._attempted[each.comment] for each in history if each.comment in self._attempted
        }
        self._attempted.clear()
        assert self.saved.keys() <= {each.id for each in history}, f"{self.name} has lost a checkpoint"
        durable = {each.id for each in history if each.durable and each.id in self.saved}
        assert self.durable <= durable, f"{self.name} has a checkpoint that is no longer durable"
        assert not [each for each in history if each.damage]
        self.durable = durable
        for checkpoint in list(self.saved)[:-KEPT_CHECKPOINTS]:
            self.forget(checkpoint)

    @property
    def _copy(self):
        return f"{self.name}-copy"

    @property
    def _drills(self):
        return f"{self.name}-first", f"{self.name}-second"

    def _recover(self, box_id=None, copy_as=None):
        done = self._host.api.recover(Recover(name=box_id or self._id, copy_as=copy_as))
        assert done.problems == []
        return done.boxes[0]
