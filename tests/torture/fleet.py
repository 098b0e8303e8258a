"""Three hosts are killed, paused and cut off while their boxes are used through all of them."""

import contextlib
import itertools
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

from box_client import errors
from box_client.types import AddWake
from tests.support.fleet import states
from tests.support.waiting import until

HOSTS = ("a", "b", "c")
BOXES = {"always-1": "never", "always-2": "never", "used": "1h"}
# Less than the quarter of an hour at which S3 refuses a request.
MOST_SKEW = 300
STUCK = 240
LOG = "/workspace/log"


class User:
    """Writes numbered lines, and remembers what it was promised about each."""

    def __init__(self, name, hosts, witness, random):
        self.name = name
        self.written, self.durable, self.checkpoints = set(), set(), {}
        # Written, and then found only in what a returning host kept.
        self.kept = set()
        self.wakes = []
        self._hosts = hosts
        self._witness = witness
        self._random = random
        self._numbers = itertools.count()
        self._read = set()

    def act(self):
        host = self._random.choice(self._hosts)
        [action] = self._random.choices(
            [self.write, self.checkpoint, self.move, self.wake_soon], [12, 4, 1, 1]
        )
        action(host)
        return action.__name__

    def write(self, host):
        number = next(self._numbers)
        if host.run(self.name, f"echo {number} >> {LOG} && sync").exit_code == 0:
            self.written.add(number)

    def checkpoint(self, host):
        """What a box has is known only if it is the same copy before and after."""
        comment = f"number {next(self._numbers)}"
        lines = host.run(self.name, f"cat {LOG}; echo {comment} > /dev/shm/mark").stdout
        taken = host.api.checkpoint(self.name, comment, wait=True)
        self.checkpoints[taken.id] = comment
        if host.run(self.name, "cat /dev/shm/mark").stdout.strip() == comment:
            self.durable |= _numbers(lines)

    def move(self, host):
        with contextlib.suppress(errors.Busy):
            host.api.move(self.name, self._random.choice(HOSTS))

    def wake_soon(self, host):
        if len(host.api.wakes(self.name)) < 20:
            self.wakes.append(label := f"{self.name}-{next(self._numbers)}")
            host.api.add_wake(self.name, AddWake(when="2s", command=self._witness.wake_command(label)))

    def take_stock(self, host):
        """For when every host is back and has cleared away what it lost."""
        present = _numbers(host.sh(self.name, f"cat {LOG}"))
        assert self.durable <= present, f"{self.name} lost durable writes: {sorted(self.durable - present)}"
        history = host.api.history(self.name)
        found = {each.id: each.comment for each in history}
        assert self.checkpoints.items() <= found.items(), f"{self.name} lost a durable checkpoint"
        missing = self.written - present - self.kept
        for each in reversed(history):
            if missing and "had not reached the bucket" in each.comment and each.id not in self._read:
                self._read.add(each.id)
                self.kept |= missing & _numbers(
                    b"".join(host.api.read_file(self.name, LOG, checkpoint=each.id))
                )
                missing -= self.kept
        assert not missing, f"{self.name} lost flushed writes, which no checkpoint keeps: {sorted(missing)}"


def _numbers(text):
    """A write that was cut short may have left zeros, or half a line."""
    text = text.decode() if isinstance(text, bytes) else text
    return {int(line) for line in text.replace("\0", "\n").split() if line.isdigit()}


class FleetTorture:
    """The seed fixes each box's choices and the faults' order. Where a fault lands is up to the clock."""

    def __init__(self, site, witness, skews, lease, seed):
        self.faults, self.done, self.failed = Counter(), Counter(), Counter()
        self.failovers = 0
        self._site = site
        self._witness = witness
        self._skews = skews
        self._lease = lease
        self._seed = seed
        self._random = Random(seed)

    def run(self, count):
        self._hosts = [self._site.new_host(name, **self._skews.variables(name)) for name in HOSTS]
        for host in self._hosts:
            host.start()
        first = self._hosts[0]
        self.users = [
            User(name, self._hosts, self._witness, Random(f"{self._seed} {name}")) for name in BOXES
        ]
        for user in self.users:
            user.box_id = first.create(user.name, idle=BOXES[user.name]).id
            self._witness.start_writer(first, user.name)
            user.write(first)
            user.checkpoint(first)
        kinds = [
            *(self.service_killed, self.host_lost, self.service_paused, self.cut_off),
            *(self.cut_from_one_thing, self.database_restarted, self.clocks_skewed),
            *(self.cut_off_as_the_database_restarts, self.lost_as_another_is_paused),
        ]
        schedule = itertools.chain.from_iterable(self._random.sample(kinds, len(kinds)) for _ in range(count))
        with ThreadPoolExecutor(len(self.users)) as self._threads:
            for number, fault in enumerate(itertools.islice(schedule, count), 1):
                began = time.monotonic()
                print(f"{number}: {fault.__name__}", end="", flush=True)
                self._suffer(fault)
                self._inspect()
                print(f" ({time.monotonic() - began:.0f} s)", flush=True)
        assert first.api.prune() and first.api.verify(read_data=True).damaged == []
        self.failovers = sum(host.log.read_text().count('"was_lost": true') for host in self._hosts)

    @contextlib.contextmanager
    def service_killed(self, host, _):
        host.kill()
        yield
        host.start()

    @contextlib.contextmanager
    def host_lost(self, host, _):
        host.lose()
        yield
        host.start()

    def service_paused(self, host, _):
        return self._site.paused(host)

    def cut_off(self, host, _):
        return self._site.cut_off(host)

    def cut_from_one_thing(self, host, _):
        return self._site.cut_off(host, self._random.choice(["database", "bucket", "hosts"]))

    @contextlib.contextmanager
    def database_restarted(self, *_):
        self._site.postgres.stop()
        yield
        self._site.postgres.start()

    @contextlib.contextmanager
    def clocks_skewed(self, host, other):
        """They stay wrong, so that the faults which follow meet that too."""
        for name in (*HOSTS, "database"):
            self._skews.set(name, self._random.randint(-MOST_SKEW, MOST_SKEW))
        with self.cut_off(host, other):
            yield

    @contextlib.contextmanager
    def cut_off_as_the_database_restarts(self, host, other):
        with self.cut_off(host, other):
            time.sleep(self._random.uniform(0, 1.5 * self._lease))
            with self.database_restarted():
                pass
            yield

    @contextlib.contextmanager
    def lost_as_another_is_paused(self, host, other):
        """The other may be in the middle of taking its boxes."""
        with self.host_lost(host, other):
            time.sleep(self._random.uniform(1.2, 1.6) * self._lease)
            with self.service_paused(other, host):
                yield

    def _suffer(self, fault):
        over = threading.Event()

        def use(user):
            while not over.is_set():
                try:
                    self.done[user.act()] += 1
                except errors.BoxError as error:
                    assert type(error) not in (errors.BoxError, errors.NotFound, errors.Invalid), error
                    self.failed[type(error).__name__] += 1
                over.wait(0.1)

        def hosts_in_use():
            with contextlib.suppress(errors.DatabaseDown):  # On a busy machine it may be slow to answer.
                return {box.host for box in self._hosts[0].api.boxes()}

        busy = until(hosts_in_use, "the boxes are listed", STUCK)
        host = self._random.choice([each for each in self._hosts if each.name in busy])
        other = self._random.choice([each for each in self._hosts if each is not host])
        # Some end before the lease does, some about then, and some after the boxes have started elsewhere.
        lasts = (
            self._lease * self._random.choice([0.3, 0.9, 1.3, 1.7, 2.2]) * self._random.uniform(0.85, 1.15)
        )
        using = [self._threads.submit(use, user) for user in self.users]
        try:
            time.sleep(self._random.uniform(0.2, 1))
            with fault(host, other):
                time.sleep(lasts)
                over.set()
        finally:
            over.set()
        self.faults[fault.__name__] += 1
        for each in using:
            each.result(STUCK)

    def _inspect(self):
        site, first = self._site, self._hosts[0]

        def is_whole():
            rows = [name for host in self._hosts for (name,) in host.catalog("SELECT name FROM boxes")]
            is_up = all(states(host) == dict.fromkeys(HOSTS, "up") for host in self._hosts)
            return (
                is_up and sorted(rows) == sorted(BOXES) and site.sql("SELECT count(*) FROM leftovers") == "0"
            )

        def takes_stock(user):
            with contextlib.suppress(errors.Unreachable, errors.DatabaseDown):  # A lease may yet be renewed.
                user.take_stock(first)
                return True

        until(is_whole, "every host is back, and each box is on one", STUCK)
        for user in self.users:
            if BOXES[user.name] == "never":
                until(lambda user=user: self._witness.hears(user.name), f"{user.name} runs unasked", STUCK)
            until(lambda user=user: takes_stock(user), f"{user.name} answers", STUCK)
            assert len(site.running_copies(user.box_id)) <= 1, f"{user.name} has two VMs"
        assert self._witness.violations == []
        assert [label for label, count in self._witness.wakes.items() if count > 1] == []
        for host in self._hosts:
            assert "Traceback" not in host.log.read_text(), host.name
